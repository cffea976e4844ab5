"""Products of W' with tall dense arrays, a partition at a time and with no transpose."""

import numpy as np

from llme_dask.kernels.compiled import add_scaled_row, kernel, prefetch_row

_AHEAD = 8


def aligned_panel(rows: int, columns: int) -> np.ndarray:
    """Uninitialised float32 that starts on a cache line, so that a row spans no more lines than it must."""
    memory = np.empty(rows * columns + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + rows * columns].reshape(rows, columns)


@kernel
def add_local_term(
    first_row: int,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    importance: np.ndarray,
    panel: np.ndarray,
    total: np.ndarray,
) -> None:
    """Add one row partition's share of `(I - W')ᵀ Ω (I - W') panel` to `total`.

    `starts`, `columns` and `values` are the partition's CSR arrays; `importance` is Ω's diagonal.
    """
    last = len(columns) - 1
    # Two running sums, so that each addition need not wait for the one before.
    errors = np.empty((2, panel.shape[1]), np.float32)
    for word in range(len(starts) - 1):
        row, start, stop = first_row + word, starts[word], starts[word + 1]
        errors[:] = 0
        add_scaled_row(errors, 0, panel, row, 1, 0)
        for entry in range(start, stop):
            prefetch_row(panel, columns[min(entry + _AHEAD, last)])
            add_scaled_row(errors, entry & 1, panel, columns[entry], -values[entry], 0)
        add_scaled_row(errors, 0, errors, 1, 1, 0)
        weight = importance[row]
        add_scaled_row(total, row, errors, 0, weight, 0)
        for entry in range(start, stop):
            prefetch_row(total, columns[min(entry + _AHEAD, last)])
            add_scaled_row(total, columns[entry], errors, 0, -weight * values[entry], 0)


@kernel
def blend_rows(target: np.ndarray, keep: np.ndarray, other: np.ndarray, add: np.ndarray) -> None:
    """`target = keep * target + add * other`, with a factor per row and no temporary."""
    for row in range(len(target)):
        own, extra = keep[row], add[row]
        for column in range(target.shape[1]):
            target[row, column] = own * target[row, column] + extra * other[row, column]


@kernel
def copy_scaled(rows: np.ndarray, step: float, target: np.ndarray) -> None:
    """`target[: len(rows), : rows.shape[1]] = rows * step`."""
    for row in range(len(rows)):
        source, into = rows[row], target[row]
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
            prefetch_row(block, min(columns[min(entry + 3, stops[word] - 1)], end - 1) - first_column)
            add_scaled_row(total, word, block, columns[entry] - first_column, values[entry], 0)
            entry += 1
        cursors[word] = entry


@kernel
def add_local_term_of_vector(
    first_row: int,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    importance: np.ndarray,
    vector: np.ndarray,
    total: np.ndarray,
) -> None:
    """`add_local_term` for one column, (n_words,), where prefetching costs more than it saves."""
    for word in range(len(starts) - 1):
        row, entries = first_row + word, range(np.uint64(starts[word]), np.uint64(starts[word + 1]))
        error = vector[row]
        for entry in entries:
            error -= values[entry] * vector[np.uint32(columns[entry])]
        error *= importance[row]
        total[row] += error
        for entry in entries:
            total[np.uint32(columns[entry])] -= values[entry] * error
