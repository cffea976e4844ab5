"""Neighbours, the paper's first step: each word's nearest words in one source, among those that the layout allows."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypedDict, cast

import numpy as np

from llme_dask.config.settings import SearchSettings
from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, REFERENCE_RATE, Cost, Sizes, task_count
from llme_dask.engine.executor import Stage, StageExecutor, part_rows
from llme_dask.kernels.recall import RECALL_SAMPLE, recall_sample, tune
from llme_dask.kernels.rows import blocks_of
from llme_dask.kernels.search import MANY_NEIGHBOURS
from llme_dask.stages.index.groups import LayoutSizes
from llme_dask.stages.index.kept import KeptNeighbours, match_rows
from llme_dask.stages.index.layout import LaidOut, Layout
from llme_dask.stages.index.searches import (
    CELL_SHARD_BYTES,
    AnnoySearch,
    ExactSearch,
    RefinedSearch,
    ScanSearch,
    Search,
)
from llme_dask.store import Folder, Part, RowParts

# A small source has mostly common words, whose missed neighbours cost the most, so it is searched with more care.
SMALL_SOURCE = 25_000
_SMALL_SOURCE_RECALL = 0.99
_QUICK_PRODUCTS = 2e10  # multiplications, which take about half a second
_FEW_CANDIDATES = 2000
QUERY_VALUES = 5 << 20  # of one task
_VERSION = 3


class SearchOptions(NamedTuple):
    """How many neighbours to find, and how."""

    k: int
    kind: str  # as `--search` names it
    recall: float
    seed: int

    @classmethod
    def of(cls, settings: SearchSettings, k: int) -> Self:
        return cls(k, settings.search, settings.recall, settings.seed)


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
    source: LaidOut
    key: str
    k: int
    parts: RowParts  # (n_searched_rows, k): rows of the source, nearest first
    recall: float


class NeighbourSizes(NamedTuple):
    """What a source's neighbours are expected to be like, for the costs of later stages."""

    k: int
    rows: int
    dim: int


def is_exact(search: SearchOptions, queries: int, candidates: int, dim: int) -> bool:
    """Whether a source is searched exactly, as asked for or because that is quicker."""
    if search.kind == "exact" or search.recall == 1 or candidates < 2:
        return True
    if search.kind == "annoy":
        return False
    if candidates <= max(_FEW_CANDIDATES, 8 * search.k):
        return True
    if search.k >= MANY_NEIGHBOURS:
        is_quicker = _exact_seconds(candidates, dim, search.k) < _refined_seconds(candidates, dim, search.k)
        return queries <= SMALL_SOURCE or is_quicker
    return queries <= SMALL_SOURCE and queries * candidates * dim <= _QUICK_PRODUCTS


def _cost(sizes: Sizes, layout: LayoutSizes, search: SearchOptions) -> Cost:
    return _search_cost(sizes.counts[0], layout.candidates[sizes.names[0]], sizes.dims[0], search)


def _landmarks_cost(sizes: Sizes, layout: LayoutSizes, search: SearchOptions) -> Cost:
    candidates = layout.candidates[sizes.names[0]]
    return _search_cost(candidates, candidates, sizes.dims[0], search)


def _search_cost(queries: int, candidates: int, dim: int, search: SearchOptions) -> Cost:
    tuning = 2.5 * RECALL_SAMPLE * candidates * dim / REFERENCE_RATE
    if is_exact(search, queries, candidates, dim):
        seconds = queries * _exact_seconds(candidates, dim, search.k)
    else:
        slowdown = 50 if search.kind == "annoy" else 1
        seconds = queries * slowdown * _refined_seconds(candidates, dim, search.k) + 2 * tuning
    memory = 4 * CELL_SHARD_BYTES + 40 * MIB + 60 * candidates
    expected = NeighbourSizes(search.k, queries, dim)
    return Cost(memory, task_count(queries, 16384), 4 * search.k * queries, seconds, tuning, result=expected)


def _exact_seconds(candidates: int, dim: int, k: int) -> float:
    """For one query."""
    selecting = 6e-9 if k >= MANY_NEIGHBOURS else 0
    return candidates * (2.4 * dim / REFERENCE_RATE + selecting)


def _refined_seconds(candidates: int, dim: int, k: int) -> float:
    """For one query. The words scanned grow as the root of the candidates, and each newcomer moves a whole heap."""
    return 0.4e-6 * k + 1.5e-9 * k * k + 2e-10 * (dim + 50) * (candidates * k / 50) ** 0.5


@pipeline_stage("neighbours", version=_VERSION, cost=_cost, each_source=True)
def find_neighbours(executor: StageExecutor, source: LaidOut, layout: Layout, *, search: SearchOptions) -> Neighbours:
    """Find the neighbours of every word of a source."""
    return _find_neighbours(executor, source, layout, source.loaded.count, search)


@pipeline_stage("landmark-neighbours", version=_VERSION, cost=_landmarks_cost, each_source=True)
def find_landmark_neighbours(
    executor: StageExecutor, source: LaidOut, layout: Layout, *, search: SearchOptions
) -> Neighbours:
    """Find the neighbours of a source's landmarks alone."""
    return _find_neighbours(executor, source, layout, layout.candidates[source.number], search)


def _find_neighbours(
    executor: StageExecutor, source: LaidOut, layout: Layout, queries: int, options: SearchOptions
) -> Neighbours:
    """Search for the source's first `queries` rows."""
    dim = source.loaded.dim
    candidates = layout.candidates[source.number]
    k = max(0, min(options.k, candidates - 1))
    exact = ExactSearch(source, candidates, k)
    approximate = None if is_exact(options, queries, candidates, dim) else _approximate(options, queries)
    with executor.stage(source.key, k, approximate, returns=NeighboursResult) as stage:
        parts = _parts(stage.files, queries, candidates, k, dim)
        if not stage.done:
            earlier = stage.earlier(k, approximate, dim) if k else None
            match = stage.one(match_rows, layout, source.number, queries, earlier, name="match")
            search = None
            tunings = [_Tuned(effort=None, recall=1.0, recall_by_round=[])]
            if approximate and match["must_search"]:
                search, tunings = _tuned_search(stage, exact, layout, queries, approximate)
            worst = min(tunings, key=lambda tuning: tuning["recall"])
            kept = None
            if earlier and match["worth_keeping"]:
                before = _parts(earlier.files, earlier.result["rows"], earlier.result["candidates"], k, dim)
                kept = KeptNeighbours(exact, before, stage.files)
                worst = min(worst, cast(_Tuned, earlier.result), key=lambda tuning: tuning["recall"])
            done = stage.map(_search, parts.ranges, exact, search, kept, tunings[0]["effort"], tunings[-1]["effort"])
            n_kept = sum(each["kept"] for each in done)
            stage.result = {**worst, "rows": queries, "candidates": candidates, "kept": n_kept}
            stage.discard("shard-")
    return Neighbours(source, stage.key, k, parts, stage.result["recall"])


def _approximate(options: SearchOptions, queries: int) -> SearchOptions:
    if queries <= SMALL_SOURCE and options.kind == "refined":
        return options._replace(kind="scan", recall=max(options.recall, _SMALL_SOURCE_RECALL))
    return options


def _groups(queries: int, candidates: int) -> list[slice]:
    """The candidates and the other words differ in how hard they are, so each group is tuned alone."""
    return [span for span in (slice(0, candidates), slice(candidates, queries)) if span.start < span.stop]


def _parts(files: Folder, queries: int, candidates: int, k: int, dim: int) -> RowParts:
    size = min(part_rows(queries, k + 1), max(256, min(16384, QUERY_VALUES // dim)))
    return RowParts.cut_as(files, [span for group in _groups(queries, candidates) for span in blocks_of(group, size)])


def _tuned_search(
    stage: Stage[Any], exact: ExactSearch, layout: Layout, queries: int, options: SearchOptions
) -> tuple[Search, list[_Tuned]]:
    """Build a search, and find the effort at which each group of words reaches the recall."""
    search: Search
    if options.kind == "annoy":
        search = AnnoySearch.built(stage, exact, options.seed)
    elif options.kind == "refined":
        search = RefinedSearch.built(stage, exact, layout, exact.source.number)
    else:
        search = ScanSearch(exact)
    groups = {f"recall-{number}": group for number, group in enumerate(_groups(queries, exact.candidates))}
    return search, stage.map(_tune_search, groups, search, options.recall, options.seed)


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
