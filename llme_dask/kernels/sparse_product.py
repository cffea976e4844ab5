"""The local term's product, in one pass over W' and with no transpose."""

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
def take_rows(panel: np.ndarray, rows: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """`panel[rows] * factors[rows, None]`."""
    taken = np.zeros((len(rows), panel.shape[1]), np.float32)
    for slot in range(len(rows)):
        prefetch_row(panel, rows[min(slot + _AHEAD, len(rows) - 1)])
        add_scaled_row(taken, slot, panel, rows[slot], factors[rows[slot]], 0)
    return taken


@kernel
def add_rows(panel: np.ndarray, rows: np.ndarray, factors: np.ndarray, values: np.ndarray) -> None:
    """`panel[rows] += values * factors[rows, None]`."""
    for slot in range(len(rows)):
        prefetch_row(panel, rows[min(slot + _AHEAD, len(rows) - 1)])
        add_scaled_row(panel, rows[slot], values, slot, factors[rows[slot]], 0)
