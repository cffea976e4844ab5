"""Groups a source's words into cells of similar words, stored as byte codes for fast matrix products."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from llme_dask.kernels.byte_products import PANEL, QUERIES_AT_ONCE, pack, products, quantise, shifts_of
from llme_dask.kernels.compiled import kernel
from llme_dask.kernels.rows import row_ranges, unit_rows

_BLOCK = 8192
_TRAINING_WORDS_PER_CELL = 64
_TRAINING_STEPS = 5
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


def assign_cells(vectors: np.ndarray, seeds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Refine seed directions by spherical k-means, and give each word two cells. Similar cells get near numbers.

    The second is nearest to what the first leaves unexplained, so a word with two topics is found from either.
    For a word that fits its first cell well, they are the same. Returns (n_words, 2) int32.
    """
    size = min(len(vectors), _TRAINING_WORDS_PER_CELL * len(seeds))
    sample = np.sort(rng.choice(len(vectors), size, replace=False))
    codes = np.concatenate([quantise(vectors[sample[rows]])[0] for rows in row_ranges(size, _BLOCK)])
    centres = unit_rows(seeds)
    for _ in range(_TRAINING_STEPS):
        sums = np.zeros_like(centres)
        for rows in row_ranges(size, 8 * _BLOCK):
            cells = _nearest(codes[rows], centres)
            members = sparse.csr_array((np.ones(len(cells), np.float32), (cells, np.arange(len(cells)))))
            sums[: members.shape[0]] += members @ vectors[sample[rows]]
        centres = np.where(sums.any(axis=1, keepdims=True), unit_rows(sums), centres)
    centres = centres[_similar_adjacent(centres)]
    return np.concatenate([_two_cells(vectors[rows], centres) for rows in row_ranges(len(vectors), 2 * _BLOCK)])


def _two_cells(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    first = _nearest(quantise(vectors)[0], centres)
    own = centres[first]
    own *= _FIRST_CELL_DISCOUNT * np.einsum("ij,ij->i", vectors, own)[:, None]
    return np.stack([first, _nearest(quantise(vectors - own)[0], centres)], axis=1).astype(np.int32)


def _nearest(codes: np.ndarray, centres: np.ndarray) -> np.ndarray:
    centre_codes, scales = quantise(centres)
    return _best_columns(codes, shifts_of(codes), pack(centre_codes), scales)


@kernel
def _best_columns(codes: np.ndarray, shifts: np.ndarray, panels: np.ndarray, scales: np.ndarray) -> np.ndarray:
    scores = np.empty((QUERIES_AT_ONCE, len(panels) * PANEL), np.float32)
    best = np.empty(len(codes), np.int64)
    for start in range(0, len(codes), QUERIES_AT_ONCE):
        chosen = np.arange(start, min(start + QUERIES_AT_ONCE, len(codes)))
        products(codes, shifts, chosen, panels, scores)
        for slot in range(len(chosen)):
            # A maximum over integers runs on vector instructions, where an argmax does not.
            line, top = scores[slot], np.int64(-1 << 62)
            for column in range(len(scales)):
                top = max(top, np.int64(np.int32(line[column] * scales[column] * np.float32(4096))) << 32 | column)
            best[start + slot] = top & 0xFFFFFFFF
    return best


def _similar_adjacent(points: np.ndarray) -> np.ndarray:
    """Order points by halving them again and again along their main direction."""
    if len(points) <= 2:
        return np.arange(len(points))
    centred = points - points.mean(axis=0)
    along = centred @ centred[0]
    for _ in range(4):
        along = centred @ (along @ centred) / (np.abs(along).max() + np.float32(1e-20))
    halves = np.array_split(np.argsort(along, kind="stable"), 2)
    return np.concatenate([half[_similar_adjacent(points[half])] for half in halves])


def build_cells(vectors: np.ndarray, rows: np.ndarray, cells_of_row: np.ndarray) -> Cells:
    """Pack the given `rows` of `vectors` by cell. Cells that are the first of none of them are left out."""
    first, second = cells_of_row[rows].T
    numbers, own_counts = np.unique(first, return_counts=True)
    again = (second != first) & np.isin(second, numbers)
    rows, cell_of_slot = np.r_[rows, rows[again]], np.r_[first, second[again]]
    order = np.argsort(cell_of_slot, kind="stable")
    groups = np.split(rows[order], np.searchsorted(cell_of_slot[order], numbers[1:]))
    starts = np.cumsum([0] + [-(-len(group) // PANEL) for group in groups])
    dim = vectors.shape[1]
    cells = Cells(
        panels=np.empty((starts[-1], -(-dim // 4), PANEL, 4), np.uint8),
        scales=np.zeros(starts[-1] * PANEL, np.float32),
        rows=np.full(starts[-1] * PANEL, -1, np.int32),
        starts=starts,
        centres=np.empty((len(groups), dim), np.float32),
    )
    for cell, group in enumerate(groups):
        members = vectors[group]
        slots = slice(starts[cell] * PANEL, starts[cell] * PANEL + len(group))
        codes, cells.scales[slots] = quantise(members)
        cells.panels[starts[cell] : starts[cell + 1]] = pack(codes)
        cells.rows[slots] = group
        cells.centres[cell] = members[: own_counts[cell]].mean(axis=0)
    return cells._replace(centres=unit_rows(cells.centres))
