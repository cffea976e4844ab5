"""The layout: the order in which the union is computed, with similar words adjacent, which keeps sparse reads close.

Each method chooses its own groups of words, in `grouping.py`. This module stores the order that follows from them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple, TypedDict

import numpy as np
import xxhash

from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import part_rows
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.rows import blocks_of
from llme_dask.partitions.row_maps import RowMaps, save_maps
from llme_dask.partitions.source_rows import SourceRows
from llme_dask.stages.index.cells import Index
from llme_dask.stages.load.union import Union
from llme_dask.store import Part

_PART_ROWS = 16384


class Group(IntEnum):
    """The layout holds these groups of words, in this order."""

    LANDMARK = 0  # the eigensolver finds its row, and other words are rebuilt from it
    SOLVED = 1  # the eigensolver finds its row, but only words of its own source are rebuilt from it
    SAMPLED = 2  # it is placed after the solve, and in the solver it represents the other placed words
    PLACED = 3  # it is placed after the solve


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


class LayoutSizes(NamedTuple):
    """What a layout is expected to be like, for the costs of later stages."""

    candidates: dict[str, int]  # by source
    solved: int  # words
    solver_words: int  # the solved and the sampled ones


def layout_cost(sizes: Sizes, expected: LayoutSizes) -> Cost:
    sources = len(sizes.counts)
    memory = 30 * MIB + (78 + 18 * sources) * sizes.words + 24 * sizes.rows
    disk = (13 + 4 * sources) * sizes.words + 28 * sizes.rows
    seconds = 6e-7 * sizes.rows
    return Cost(memory, 1, disk, seconds, longest=seconds, result=expected)


class Grouping(NamedTuple):
    """A method's choice of what happens to each word. The arrays are in the union's order."""

    groups: np.ndarray  # a `Group` each
    sole_source: np.ndarray
    represented: np.ndarray  # how many words each one counts for in the solver
    placed_sources: list[int]
    base_source: int | None = None


def store_layout(
    part: Part, union: Union, indexes: Sequence[Index], influence: Influence, grouping: Grouping
) -> LayoutResult:
    """Order the words by their group and then by their cells, and each source's rows likewise."""
    order = np.argsort(_sort_keys(union, indexes, grouping.sole_source) + (grouping.groups << 56), kind="stable")
    lookup = union.lookup()[order]
    present = lookup >= 0
    group_ends = np.searchsorted(grouping.groups[order], (Group.SOLVED, Group.SAMPLED, Group.PLACED))
    landmarks_end, solved_end, sampled_end = group_ends.tolist()
    importance = (influence.importance(present) * grouping.represented[order]).astype(np.float32)
    part.save("published", order.astype(np.int32))
    part.save("sole", grouping.sole_source[order].astype(np.int8))
    part.save("attestation", influence.attestation(present).astype(np.float32))
    part.save("importance", importance[:sampled_end])
    result = LayoutResult(
        landmarks_end=landmarks_end,
        solved_end=solved_end,
        sampled_end=sampled_end,
        base_source=grouping.base_source,
        placed_sources=grouping.placed_sources,
        candidates=[],
        solver_rows=[],
        orders=[],
    )
    for number, shares in enumerate(influence.shares(present).T):
        index = indexes[number]
        candidates_end = landmarks_end if number in grouping.placed_sources else solved_end
        ends = (candidates_end, sampled_end)
        sections = _renumber(part, number, index, lookup[:, number], ends, importance * shares)
        result["candidates"].append(int(np.count_nonzero(sections == 0)))
        result["solver_rows"].append(int(np.count_nonzero(sections < 2)))
        result["orders"].append(xxhash.xxh3_64_hexdigest(index.key.encode() + sections.tobytes()))
    save_maps(part, lookup, [index.prepared.loaded.count for index in indexes])
    return result


def _sort_keys(union: Union, indexes: Sequence[Index], sole: np.ndarray) -> np.ndarray:
    """A word sits by its cells in its sole source, or else in the largest source that has it."""
    keys = np.empty(union.count, np.int64)
    loaded = [index.prepared.loaded for index in indexes]
    smallest_first = sorted(range(len(loaded)), key=lambda number: (loaded[number].count, loaded[number].key))
    for rank, number in enumerate(smallest_first):
        rows = union.rows_of(number)
        is_own = np.isin(sole[rows], (-1, number))
        cells = indexes[number].cells_of_row.read()[is_own]
        keys[rows[is_own]] = ((len(loaded) - rank) << 40) + _by_cells(cells)
    return keys


def _renumber(
    part: Part, number: int, index: Index, lookup: np.ndarray, ends: tuple[int, int], anchor_weights: np.ndarray
) -> np.ndarray:
    """Order a source's rows in three sections, cut at these rows of the layout, and update its column `lookup`.

    Returns each loaded row's section.
    """
    cells = index.cells_of_row.read()
    words = np.flatnonzero(lookup >= 0)
    word_of_row = np.empty(len(cells), np.int32)
    word_of_row[lookup[words]] = words
    sections = np.searchsorted(ends, word_of_row, side="right")
    origin = np.argsort(_by_cells(cells) + (sections << 40), kind="stable").astype(np.int32)
    lookup[word_of_row[origin]] = np.arange(len(origin))
    part.save(f"origin-{number}", origin)
    part.save(f"destination-{number}", lookup[word_of_row])
    part.save(f"ids-{number}", index.prepared.ids()[origin])
    part.save(f"cells-{number}", cells[origin])
    part.save(f"anchor-weights-{number}", anchor_weights[word_of_row[origin]].astype(np.float32))
    return sections.astype(np.int8)


def _by_cells(cells: np.ndarray) -> np.ndarray:
    """Sort keys: by a word's first cell, then by its second."""
    return cells[:, 0].astype(np.int64) << 20 | cells[:, 1]
