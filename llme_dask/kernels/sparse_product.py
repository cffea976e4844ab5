"""The local term's product, in one pass over W' and with no transpose."""

import numpy as np

from llme_dask.kernels.compiled import kernel, prefetch_row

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
    width, last = panel.shape[1], len(columns) - 1
    error = np.empty(width, np.float32)
    for word in range(len(starts) - 1):
        row, start, stop = first_row + word, starts[word], starts[word + 1]
        for column in range(width):
            error[column] = panel[row, column]
        # Four neighbours at a time, so that `error` is read and written a quarter as often.
        fours = start + (stop - start) // 4 * 4
        for entry in range(start, fours, 4):
            for ahead in range(entry + _AHEAD, entry + _AHEAD + 4):
                prefetch_row(panel, columns[min(ahead, last)])
            a, b = np.uint32(columns[entry]), np.uint32(columns[entry + 1])
            c, d = np.uint32(columns[entry + 2]), np.uint32(columns[entry + 3])
            wa, wb, wc, wd = values[entry], values[entry + 1], values[entry + 2], values[entry + 3]
            for column in range(width):
                error[column] -= (
                    wa * panel[a, column] + wb * panel[b, column] + wc * panel[c, column] + wd * panel[d, column]
                )
        for entry in range(fours, stop):
            other, weight = np.uint32(columns[entry]), values[entry]
            for column in range(width):
                error[column] -= weight * panel[other, column]
        weight = importance[row]
        for column in range(width):
            error[column] *= weight
        for column in range(width):
            total[row, column] += error[column]
        for entry in range(start, stop):
            prefetch_row(total, columns[min(entry + _AHEAD, last)])
            other, weight = np.uint32(columns[entry]), values[entry]
            for column in range(width):
                total[other, column] -= weight * error[column]


@kernel
def blend_rows(target: np.ndarray, keep: np.ndarray, other: np.ndarray, add: np.ndarray) -> None:
    """`target = keep * target + add * other`, with a factor per row and no temporary."""
    for row in range(len(target)):
        own, extra = keep[row], add[row]
        for column in range(target.shape[1]):
            target[row, column] = own * target[row, column] + extra * other[row, column]


@kernel
def take_rows(panel: np.ndarray, rows: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """`panel[rows] * factors[rows, None]`."""
    taken = np.empty((len(rows), panel.shape[1]), np.float32)
    for slot in range(len(rows)):
        prefetch_row(panel, rows[min(slot + _AHEAD, len(rows) - 1)])
        row, factor = rows[slot], factors[rows[slot]]
        for column in range(panel.shape[1]):
            taken[slot, column] = factor * panel[row, column]
    return taken


@kernel
def add_rows(panel: np.ndarray, rows: np.ndarray, factors: np.ndarray, values: np.ndarray) -> None:
    """`panel[rows] += values * factors[rows, None]`."""
    for slot in range(len(rows)):
        prefetch_row(panel, rows[min(slot + _AHEAD, len(rows) - 1)])
        row, factor = rows[slot], factors[rows[slot]]
        for column in range(panel.shape[1]):
            panel[row, column] += factor * values[slot, column]
