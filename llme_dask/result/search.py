"""Exact nearest rows: a scan of the byte sketches finds candidates, whose true cosines then decide."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import simsimd

from llme_dask.result.parts import StoredPart, StoredRows, sketch_of

_FEW_QUERIES = 6  # beyond this, one matrix product is quicker than a scan for each
_QUERY_BLOCK = 256
_ROW_BLOCK = 2048
_GROUPS = 1024


def nearest(
    table: StoredRows, queries: np.ndarray, n: int, retired: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each of the (m, dim) unit queries, the `n` rows of highest cosine, best first, and those cosines.

    The ascending rows `retired` are left out.
    """
    bounds = np.searchsorted(retired, table.starts)
    skipped = [retired[bounds[k] : bounds[k + 1]] - table.starts[k] for k in range(len(table.parts))]
    for start in range(0, len(queries), _QUERY_BLOCK):
        block = queries[start : start + _QUERY_BLOCK]
        found = _scan(table, block, n, skipped)
        for number, query in enumerate(block):
            rows = np.concatenate([first + each[number][0] for first, each in zip(table.starts, found, strict=False)])
            lower, upper = np.concatenate([each[number][1] for each in found], axis=1)
            rows = rows[upper >= _nth_highest(lower, n)]
            cosines = table.take(rows) @ query
            best = np.argsort(-cosines, kind="stable")[:n]
            yield rows[best], cosines[best]


def _scan(
    table: StoredRows, queries: np.ndarray, n: int, skipped: list[np.ndarray]
) -> list[list[tuple[np.ndarray, np.ndarray]]]:
    if len(table.parts) == 1 or len(queries) > _FEW_QUERIES:  # a matrix product has threads of its own
        return [_candidates(part, queries, n, own) for part, own in zip(table.parts, skipped, strict=True)]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # A pool for each call costs little, and leaves no thread behind for a fork to lose.
    with ThreadPoolExecutor(cores) as pool:
        return list(pool.map(lambda part, own: _candidates(part, queries, n, own), table.parts, skipped))


def _candidates(
    part: StoredPart, queries: np.ndarray, n: int, skipped: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each query, the rows that may be among the part's best `n`, and (2, rows) bounds on their cosines.

    Rounding moves each value of a row by at most half its scale, and so its product with q by at most
    scale * |q|_1 / 2. Rounding the query moves its product with a unit row by at most the length of the change.
    """
    if len(queries) > _FEW_QUERIES:
        rounded = queries
        products = _float_products(part.sketch, queries)
    else:
        rounded, products = _byte_products(part.sketch, queries)
    found = []
    largest = part.scales.max()
    for query, used, scores in zip(queries, rounded, products, strict=True):
        scores *= part.scales
        scores[skipped] = -np.inf
        per_scale = np.abs(used).sum() / 2
        fixed = np.linalg.norm(query - used) + 1e-5
        rows = np.flatnonzero(scores > _reached_by(scores, n) - 2 * (largest * per_scale + fixed))
        error = part.scales[rows] * per_scale + fixed
        found.append((rows, np.stack([scores[rows] - error, scores[rows] + error])))
    return found


def _byte_products(sketch: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The queries as rounded to bytes, and their (m, rows) products with the codes."""
    own = sketch_of(queries)
    scales = own["scale"][:, None].copy()
    own["scale"] = 0  # so whole records can be multiplied in place, the bytes of their scales included
    asked, stored = (records.view(np.int8).reshape(len(records), -1) for records in (own, sketch))
    products = np.asarray(simsimd.cdist(asked, stored, metric="dot", out_dtype="float32"))
    return own["codes"] * scales, products * scales


def _float_products(sketch: np.ndarray, queries: np.ndarray) -> np.ndarray:
    products = np.empty((len(queries), len(sketch)), np.float32)
    for start in range(0, len(sketch), _ROW_BLOCK):
        span = slice(start, start + _ROW_BLOCK)
        np.matmul(queries, sketch["codes"][span].astype(np.float32).T, out=products[:, span])
    return products


def _reached_by(values: np.ndarray, n: int) -> float:
    """A value that at least `n` reach. The maxima of groups give a high one far faster than a partition does."""
    groups = max(_GROUPS, 8 * n)
    if len(values) < 2 * groups:
        return _nth_highest(values, n)
    return _nth_highest(values[: len(values) // groups * groups].reshape(-1, groups).max(axis=0), n)


def _nth_highest(values: np.ndarray, n: int) -> float:
    return np.partition(values, -n)[-n] if n <= len(values) else -np.inf
