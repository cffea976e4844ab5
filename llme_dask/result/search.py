"""Exact nearest rows: a scan of the byte sketches finds candidates, whose true cosines then decide."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import simsimd

from llme_dask.result.parts import StoredPart, StoredRows, sketch_of

_FEW_QUERIES = 6  # beyond this, one matrix product is quicker than a scan for each
_QUERY_BLOCK = 256
_ROW_BLOCK = 2048
_GROUPS = 1024


class _Candidates(NamedTuple):
    """The rows of a part that may be among a query's best, with bounds on their cosines."""

    rows: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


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
        by_part = _scan(table, block, n, skipped)
        for number, query in enumerate(block):
            candidates = [of_part[number] for of_part in by_part]
            first_rows = table.starts[:-1]
            rows = np.concatenate([first + each.rows for first, each in zip(first_rows, candidates, strict=True)])
            lower = np.concatenate([each.lower for each in candidates])
            upper = np.concatenate([each.upper for each in candidates])
            rows = rows[upper >= _nth_highest(lower, n)]
            cosines = table.take(rows) @ query
            best = np.argsort(-cosines, kind="stable")[:n]
            yield rows[best], cosines[best]


def _scan(table: StoredRows, queries: np.ndarray, n: int, skipped: list[np.ndarray]) -> list[list[_Candidates]]:
    if len(table.parts) == 1 or len(queries) > _FEW_QUERIES:  # a matrix product has threads of its own
        return [_candidates(part, queries, n, rows) for part, rows in zip(table.parts, skipped, strict=True)]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # A pool for each call costs little, and leaves no thread behind for a fork to lose.
    with ThreadPoolExecutor(cores) as pool:
        return list(pool.map(lambda part, rows: _candidates(part, queries, n, rows), table.parts, skipped))


def _candidates(part: StoredPart, queries: np.ndarray, n: int, skipped: np.ndarray) -> list[_Candidates]:
    """For each query, the rows that may be among the part's best `n`.

    Rounding moves each value of a row by at most half its scale, and so its product with q by at most
    scale * |q|_1 / 2. Rounding the query moves its product with a unit row by at most the length of the change.
    """
    if len(queries) > _FEW_QUERIES:
        rounded = queries
        products = _float_products(part.sketch, queries)
    else:
        rounded, products = _byte_products(part.sketch, queries)
    found = []
    largest_scale = part.scales.max()
    for query, rounded_query, scores in zip(queries, rounded, products, strict=True):
        scores *= part.scales
        scores[skipped] = -np.inf
        error_per_scale = np.abs(rounded_query).sum() / 2
        query_error = np.linalg.norm(query - rounded_query) + 1e-5
        rows = np.flatnonzero(scores > _reached_by(scores, n) - 2 * (largest_scale * error_per_scale + query_error))
        error = part.scales[rows] * error_per_scale + query_error
        found.append(_Candidates(rows, scores[rows] - error, scores[rows] + error))
    return found


def _byte_products(sketch: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The queries as rounded to bytes, and their (m, rows) products with the codes."""
    query_sketch = sketch_of(queries)
    scales = query_sketch["scale"][:, None].copy()
    query_sketch["scale"] = 0  # so whole records can be multiplied in place, the bytes of their scales included
    query_bytes = query_sketch.view(np.int8).reshape(len(queries), -1)
    row_bytes = sketch.view(np.int8).reshape(len(sketch), -1)
    products = np.asarray(simsimd.cdist(query_bytes, row_bytes, metric="dot", out_dtype="float32"))
    return query_sketch["codes"] * scales, products * scales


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
    whole_groups = values[: len(values) // groups * groups].reshape(-1, groups)
    return _nth_highest(whole_groups.max(axis=0), n)


def _nth_highest(values: np.ndarray, n: int) -> float:
    return np.partition(values, -n)[-n] if n <= len(values) else -np.inf
