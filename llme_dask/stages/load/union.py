"""Union: one row per word of any source, common words first, with the maps to each source's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import Stage, StageExecutor
from llme_dask.engine.tasks import JsonDict
from llme_dask.errors import log
from llme_dask.kernels.vocabulary import common_first
from llme_dask.partitions.loaded import Loaded
from llme_dask.partitions.row_maps import RowMaps, save_rows_of
from llme_dask.partitions.words import mapped_words, save_words, word_ranges
from llme_dask.stages.load.matching import BUCKET_ROWS, PREFIX, Matched, count_lost_words, match_words, overlap_of
from llme_dask.stages.load.prepare import Prepared
from llme_dask.store import Folder, Part


@dataclass(frozen=True)
class Union(RowMaps[Prepared]):
    """Every word of any source, in the order that is published."""

    overlap: JsonDict
    spellings: Folder

    def words(self, span: slice = slice(None)) -> pa.ChunkedArray:
        """The spellings of a range of rows. They are mapped, and only the parts that hold them are opened."""
        start, stop, _ = span.indices(self.count)
        chunks = []
        for name, rows in word_ranges(self.count).items():
            if rows.start < stop and start < rows.stop:
                chunks += mapped_words(self.spellings, name)[max(start - rows.start, 0) : stop - rows.start].chunks
        return pa.chunked_array(chunks, pa.large_string())


class UnionResult(TypedDict):
    words: int
    overlap: JsonDict
    lost_to_placeholders: NotRequired[int]


def _cost(sizes: Sizes) -> Cost:
    sources = len(sizes.counts)
    matching = (200 + 8 * sources) * BUCKET_ROWS
    ordering = (50 + 8 * sources) * sizes.words
    disk = (30 + 4 * sources) * sizes.words
    return Cost(40 * MIB + matching + ordering, sizes.shards, disk, 2.5e-6 * sizes.rows, 2e-7 * sizes.words)


@pipeline_stage("union", version=2, cost=_cost)
def unite(executor: StageExecutor, sources: Sequence[Loaded], *, shared_only: bool = False) -> Union:
    """Match the sources' words, order them by numbers alone, and then gather their spellings."""
    with executor.stage([source.key for source in sources], shared_only, returns=UnionResult) as stage:
        if not stage.done:
            stage.result = _unite(stage, sources, shared_only)
    if lost := stage.result.get("lost_to_placeholders"):
        log.warning(f"words that are left out because a source's vector for them is only a placeholder: {lost:,}")
    return Union(stage.key, stage.files, stage.result["words"], stage.result["overlap"], stage.files)


def _unite(stage: Stage[UnionResult], sources: Sequence[Loaded], shared_only: bool) -> UnionResult:
    matched = match_words(stage, sources)
    ordered, lost = stage.tasks(
        {"order": (_order_words, matched, shared_only), "lost": (count_lost_words, matched, sources, shared_only)}
    )
    maps = {f"rows-{number}": (_map_rows, number, source.count) for number, source in enumerate(sources)}
    spellings = {name: (_gather_words, span, sources) for name, span in word_ranges(ordered["words"]).items()}
    stage.tasks(spellings | maps)
    stage.discard(PREFIX)
    return UnionResult(words=ordered["words"], overlap=matched.overlap) | lost


def _encoded_cost(sizes: Sizes) -> Cost:
    lookup = 4 * len(sizes.counts) * sizes.words
    return Cost(40 * MIB + 3 * lookup + 24 * sizes.words, 1, lookup + 4 * sizes.rows, 1e-7 * sizes.rows)


@pipeline_stage("leading", version=1, cost=_encoded_cost)
def add_encoded(executor: StageExecutor, union: Union, encoded: Sequence[Loaded]) -> Union:
    """The same words with more sources, each of whose rows are the union's first words."""
    counts = [source.count for source in encoded]
    with executor.stage(union.key, counts) as stage:
        if not stage.done:
            stage.result = stage.one(_add_encoded, union, counts)
    overlap = union.overlap | stage.result["overlap"]
    overlap["frequency_order"] = [*union.overlap["frequency_order"], *(False for _ in counts)]
    return replace(union, key=stage.key, files=stage.files, overlap=overlap)


def _add_encoded(part: Part, union: Union, counts: Sequence[int]) -> JsonDict:
    rows = np.arange(union.count, dtype=np.int32)
    lookup = np.column_stack([union.lookup(), *(np.where(rows < count, rows, -1) for count in counts)])
    part.save("lookup", lookup)
    for number, column in enumerate(lookup.T):
        save_rows_of(part, number, column, column.max() + 1)
    return {"overlap": overlap_of(lookup >= 0)}


def _order_words(part: Part, matched: Matched, shared_only: bool) -> dict[str, int]:
    files = part.work.files
    source_counts = matched.joined(files, "source-counts")
    order = common_first(matched.joined(files, "rarity"), source_counts, matched.joined(files, "first-seen"))
    lookup = matched.joined(files, "lookup")
    if shared_only:
        order = order[source_counts[order] == lookup.shape[1]]
    part.save("lookup", lookup.take(order, axis=0))
    return {"words": len(order)}


def _map_rows(part: Part, number: int, count: int) -> None:
    save_rows_of(part, number, part.work.files.array("lookup")[:, number], count)


def _gather_words(part: Part, span: slice, sources: Sequence[Loaded]) -> None:
    """Take each word's spelling from the first source that has it."""
    lookup = part.work.files.array("lookup")[span]
    first = (lookup >= 0).argmax(axis=1)
    chunks = []
    places = []
    for number, source in enumerate(sources):
        words = np.flatnonzero(first == number)
        words = words[np.argsort(lookup[words, number])]
        rows = lookup[words, number]
        for shard, held in enumerate(source.shards):
            if len(own := rows[slice(*np.searchsorted(rows, [held.start, held.stop]))]):
                chunks += source.words(shard).take(own - held.start).cast(pa.large_string()).chunks
        places.append(words)
    save_words(part, part.name, pa.concat_arrays(chunks).take(np.argsort(np.concatenate(places))))
