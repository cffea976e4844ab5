"""Nearest neighbours by blocked matrix products: over all words, or over the cells that may hold one."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from llme_dask.kernels.best import best_of, cosines_to, empty_heaps, offer, rows_of
from llme_dask.kernels.byte_products import PANEL, QUERIES_AT_ONCE, pack, products, quantise, shifts_of
from llme_dask.kernels.cells import Cells
from llme_dask.kernels.compiled import kernel
from llme_dask.kernels.rows import row_ranges, to_float32

QUERY_BLOCK = 2048
MANY_NEIGHBOURS = 256  # a heap moves all its entries for each newcomer, so from here selecting at once is quicker
_SPARES = 8  # further candidates, with which a scan of bytes finds nearly every neighbour
_EXACT_BLOCK = 1024
_MAX_PANELS = 16  # per product, so that its scores stay in cache
_BYTE_ERROR = np.float32(0.01)  # of a cosine, at about three standard deviations
# Near cells go first: they raise a word's floor, which rules most far cells out.
_ROUNDS = (np.nan, 0.75, 1.0)  # shares of the reach; NaN scans only the nearest cell


def exact_neighbours(
    queries: np.ndarray,
    own: np.ndarray,
    vectors: np.ndarray,
    k: int,
    among: np.ndarray | None = None,
) -> np.ndarray:
    """Find the `k` rows of `vectors` with the highest product with each query, nearest first.

    Parameters
    ----------
    queries : (n_queries, dim) float32
    own : (n_queries,) int32
        Each query's own row, which is never returned; -1 if it has none.
    among : (n_candidates,)
        The rows to choose from; all by default. There must be `k` besides a query's own.
    """
    if among is None:
        spans = row_ranges(len(vectors), 8 * _EXACT_BLOCK)
        blocks = ((np.arange(span.start, span.stop), vectors[span]) for span in spans)
    else:
        spans = row_ranges(len(among), 8 * _EXACT_BLOCK)
        blocks = ((among[span], vectors[among[span]]) for span in spans)
    return exact_among(queries, own, blocks, k)


def exact_among(
    queries: np.ndarray,
    own: np.ndarray,
    blocks: Iterable[tuple[np.ndarray, np.ndarray]],
    k: int,
) -> np.ndarray:
    """As `exact_neighbours`, among candidates that arrive as blocks of (row numbers, vectors)."""
    if k >= MANY_NEIGHBOURS:
        return _exact_many(queries, own, blocks, k)
    heaps, floors = empty_heaps(len(queries), k)
    if k == 0:
        return rows_of(heaps)
    for rows, vectors in blocks:
        for columns in row_ranges(len(rows), _EXACT_BLOCK):
            block = to_float32(vectors[columns])
            numbers = rows[columns].astype(np.int32)
            ones = np.ones(len(block), np.float32)
            for span in row_ranges(len(queries), _EXACT_BLOCK):
                offer(heaps, floors, np.arange(span.start, span.stop), own, queries[span] @ block.T, ones, numbers)
    return rows_of(heaps)


def _exact_many(
    queries: np.ndarray, own: np.ndarray, blocks: Iterable[tuple[np.ndarray, np.ndarray]], k: int
) -> np.ndarray:
    heaps = empty_heaps(len(queries), k)[0]
    for rows, vectors in blocks:
        for columns in row_ranges(len(rows), 16 * _EXACT_BLOCK):
            block = to_float32(vectors[columns])
            numbers = rows[columns].astype(np.int32)
            for span in row_ranges(len(queries), _EXACT_BLOCK // 8):
                heaps[span] = best_of(heaps[span], own[span], queries[span] @ block.T, numbers)
    return rows_of(np.sort(heaps, axis=1))


def nearer_than(
    floors: np.ndarray, queries: np.ndarray, own: np.ndarray, vectors: Any, rows: np.ndarray, k: int
) -> np.ndarray:
    """For each query, the best `rows` of `vectors` that may pass its floor: a few more than `k` at most, then -1."""
    codes, own_scales = quantise(queries)
    heaps = empty_heaps(len(queries), min(_with_spares(k), len(rows)))[0]
    shifts = shifts_of(codes)
    floors = (floors - _BYTE_ERROR) / own_scales
    for span in row_ranges(len(rows), 4 * _EXACT_BLOCK):
        others, scales = quantise(to_float32(vectors[rows[span]]))
        padding = (0, -len(others) % PANEL)
        padded_scales = np.pad(scales, padding)
        padded_rows = np.pad(rows[span], padding, constant_values=-1)
        _scan_all(codes, shifts, own, pack(others), padded_scales, padded_rows, heaps, floors)
    return rows_of(heaps)


def scanned_neighbours(queries: np.ndarray, vectors: np.ndarray, k: int) -> np.ndarray:
    """As `exact_neighbours` for queries that are no rows of `vectors`. It scans bytes, so it may miss a rare one."""
    floors = np.full(len(queries), -np.inf, np.float32)
    no_rows = np.full(len(queries), -1, np.int32)
    candidates = nearer_than(floors, queries, no_rows, vectors, np.arange(len(vectors), dtype=np.int32), k + _SPARES)
    return best_by(cosines_to(queries, vectors, candidates), candidates, k)


def _with_spares(k: int) -> int:
    """Bytes may swap nearly equal scores, so a few more are kept, to be ranked on the real vectors."""
    return k + 4 + k // 16


@kernel
def _scan_all(
    codes: np.ndarray,
    shifts: np.ndarray,
    own: np.ndarray,
    panels: np.ndarray,
    scales: np.ndarray,
    rows: np.ndarray,
    heaps: np.ndarray,
    floors: np.ndarray,
) -> None:
    scratch = np.empty(QUERIES_AT_ONCE * _MAX_PANELS * PANEL, np.float32)
    _offer_panels(codes, shifts, own, np.arange(len(codes)), panels, scales, rows, heaps, floors, scratch)


@kernel
def _offer_panels(
    codes: np.ndarray,
    shifts: np.ndarray,
    own: np.ndarray,
    chosen: np.ndarray,
    panels: np.ndarray,
    scales: np.ndarray,
    rows: np.ndarray,
    heaps: np.ndarray,
    floors: np.ndarray,
    scratch: np.ndarray,
) -> None:
    for first in range(0, len(panels), _MAX_PANELS):
        last = min(first + _MAX_PANELS, len(panels))
        slots = slice(first * PANEL, last * PANEL)
        scores = scratch[: QUERIES_AT_ONCE * (last - first) * PANEL].reshape(QUERIES_AT_ONCE, -1)
        for start in range(0, len(chosen), QUERIES_AT_ONCE):
            some = chosen[start : start + QUERIES_AT_ONCE]
            products(codes, shifts, some, panels[first:last], scores)
            offer(heaps, floors, some, own, scores, scales[slots], rows[slots])


class CellSearch:
    """Each query's best candidates so far, as shards of cells are visited one by one.

    A query scans a cell only if the centre's score times `reach` beats its worst candidate. Its answer does not
    depend on the other queries.
    """

    def __init__(self, queries: np.ndarray, own: np.ndarray, k: int, words: int, reach: float) -> None:
        """`queries` and `own` are as for `exact_neighbours`; `words` is how many all the shards hold."""
        self._codes = quantise(queries)[0]
        self._own = own
        self._reach = reach
        self._shifts = shifts_of(self._codes)
        other_words = words - 1 if (own >= 0).any() else words
        self._heaps, self._floors = empty_heaps(len(queries), min(_with_spares(k), other_words))

    def visit(self, cells: Cells, chosen: np.ndarray, *, first: bool) -> None:
        """Offer a shard's words to the `chosen` queries. A query's `first` shard should hold its nearest cells."""
        centre_codes, centre_scales = quantise(cells.centres)
        centre_shifts = shifts_of(centre_codes)
        for span in row_ranges(len(chosen), QUERY_BLOCK):
            some = chosen[span]
            codes = self._codes[some]
            shifts = self._shifts[some]
            heaps = self._heaps[some]
            floors = self._floors[some]
            centre_scores = np.empty((len(centre_codes), len(some)), np.float32)
            nearest = _score_centres(centre_codes, centre_shifts, centre_scales, pack(codes), centre_scores)
            if not first:
                nearest[:] = -1
            for share in _ROUNDS if first else _ROUNDS[-1:]:
                reach = np.float32(share * self._reach)
                _scan(codes, shifts, self._own[some], centre_scores, nearest, reach, *cells[:4], heaps, floors)
            self._heaps[some] = heaps
            self._floors[some] = floors

    def candidates(self) -> np.ndarray:
        """(n_queries, a little more than k) rows, best first by their byte codes."""
        return rows_of(self._heaps)


def best_by(cosines: np.ndarray, candidates: np.ndarray, k: int) -> np.ndarray:
    """The `k` of each query's `candidates` with the highest `cosines`, nearest first."""
    return np.take_along_axis(candidates, np.argsort(-cosines, axis=1, kind="stable")[:, :k], axis=1)


def cell_neighbours(
    queries: np.ndarray, own: np.ndarray, vectors: np.ndarray, k: int, cells: Cells, reach: float
) -> np.ndarray:
    """As `exact_neighbours`, but by a `CellSearch` of one shard."""
    search = CellSearch(queries, own, k, len(cells.members()), reach)
    search.visit(cells, np.arange(len(queries)), first=True)
    candidates = search.candidates()
    return best_by(cosines_to(queries, vectors, candidates), candidates, k)


@kernel
def _score_centres(
    codes: np.ndarray, shifts: np.ndarray, scales: np.ndarray, query_panels: np.ndarray, centre_scores: np.ndarray
) -> np.ndarray:
    """Fill `centre_scores`, which is (n_cells, n_queries), and return each query's best cell."""
    count = centre_scores.shape[1]
    scores = np.empty((QUERIES_AT_ONCE, len(query_panels) * PANEL), np.float32)
    best = np.full(count, -np.inf, np.float32)
    nearest = np.zeros(count, np.int32)
    for start in range(0, len(codes), QUERIES_AT_ONCE):
        stop = min(start + QUERIES_AT_ONCE, len(codes))
        products(codes, shifts, np.arange(start, stop), query_panels, scores)
        for cell in range(start, stop):
            line = centre_scores[cell]
            unscaled = scores[cell - start]
            scale = scales[cell]
            for query in range(count):
                score = unscaled[query] * scale
                line[query] = score
                nearest[query] = cell if score > best[query] else nearest[query]
                best[query] = max(best[query], score)
    return nearest


@kernel
def _scan(
    codes: np.ndarray,
    shifts: np.ndarray,
    own: np.ndarray,
    centre_scores: np.ndarray,
    nearest: np.ndarray,
    reach: float,
    panels: np.ndarray,
    scales: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    heaps: np.ndarray,
    floors: np.ndarray,
) -> None:
    """One round over the cells. A reach of NaN admits only the `nearest` cell; a score of -inf marks a visit."""
    chosen = np.empty(len(codes) + 8, np.int64)
    # A byte for each query, 1 if it wants the cell. Few do, so eight bytes at a time are checked for any.
    wanted = np.zeros(len(codes) + -len(codes) % 8, np.uint8)
    eights = wanted.view(np.uint64)
    scratch = np.empty(QUERIES_AT_ONCE * _MAX_PANELS * PANEL, np.float32)
    for cell in range(len(centre_scores)):
        line = centre_scores[cell]
        count = 0
        for query in range(len(codes)):
            is_within_reach = line[query] * reach > floors[query]
            is_unvisited_nearest = (nearest[query] == cell) & (line[query] > -np.inf)
            wanted[query] = 1 if is_within_reach | is_unvisited_nearest else 0
        for eight in range(len(eights)):
            if eights[eight]:
                for query in range(8 * eight, 8 * eight + 8):
                    chosen[count] = query
                    count += wanted[query]
        for slot in range(count):
            line[chosen[slot]] = -np.inf
        if count:
            first, last = starts[cell], starts[cell + 1]
            slots = slice(first * PANEL, last * PANEL)
            some = chosen[:count]
            members = panels[first:last]
            _offer_panels(codes, shifts, own, some, members, scales[slots], rows[slots], heaps, floors, scratch)
