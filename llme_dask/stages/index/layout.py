"""Layout: the order in which the union is computed, with similar words adjacent, which keeps sparse reads close.

Each method chooses its own groups of words, in `groups.py`. This module stores the order that follows from them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypedDict

import numpy as np
import xxhash

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import Stage, StageExecutor, part_rows
from llme_dask.kernels.rows import blocks_of, row_ranges
from llme_dask.partitions.row_maps import RowMaps
from llme_dask.partitions.source_rows import SourceRows
from llme_dask.stages.index.cells import Index
from llme_dask.stages.index.groups import Group, Groups, LayoutSizes
from llme_dask.stages.load.union import Union
from llme_dask.store import Part

_PART_ROWS = 16384
_WEIGHED_ROWS = 32768


@dataclass(frozen=True)
class LaidOut(SourceRows):
    """A source's rows in the layout's order: its candidates first, then the others that the solver reads."""

    number: int  # among the sources


class LayoutResult(TypedDict):
    landmarks_end: int  # the rows at which the first three groups end
    solved_end: int
    sampled_end: int
    base_source: int | None  # it shares so few words that its own stay where the solver put them
    placed_sources: list[int]  # those that place words
    candidates: list[int]  # for each source, how many of its first rows may be neighbours
    solver_rows: list[int]  # for each source, how many of its first rows the solver reads
    orders: list[str]  # for each source, a fingerprint of its order, candidates and cells


@dataclass(frozen=True)
class Layout(RowMaps[LaidOut]):
    """`LayoutResult` explains the fields."""

    names: list[str]  # of the sources
    landmarks_end: int
    solved_end: int
    sampled_end: int
    base_source: int | None
    placed_sources: list[int]
    candidates: list[int]
    solver_rows: list[int]
    orders: list[str]

    def union_rows(self) -> np.ndarray:
        """The union's row for each row here."""
        return self.files.array("published")

    def origin(self, source: int) -> np.ndarray:
        """The row in the loaded source of each of its rows here."""
        return self.files.array(f"origin-{source}")

    def destination(self, source: int) -> np.ndarray:
        """The inverse of `origin`."""
        return self.files.array(f"destination-{source}")

    def ids(self, source: int) -> np.ndarray:
        """The `Prepared.ids` of a source's rows here."""
        return self.files.array(f"ids-{source}")

    def cells(self, source: int) -> np.ndarray:
        """The two cells of each of a source's rows."""
        return self.files.array(f"cells-{source}")

    def anchor_weights(self, source: int) -> np.ndarray:
        """The diagonal of the source's D, by its rows."""
        return self.files.array(f"anchor-weights-{source}")

    def attestation(self) -> np.ndarray:
        """m: the votes of the sources that have each word."""
        return self.files.array("attestation")

    def importance(self) -> np.ndarray:
        """ω of the words that the solver reads. A sampled word has that of all the words that it represents."""
        return self.files.array("importance")

    def sole_source(self) -> np.ndarray:
        """The one source that a word is taken from, or -1 if all that have it count."""
        return self.files.array("sole")

    def partitions(self, count: int, values_per_row: int) -> list[slice]:
        """Cut the first `count` rows, which must be whole groups, into ranges that each lie within one group."""
        size = min(part_rows(count, values_per_row), _PART_ROWS)
        # Landmarks cost the most, so they are cut finer unless they give enough tasks anyway.
        landmark_size = min(size, max(_PART_ROWS // 2, self.landmarks_end // 48))
        spans = blocks_of(slice(0, self.landmarks_end), landmark_size)
        for start, stop in pairwise((self.landmarks_end, self.solved_end, self.sampled_end, self.count)):
            spans += blocks_of(slice(start, stop), size)
        return [span for span in spans if span.start < count]


def _cost(sizes: Sizes, groups: LayoutSizes) -> Cost:
    sources = len(sizes.counts)
    memory = 30 * MIB + (60 + 10 * sources) * sizes.words
    disk = (13 + 4 * sources) * sizes.words + 28 * sizes.rows
    seconds = 5e-7 * sizes.rows
    return Cost(memory, sources + 2, disk, seconds, longest=seconds / 3, result=groups)


@pipeline_stage("layout", version=4, cost=_cost)
def lay_out(executor: StageExecutor, union: Union, groups: Groups, indexes: Sequence[Index]) -> Layout:
    """Order the words by their group and then by their cells, and each source's rows likewise."""
    with executor.stage(groups.key, [index.key for index in indexes], returns=LayoutResult) as stage:
        if not stage.done:
            stage.result = _lay_out(stage, union, groups, indexes)
    names = [index.prepared.name for index in indexes]
    return Layout(stage.key, stage.files, union.count, names, **stage.result)


def _lay_out(stage: Stage[LayoutResult], union: Union, groups: Groups, indexes: Sequence[Index]) -> LayoutResult:
    orders = {f"order-{number}": (_order_source, number, union, groups, index) for number, index in enumerate(indexes)}
    ends, *sources = stage.tasks({"order": (_order_words, union, groups, indexes), **orders})
    anchors = {f"anchor-weights-{number}": (_weigh_source, number, union, groups) for number in range(len(indexes))}
    stage.tasks(
        {
            "weights": (_weigh_words, union, groups, ends["sampled_end"]),
            "maps": (_map_rows, union, len(indexes)),
            **anchors,
        }
    )
    return LayoutResult(
        landmarks_end=ends["landmarks_end"],
        solved_end=ends["solved_end"],
        sampled_end=ends["sampled_end"],
        base_source=groups.base_source,
        placed_sources=groups.placed_sources,
        candidates=[source["candidates"] for source in sources],
        solver_rows=[source["solver_rows"] for source in sources],
        orders=[source["order"] for source in sources],
    )


def _order_words(part: Part, union: Union, groups: Groups, indexes: Sequence[Index]) -> dict[str, int]:
    """Within its group, a word sits by its cells in its sole source, or else in the largest source that has it."""
    group_of_word = groups.of_words()
    sole = groups.sole_source()
    size_ranks = np.empty(union.count, np.int16)
    cells = np.empty((2, union.count), np.min_scalar_type(max(index.cells for index in indexes)))
    loaded = [index.prepared.loaded for index in indexes]
    smallest_first = sorted(range(len(loaded)), key=lambda number: (loaded[number].count, loaded[number].key))
    for rank, number in enumerate(smallest_first):
        for span, own_cells in indexes[number].cells_of_row.each():
            words = union.rows_of(number)[span]
            is_own = (sole[words] == number) | (sole[words] == -1)
            size_ranks[words[is_own]] = -rank
            cells[:, words[is_own]] = own_cells[is_own].T
    order = np.lexsort((cells[1], cells[0], size_ranks, group_of_word))
    part.save("published", order.astype(np.int32))
    part.save("sole", sole[order])
    ends = np.cumsum(np.bincount(group_of_word, minlength=len(Group))).tolist()
    return {"landmarks_end": ends[Group.LANDMARK], "solved_end": ends[Group.SOLVED], "sampled_end": ends[Group.SAMPLED]}


def _order_source(part: Part, number: int, union: Union, groups: Groups, index: Index) -> dict[str, Any]:
    """Order a source's rows in three sections: its candidates, the others that the solver reads, and the rest."""
    is_placed = number in groups.placed_sources
    section_of_group = np.array([0, 1 if is_placed else 0, 1, 2], np.int8)
    sections = section_of_group[groups.of_words()[union.rows_of(number)]]
    cells = np.concatenate([own for _, own in index.cells_of_row.each()])
    first_cells, second_cells = cells.T.astype(np.min_scalar_type(index.cells))  # small integers sort fastest
    origin = np.lexsort((second_cells, first_cells, sections))
    part.save(f"origin-{number}", origin.astype(np.int32))
    part.save(f"destination-{number}", _inverse(origin))
    part.save(f"ids-{number}", index.prepared.ids()[origin])
    part.save(f"cells-{number}", cells.take(origin, axis=0))
    return {
        "candidates": int(np.count_nonzero(sections == 0)),
        "solver_rows": int(np.count_nonzero(sections < 2)),
        "order": xxhash.xxh3_64_hexdigest(index.key.encode() + sections.tobytes()),
    }


def _map_rows(part: Part, union: Union, n_sources: int) -> None:
    """Store what `RowMaps` reads."""
    files = part.work.files
    row_of_word = _inverse(files.array("published"))
    lookup = np.full((union.count, n_sources), -1, np.int32)
    for number in range(n_sources):
        rows = row_of_word[union.rows_of(number)][files.array(f"origin-{number}")]
        lookup[rows, number] = np.arange(len(rows))
        part.save(f"rows-{number}", rows)
    part.save("lookup", lookup)


def _weigh_words(part: Part, union: Union, groups: Groups, sampled_end: int) -> None:
    order = part.work.files.array("published")
    attestation = np.concatenate([groups.influence.attestation(present) for _, present in _presence(union, order)])
    importance = [_importance(groups, *block) for block in _presence(union, order[:sampled_end])]
    part.save("attestation", attestation.astype(np.float32))
    part.save("importance", np.concatenate(importance))


def _weigh_source(part: Part, number: int, union: Union, groups: Groups) -> None:
    weights = [
        _importance(groups, words, present) * groups.influence.shares(present)[:, number]
        for words, present in _presence(union, union.rows_of(number))
    ]
    part.save(part.name, np.concatenate(weights, dtype=np.float32)[part.work.files.array(f"origin-{number}")])


def _presence(union: Union, words: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield blocks of these rows of the union, each with which sources have its words."""
    lookup = union.lookup()
    for block in row_ranges(len(words), _WEIGHED_ROWS):
        yield words[block], lookup.take(words[block], axis=0) >= 0


def _importance(groups: Groups, words: np.ndarray, present: np.ndarray) -> np.ndarray:
    return (groups.influence.importance(present) * groups.represented()[words]).astype(np.float32)


def _inverse(order: np.ndarray) -> np.ndarray:
    inverse = np.empty(len(order), np.int32)
    inverse[order] = np.arange(len(order), dtype=np.int32)
    return inverse
