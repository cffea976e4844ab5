"""Each query's best candidates so far, in a heap that is fully sorted, with its worst entry first.

An entry is one integer: the score's bits above the row's, so that of equal scores the lower row wins. A heap's
*floor* is the score that a candidate must reach to enter it.
"""

import numpy as np

from llme_dask.kernels.compiled import MASK_BITS, dot, floor_mask, kernel, lowest_bit, prefetch_row

_EMPTY = np.iinfo(np.int64).min
_LAST_ROW = 0x7FFFFFFF


def empty_heaps(count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """`count` heaps of `size` places each, and their floors."""
    return np.full((count, size), _EMPTY), np.full(count, -np.inf, np.float32)


@kernel
def rows_of(heaps: np.ndarray) -> np.ndarray:
    """The rows in the heaps, best first, with -1 for an empty place."""
    count, size = heaps.shape
    rows = np.empty((count, size), np.int32)
    for query in range(count):
        for place in range(size):
            key = heaps[query, size - 1 - place]
            rows[query, place] = -1 if key == _EMPTY else _LAST_ROW - (key & _LAST_ROW)
    return rows


@kernel
def _ordered(bits: int) -> int:
    """Map a float's bits to an integer of the same order. It is its own inverse."""
    return bits ^ (bits >> 31 & _LAST_ROW)


@kernel
def _key(score: float, row: int) -> np.int64:
    score_bits = np.int64(_ordered(np.float32(score).view(np.int32)))
    return (score_bits << 32) | (_LAST_ROW - row)


@kernel
def _fill_keys(keys: np.ndarray, own: np.ndarray, scores: np.ndarray, rows: np.ndarray) -> None:
    for query in range(len(keys)):
        for place in range(len(rows)):
            keys[query, place] = _EMPTY if rows[place] == own[query] else _key(scores[query, place], rows[place])


def best_of(entries: np.ndarray, own: np.ndarray, scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The best of each query's `entries` and of the candidates `rows`, as many as before and in no order."""
    keys = np.empty((len(entries), len(rows) + entries.shape[1]), np.int64)
    keys[:, len(rows) :] = entries
    _fill_keys(keys, own, scores, rows)
    keys.partition(len(rows), axis=1)
    return keys[:, len(rows) :]


@kernel
def _push(heaps: np.ndarray, query: int, score: float, row: int) -> np.float32:
    """Add a candidate to a query's heap, and return the new floor.

    Moving every entry runs on vector instructions, and beats a binary heap's branches.
    """
    key = _key(score, row)
    at = np.uint64(query)
    last = heaps.shape[1] - 1
    copies = 0  # a word that is in two cells may be offered twice
    for place in range(last + 1):
        copies += 1 if heaps[at, place] == key else 0
    if copies == 0 and key > heaps[at, 0]:
        for place in range(last):
            heaps[at, place] = min(max(heaps[at, place], key), heaps[at, np.uint64(place + 1)])
        heaps[at, last] = max(heaps[at, last], key)
    worst = heaps[at, 0]
    return np.float32(-np.inf) if worst == _EMPTY else np.int32(_ordered(worst >> 32)).view(np.float32)


@kernel
def _first_floor(line: np.ndarray, scales: np.ndarray, rows: np.ndarray, count: int) -> np.float32:
    """A score that `count` of the words reach, and not many more; -inf if there are too few."""
    floor = np.float32(-np.inf)
    low = np.float32(0)
    high = np.float32(0)
    for column in range(len(rows)):
        high = max(high, line[column] * scales[column])
    for _ in range(6):
        middle = (low + high) * np.float32(0.5)
        hits = np.int32(0)
        for column in range(len(rows)):
            is_hit = (line[column] * scales[column] >= middle) & (rows[column] >= 0)
            hits += np.int32(1 if is_hit else 0)
        if hits >= count:
            floor = middle
            low = middle
        else:
            high = middle
    return floor


@kernel
def offer(
    heaps: np.ndarray,
    floors: np.ndarray,
    queries: np.ndarray,
    own: np.ndarray,
    products: np.ndarray,
    scales: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Offer candidates `rows` to the heaps of `queries`, with scores `products[slot] * scales`.

    A row of -1 is padding, and a query never takes its `own` row.
    """
    width = len(rows)
    for slot in range(len(queries)):
        query = queries[slot]
        floor = floors[query]
        if floor == -np.inf:
            floor = _first_floor(products[slot], scales, rows, heaps.shape[1] + 1)
        for start in range(0, width, MASK_BITS):
            # Nearly every candidate is below the floor, so runs of them are ruled out with vector compares.
            mask = (1 << min(width - start, MASK_BITS)) - 1
            if start + MASK_BITS <= width:
                mask = floor_mask(products, slot, scales, start, floor)
            while mask:
                place = np.uint64(start + lowest_bit(mask))
                mask &= mask - 1
                score = products[slot, place] * scales[place]
                if score >= floor and rows[place] >= 0 and rows[place] != own[query]:
                    floor = max(floor, _push(heaps, query, score, rows[place]))
        floors[query] = floor


def cosines_to(queries: np.ndarray, vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The product of each query with each of its `rows` (n_queries, k) of `vectors`."""
    cosines = np.empty(rows.shape, np.float32)
    fill_cosines(cosines, queries, vectors, np.arange(rows.size), rows.reshape(-1))
    return cosines


@kernel
def fill_cosines(
    cosines: np.ndarray, queries: np.ndarray, vectors: np.ndarray, places: np.ndarray, rows: np.ndarray
) -> None:
    """Set `cosines.flat[places]`, of (n_queries, k), to the products of those places' queries with `vectors[rows]`."""
    flat = cosines.reshape(-1)
    for slot in range(len(places)):
        prefetch_row(vectors, rows[min(slot + 4, len(rows) - 1)])
        flat[places[slot]] = dot(queries[places[slot] // cosines.shape[1]], vectors[rows[slot]])
