"""Unit rows in 16 bits, each made in one pass. They are `rows.py`'s functions composed, for the hot paths."""

import numpy as np

from llme_dask.kernels.compiled import kernel
from llme_dask.kernels.rows import INT16_STEP


@kernel
def _inverse_length(row: np.ndarray) -> float:
    """0 for a zero row. In float64, so that neither huge nor tiny values overflow when squared."""
    squares = 0.0
    for column in range(len(row)):
        squares += np.float64(row[column]) * np.float64(row[column])
    return 1 / np.sqrt(squares) if squares else 0.0


@kernel
def _round_into(target: np.ndarray, row: np.ndarray) -> None:
    factor = _inverse_length(row) / INT16_STEP
    for column in range(len(row)):
        target[column] = np.int32(np.rint(row[column] * factor))


@kernel
def unit_sum(rows: np.ndarray) -> np.ndarray:
    """`unit_rows(rows).sum(axis=0)`, in float64."""
    total = np.zeros(rows.shape[1])
    for row in rows:
        factor = _inverse_length(row)
        for column in range(len(row)):
            total[column] += row[column] * factor
    return total


@kernel
def compact_rows(rows: np.ndarray) -> np.ndarray:
    """`to_int16(unit_rows(rows))`."""
    compact = np.empty(rows.shape, np.int16)
    for word in range(len(rows)):
        _round_into(compact[word], rows[word])
    return compact


@kernel
def compact_centred_rows(rows: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """`to_int16(centred_rows(unit_rows(rows), mean))`."""
    compact = np.empty(rows.shape, np.int16)
    centred = np.empty(rows.shape[1])
    for word in range(len(rows)):
        row = rows[word]
        squares = 0.0
        factor = _inverse_length(row)
        for column in range(len(row)):
            value = row[column] * factor - mean[column]
            centred[column] = value
            squares += value * value
        if squares < 1e-10:
            centred[:] = row
        _round_into(compact[word], centred)
    return compact


@kernel
def expanded_rows(compact: np.ndarray) -> np.ndarray:
    """`unit_rows(to_float32(compact))`."""
    rows = np.empty(compact.shape, np.float32)
    for word in range(len(rows)):
        row = compact[word]
        target = rows[word]
        factor = _inverse_length(row)
        for column in range(len(row)):
            target[column] = row[column] * factor
    return rows
