"""Products of W' with tall dense arrays, a partition at a time."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from llme_dask.kernels.compiled import add_scaled_row, gather_rows, kernel, prefetch_row, scatter_row

_AHEAD = 8


def aligned_panel(rows: int, columns: int) -> np.ndarray:
    """Uninitialised float32 that starts on a cache line, so that a row spans no more lines than it must."""
    memory = np.empty(rows * columns + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + rows * columns].reshape(rows, columns)


class ByColumn(NamedTuple):
    """Some rows of W' as CSC, without the empty columns.

    Similar words share neighbours, so a product then touches each neighbour's row of a tall array only once.
    """

    columns: np.ndarray
    offsets: np.ndarray  # (len(columns) + 1,) into the following
    rows: np.ndarray  # counted from the first of these rows
    values: np.ndarray

    @classmethod
    def of(cls, starts: np.ndarray, columns: np.ndarray, values: np.ndarray) -> "ByColumn":
        """From the CSR arrays of at most 65,536 rows."""
        shape = len(starts) - 1, columns.max(initial=0) + 1
        matrix = sparse.csr_array((values, columns, starts.astype(np.int32)), shape).tocsc()
        used = np.flatnonzero(np.diff(matrix.indptr)).astype(np.int32)
        offsets = np.append(matrix.indptr[used], np.int32(matrix.nnz))
        return cls(used, offsets, matrix.indices.astype(np.uint16), matrix.data)

    def add_column_sums(self, total: np.ndarray, terms: np.ndarray) -> None:
        """Add each of `terms`, one for each entry, to its column's place in `total`."""
        total[self.columns] += np.add.reduceat(terms, self.offsets[:-1])


def add_local_term(span: slice, part: ByColumn, importance: np.ndarray, panel: np.ndarray, total: np.ndarray) -> None:
    """Add the share of `(I - W')ᵀ Ω (I - W') panel` that these rows of W' have to `total`. Ω is `importance`."""
    errors = np.negative(panel[span], out=aligned_panel(*panel[span].shape))
    _add_product(*part, panel, errors)
    errors *= importance[span, None]
    total[span] -= errors
    _add_transposed_product(*part, errors, total)


@kernel
def _add_product(
    columns: np.ndarray, offsets: np.ndarray, rows: np.ndarray, values: np.ndarray, tall: np.ndarray, total: np.ndarray
) -> None:
    for place in range(len(columns)):
        prefetch_row(tall, columns[min(place + _AHEAD, len(columns) - 1)])
        scatter_row(tall, columns[place], total, rows, values, offsets[place], offsets[place + 1], 0)


@kernel
def _add_transposed_product(
    columns: np.ndarray, offsets: np.ndarray, rows: np.ndarray, values: np.ndarray, short: np.ndarray, total: np.ndarray
) -> None:
    for place in range(len(columns)):
        prefetch_row(total, columns[min(place + _AHEAD, len(columns) - 1)])
        gather_rows(total, columns[place], short, rows, values, offsets[place], offsets[place + 1], 0)


@kernel
def blend_rows(target: np.ndarray, keep: np.ndarray, other: np.ndarray, add: np.ndarray) -> None:
    """`target = keep * target + add * other`, with a factor per row and no temporary."""
    for row in range(len(target)):
        own = keep[row]
        extra = add[row]
        for column in range(target.shape[1]):
            target[row, column] = own * target[row, column] + extra * other[row, column]


@kernel
def copy_scaled(rows: np.ndarray, step: float, target: np.ndarray) -> None:
    """`target[: len(rows), : rows.shape[1]] = rows * step`."""
    for row in range(len(rows)):
        source = rows[row]
        into = target[row]
        for column in range(len(source)):
            into[column] = np.float32(source[column]) * step


@kernel
def take_rows(panel: np.ndarray, rows: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """`panel[rows] * factors[:, None]`."""
    taken = np.zeros((len(rows), panel.shape[1]), np.float32)
    for slot in range(len(rows)):
        prefetch_row(panel, rows[min(slot + _AHEAD, len(rows) - 1)])
        add_scaled_row(taken, slot, panel, rows[slot], factors[slot], 0)
    return taken


@kernel
def add_rows(panel: np.ndarray, rows: np.ndarray, factors: np.ndarray, values: np.ndarray) -> None:
    """`panel[rows] += values * factors[:, None]`."""
    for slot in range(len(rows)):
        prefetch_row(panel, rows[min(slot + _AHEAD, len(rows) - 1)])
        add_scaled_row(panel, rows[slot], values, slot, factors[slot], 0)


@kernel
def add_block_product(
    cursors: np.ndarray,
    stops: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    first_column: int,
    block: np.ndarray,
    total: np.ndarray,
) -> None:
    """`total += matrix[:, first_column : first_column + len(block)] @ block`, for a CSR matrix with sorted columns.

    Blocks come in order, and `cursors` keeps each row's next entry between them.
    """
    end = first_column + len(block)
    for word in range(len(stops)):
        entry = cursors[word]
        while entry < stops[word] and columns[entry] < end:
            entry += 1
        if entry > cursors[word]:
            gather_rows(total, word, block, columns, values, cursors[word], entry, first_column)
            cursors[word] = entry
