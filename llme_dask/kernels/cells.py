"""Groups a source's words into cells of similar words, stored as byte codes for fast matrix products."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from llme_dask.kernels.byte_products import PANEL, QUERIES_AT_ONCE, pack, products, quantise, shifts_of
from llme_dask.kernels.compiled import LANES, kernel, short_dot
from llme_dask.kernels.rows import row_ranges, unit_rows

_BLOCK = 8192
_TRAINING_WORDS_PER_CELL = 32
TRAINING_STEPS = 4
_RANGES = 32  # of similar centres, each of which offers one for a word's second cell
_PLACE_BITS = 10  # of a centre within its range
_FIRST_CELL_DISCOUNT = 0.5  # how much of its first cell's direction a word gives up before it picks a second


class Cells(NamedTuple):
    panels: np.ndarray  # packed codes, each cell padded to whole panels
    scales: np.ndarray  # (n_slots,)
    rows: np.ndarray  # (n_slots,) the source's row in each slot, -1 for padding
    starts: np.ndarray  # (n_cells + 1,) each cell's first panel
    centres: np.ndarray  # (n_cells, dim) at unit length

    def members(self) -> np.ndarray:
        """The source's rows that the cells hold, ascending and each once."""
        return np.flatnonzero(np.bincount(self.rows + 1)[1:]).astype(np.int32)


def cell_count(words: int) -> int:
    return max(1, min(words // 96, int(3 * words**0.5)))


def training_count(words: int, cells: int) -> int:
    """How many words a step of k-means visits. Very many cells get fewer each."""
    return min(words, _TRAINING_WORDS_PER_CELL * cells, max(1 << 17, 8 * cells))


def training_rows(words: int, cells: int, rng: np.random.Generator) -> np.ndarray:
    """A random sample of the rows for `fit_centres`, ascending."""
    return np.sort(rng.choice(words, training_count(words, cells), replace=False))


def fit_centres(sample: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Refine (n_cells, dim) seed directions by spherical k-means on `sample`. Similar cells get near numbers."""
    centres = unit_rows(seeds)
    for _ in range(TRAINING_STEPS):
        centres = moved_centres(centres, cell_sums(sample, centres))
    return centres[similar_adjacent(centres)]


def cell_sums(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The sum of the vectors that are nearest to each centre, (n_cells, dim)."""
    finalists, scores = _finalists(vectors, *quantise(centres))
    cell_of_row = finalists[np.arange(len(vectors)), scores.argmax(axis=1)]
    count = len(vectors)
    members = sparse.csr_array((np.ones(count, np.float32), (cell_of_row, np.arange(count))), (len(centres), count))
    return members @ vectors


def moved_centres(centres: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """One step of k-means. A centre with no words stays where it is."""
    return np.where(sums.any(axis=1, keepdims=True), unit_rows(sums), centres)


def nearest_cells(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Give each word two cells, as (n_words, 2) int32.

    The second is nearest to what the first leaves unexplained, so a word with two topics is found from either.
    For a word that fits its first cell well, they are the same.
    """
    return np.concatenate([_two_cells(vectors[rows], centres) for rows in row_ranges(len(vectors), _BLOCK)])


def assign_cells(vectors: np.ndarray, seeds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`fit_centres` and `nearest_cells`, for vectors that are all in memory."""
    return nearest_cells(vectors, fit_centres(vectors[training_rows(len(vectors), len(seeds), rng)], seeds))


def _two_cells(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    codes, scales = quantise(centres)
    wide_codes = np.pad(codes.astype(np.int16), ((0, 0), (0, -codes.shape[1] % (2 * LANES))))  # for `short_dot`
    return _choose_two(*_finalists(vectors, codes, scales), wide_codes, scales)


def _finalists(vectors: np.ndarray, centre_codes: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each word's best centre in each range of centres, and its score: both (n_words, n_ranges)."""
    codes = quantise(vectors)[0]
    count = len(scales)
    width = min(-(-count // _RANGES), 1 << _PLACE_BITS)
    if width > 4:
        width += -width % 8  # up to whole vector registers
    best = _best_of_ranges(codes, shifts_of(codes), pack(centre_codes), scales, width)
    return np.arange(0, count, width) + best % (1 << _PLACE_BITS), best >> _PLACE_BITS


@kernel
def _best_of_ranges(
    codes: np.ndarray, shifts: np.ndarray, panels: np.ndarray, scales: np.ndarray, width: int
) -> np.ndarray:
    """A maximum over integers runs on vector instructions, where an argmax does not, so scores carry their place."""
    scores = np.empty((QUERIES_AT_ONCE, len(panels) * PANEL), np.float32)
    best = np.empty((len(codes), -(-len(scales) // width)), np.int32)
    places = (np.arange(len(scales)) % width).astype(np.int32)
    for start in range(0, len(codes), QUERIES_AT_ONCE):
        chosen = np.arange(start, min(start + QUERIES_AT_ONCE, len(codes)))
        products(codes, shifts, chosen, panels, scores)
        for slot in range(len(chosen)):
            for number in range(best.shape[1]):
                top = np.int32(-1 << 31)
                for column in range(np.uint64(number * width), np.uint64(min((number + 1) * width, len(scales)))):
                    # Codes are at most 256 long, so this takes 21 bits.
                    score = np.int32(scores[slot, column] * scales[column] * np.float32(4096))
                    top = max(top, np.int32(score << _PLACE_BITS | places[column]))
                best[start + slot, number] = top
    return best


@kernel
def _choose_two(finalists: np.ndarray, scores: np.ndarray, codes: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Of each word's `finalists`, the best centre, and the best once part of that one's direction is taken away."""
    cells = np.empty((len(finalists), 2), np.int32)
    for word in range(len(finalists)):
        winner = np.argmax(scores[word])
        first = finalists[word, winner]
        cells[word, 0] = first
        best_remainder = -np.inf
        for number, other in enumerate(finalists[word]):
            product = short_dot(codes, first, codes, other)
            explained = _FIRST_CELL_DISCOUNT * scores[word, winner] * product * scales[first] * scales[other]
            remainder = scores[word, number] - explained
            if remainder > best_remainder:
                best_remainder = remainder
                cells[word, 1] = other
    return cells


def similar_adjacent(points: np.ndarray) -> np.ndarray:
    """Order points by halving them again and again along their main direction."""
    if len(points) <= 2:
        return np.arange(len(points))
    centred = points - points.mean(axis=0)
    along = centred @ centred[0]
    for _ in range(4):
        along = centred @ (along @ centred) / (np.abs(along).max() + np.float32(1e-20))
    halves = np.array_split(np.argsort(along, kind="stable"), 2)
    return np.concatenate([half[similar_adjacent(points[half])] for half in halves])


class Membership(NamedTuple):
    """Which words each cell holds."""

    numbers: np.ndarray  # (n_cells,) ascending
    rows: np.ndarray  # cell by cell: the words whose first cell it is, then those whose second
    starts: np.ndarray  # (n_cells + 1,) into `rows`
    own_counts: np.ndarray  # (n_cells,) how many have it as their first

    @classmethod
    def of(cls, rows: np.ndarray, cells_of_row: np.ndarray) -> "Membership":
        """Group `rows` by their two cells. Cells that are the first of none of them are left out."""
        first, second = cells_of_row[rows].T
        numbers, own_counts = np.unique(first, return_counts=True)
        in_second_cell = (second != first) & np.isin(second, numbers)
        rows = np.r_[rows, rows[in_second_cell]]
        cell_of_slot = np.r_[first, second[in_second_cell]]
        order = np.argsort(cell_of_slot, kind="stable")
        starts = np.r_[np.searchsorted(cell_of_slot[order], numbers), len(rows)]
        return cls(numbers, rows[order], starts, own_counts)

    def part(self, cells: slice) -> "Membership":
        starts = self.starts[cells.start : cells.stop + 1]
        return Membership(
            self.numbers[cells], self.rows[starts[0] : starts[-1]], starts - starts[0], self.own_counts[cells]
        )


def pack_cells(membership: Membership, vectors_at: Callable[[slice], np.ndarray], dim: int) -> Cells:
    """Round each cell's words to bytes. `vectors_at(span)` gives the float32 vectors of `membership.rows[span]`."""
    panels_of_cell = -(-np.diff(membership.starts) // PANEL)  # rounded up
    starts = np.r_[0, np.cumsum(panels_of_cell)]
    cells = Cells(
        panels=np.empty((starts[-1], -(-dim // 4), PANEL, 4), np.uint8),
        scales=np.zeros(starts[-1] * PANEL, np.float32),
        rows=np.full(starts[-1] * PANEL, -1, np.int32),
        starts=starts,
        centres=np.empty((len(starts) - 1, dim), np.float32),
    )
    for cell, (first, last) in enumerate(pairwise(membership.starts)):
        members = vectors_at(slice(first, last))
        slots = slice(starts[cell] * PANEL, starts[cell] * PANEL + len(members))
        codes, scales = quantise(members)
        cells.scales[slots] = scales
        cells.panels[starts[cell] : starts[cell + 1]] = pack(codes)
        cells.rows[slots] = membership.rows[first:last]
        cells.centres[cell] = members[: membership.own_counts[cell]].mean(axis=0)
    return cells._replace(centres=unit_rows(cells.centres))


def build_cells(vectors: np.ndarray, rows: np.ndarray, cells_of_row: np.ndarray) -> Cells:
    """Pack the given `rows` of `vectors` by cell."""
    membership = Membership.of(rows, cells_of_row)
    return pack_cells(membership, lambda span: vectors[membership.rows[span]], vectors.shape[1])
