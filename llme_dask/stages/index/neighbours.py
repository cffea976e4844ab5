"""Neighbours: each word's nearest words in one source, as that source's rows in the layout's order."""

from dataclasses import dataclass
from typing import Any, TypedDict, cast

import numpy as np

from llme_dask.config.settings import SearchSettings
from llme_dask.engine.costs import MIB, REFERENCE_RATE, Cost, Sizes, task_count
from llme_dask.engine.executor import Stage, StageExecutor, part_rows
from llme_dask.engine.kinds import stage_kind
from llme_dask.kernels.recall import RECALL_SAMPLE, recall_sample, tune
from llme_dask.kernels.rows import blocks_of
from llme_dask.kernels.search import MANY_NEIGHBOURS
from llme_dask.kernels.variant import Variant
from llme_dask.partitions.kept import KeptNeighbours, match_rows
from llme_dask.partitions.layout import Layout
from llme_dask.partitions.prepared import Prepared
from llme_dask.partitions.searches import CELL_SHARD_BYTES, AnnoySearch, ExactSearch, RefinedSearch, ScanSearch, Search
from llme_dask.store import Folder, Part, RowParts

# A small source has mostly common words, whose missed neighbours cost the most, so it is searched with more care.
SMALL_SOURCE = 25_000
_SMALL_SOURCE_RECALL = 0.99
_QUICK_PRODUCTS = 2e10  # multiplications, which take about half a second
_FEW_CANDIDATES = 2000
QUERY_VALUES = 5 << 20  # of one task


class _Tuned(TypedDict):
    effort: float | None  # None: searched exactly
    recall: float
    recall_by_round: list[float]


class NeighboursResult(_Tuned):
    rows: int
    candidates: int
    kept: int  # rows whose neighbours were not searched for again


@dataclass(frozen=True)
class Neighbours:
    source: Prepared
    key: str
    k: int
    parts: RowParts  # (n_source_words, k), nearest first, among the layout's candidates
    recall: float


def is_exact(settings: SearchSettings, words: int, candidates: int, dim: int) -> bool:
    """Whether a source is searched exactly, as asked for or because that is quicker."""
    is_small = words <= SMALL_SOURCE and words * candidates * dim <= _QUICK_PRODUCTS
    is_small |= candidates <= max(_FEW_CANDIDATES, 8 * settings.neighbours)
    if (k := settings.neighbours) >= MANY_NEIGHBOURS:
        is_small |= words <= SMALL_SOURCE or _exact_seconds(candidates, dim, k) < _refined_seconds(candidates, dim, k)
    is_quicker = is_small if settings.search == "refined" else candidates < 2
    return settings.search == "exact" or settings.recall == 1 or is_quicker


def _cost(sizes: Sizes, settings: SearchSettings, variant: Variant) -> Cost:
    among = [count - only * variant.anchored or count for count, only in zip(sizes.counts, sizes.only, strict=True)]
    seconds = sum(_seconds(*each, settings) for each in zip(sizes.counts, among, sizes.dims, strict=True))
    tuning = np.multiply(among, sizes.dims).max() * 2.5 * RECALL_SAMPLE / REFERENCE_RATE
    memory = 4 * CELL_SHARD_BYTES + 40 * MIB + 60 * max(among)
    disk = 4 * settings.neighbours * sizes.rows
    return Cost(memory, task_count(sizes.rows, 16384), disk, seconds, tuning)


def _seconds(queries: int, among: int, dim: int, settings: SearchSettings) -> float:
    if is_exact(settings, queries, among, dim):
        return queries * _exact_seconds(among, dim, settings.neighbours)
    each = _refined_seconds(among, dim, settings.neighbours) * (50 if settings.search == "annoy" else 1)
    return queries * each + 5 * RECALL_SAMPLE * among * dim / REFERENCE_RATE


def _exact_seconds(among: int, dim: int, k: int) -> float:
    return among * (2.4 * dim / REFERENCE_RATE + 6e-9 * (k >= MANY_NEIGHBOURS))


def _refined_seconds(among: int, dim: int, k: int) -> float:
    """For one query. The words scanned grow as the root of the candidates, and each newcomer moves a whole heap."""
    return 0.4e-6 * k + 1.5e-9 * k * k + 2e-10 * (dim + 50) * (among * k / 50) ** 0.5


@stage_kind("neighbours", version=3, cost=_cost, each_source=True)
def find_neighbours(
    executor: StageExecutor, prepared: Prepared, layout: Layout, number: int, settings: SearchSettings
) -> Neighbours:
    """Search source `number`, which is in the layout's order, among the rows that the layout allows."""
    loaded = prepared.loaded
    candidates = layout.candidates[number]
    exact = ExactSearch(prepared, candidates, k := max(0, min(settings.neighbours, candidates - 1)))
    is_careful = loaded.count <= SMALL_SOURCE and settings.search == "refined"
    recall = max(settings.recall, _SMALL_SOURCE_RECALL) if is_careful else settings.recall
    kind = "scan" if is_careful else settings.search
    how = None if is_exact(settings, loaded.count, candidates, loaded.dim) else (kind, recall, settings.seed)
    with executor.stage(prepared.key, k, how, returns=NeighboursResult) as stage:
        parts = _parts(stage.files, loaded.count, candidates, k, loaded.dim)
        if not stage.done:
            earlier = stage.earlier(k, how, loaded.dim) if k else None
            match = stage.one(match_rows, layout, number, earlier, name="match")
            search = None
            kept = None
            tunings = [_Tuned(effort=None, recall=1.0, recall_by_round=[])]
            if how and match["must_search"]:
                search, tunings = _tuned_search(stage, exact, layout, number, *how)
            worst = min(tunings, key=lambda tuning: tuning["recall"])
            if earlier and match["worth_keeping"]:
                before = _parts(earlier.files, earlier.result["rows"], earlier.result["candidates"], k, loaded.dim)
                kept = KeptNeighbours(exact, before, stage.files)
                worst = min(worst, cast(_Tuned, earlier.result), key=lambda tuning: tuning["recall"])
            efforts = (tunings[0]["effort"], tunings[-1]["effort"])
            count = sum(each["kept"] for each in stage.map(_search, parts.ranges, exact, search, kept, *efforts))
            stage.result = {**worst, "rows": loaded.count, "candidates": candidates, "kept": count}
            stage.discard("shard-")
    return Neighbours(prepared, stage.key, k, parts, stage.result["recall"])


def _groups(count: int, candidates: int) -> list[slice]:
    """The candidates and the other words differ in how hard they are, so each group is tuned alone."""
    return [span for span in (slice(0, candidates), slice(candidates, count)) if span.start < span.stop]


def _parts(files: Folder, count: int, candidates: int, k: int, dim: int) -> RowParts:
    size = min(part_rows(count, k + 1), max(256, min(16384, QUERY_VALUES // dim)))
    return RowParts.cut_as(files, [span for group in _groups(count, candidates) for span in blocks_of(group, size)])


def _tuned_search(
    stage: Stage[Any], exact: ExactSearch, layout: Layout, number: int, kind: str, recall: float, seed: int
) -> tuple[Search, list[_Tuned]]:
    groups = _groups(exact.source.loaded.count, exact.candidates)
    search = cast(Search, ScanSearch(exact))
    if kind == "annoy":
        search = AnnoySearch.built(stage, exact, seed)
    elif kind == "refined":
        search = RefinedSearch.built(stage, exact, layout, number)
    return search, stage.map(_tune_search, {f"recall-{n}": each for n, each in enumerate(groups)}, search, recall, seed)


def _tune_search(part: Part, group: slice, search: Search, target: float, seed: int) -> _Tuned:
    sample = recall_sample(np.arange(group.start, group.stop), seed)
    exact = search.exact
    queries = exact.source.take(sample)
    truth = exact.cosines(queries, exact.find(sample))
    tuning = tune(lambda effort: exact.cosines(queries, search.find(sample, effort)), truth, target, search.efforts)
    return {"effort": tuning.effort, "recall": tuning.recall, "recall_by_round": tuning.history}


def _search(
    part: Part,
    span: slice,
    exact: ExactSearch,
    search: Search | None,
    kept: KeptNeighbours | None,
    candidates_effort: float | None,
    others_effort: float | None,
) -> dict[str, int]:
    rows = np.arange(span.start, span.stop, dtype=np.int32)
    effort = candidates_effort if span.start < exact.candidates else others_effort
    found = np.empty((len(rows), exact.k), np.int32)
    is_new = kept.fill(rows, found) if kept else np.ones(len(rows), bool)
    if is_new.any():
        found[is_new] = search.find(rows[is_new], effort) if search and effort else exact.find(rows[is_new])
    part.save(part.name, found)
    return {"kept": int((~is_new).sum())}
