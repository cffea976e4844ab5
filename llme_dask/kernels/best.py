"""Each query's best candidates so far, in a compiled heap.

A heap entry is one integer: the score's bits above the row's, so that ties go to the lower row.
"""

import numpy as np

from llme_dask.kernels.compiled import dot, kernel, prefetch_row

_EMPTY = np.iinfo(np.int64).min
_LAST_ROW = 0x7FFFFFFF
_LANES = 16


def empty_heaps(count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The heaps, and for each the score that a candidate must reach to enter."""
    return np.full((count, size), _EMPTY), np.full(count, -np.inf, np.float32)


def rows_of(heaps: np.ndarray) -> np.ndarray:
    """The rows in the heaps, best first, with -1 for an empty place."""
    keys = np.sort(heaps, axis=1)[:, ::-1]
    return np.where(keys == _EMPTY, -1, _LAST_ROW - (keys & _LAST_ROW)).astype(np.int32)


@kernel
def _ordered(bits: int) -> int:
    """Map a float's bits to an integer of the same order. It is its own inverse."""
    return bits ^ (bits >> 31 & _LAST_ROW)


@kernel
def _holds(heap: np.ndarray, key: int) -> bool:
    """A word that is in two cells may be offered twice."""
    count = 0
    for node in range(len(heap)):
        count += heap[node] == key
    return count > 0


@kernel
def _push(heap: np.ndarray, score: float, row: int) -> np.float32:
    key = np.int64(_ordered(np.float32(score).view(np.int32))) << 32 | _LAST_ROW - row
    if key > heap[0] and not _holds(heap, key):
        node, last = 0, len(heap) - 1
        while 2 * node < last:
            left = 2 * node + 1
            child = left + int(heap[np.uint64(min(left + 1, last))] < heap[np.uint64(left)])
            if heap[np.uint64(child)] >= key:
                break
            heap[np.uint64(node)] = heap[np.uint64(child)]
            node = child
        heap[np.uint64(node)] = key
    return np.float32(-np.inf) if heap[0] == _EMPTY else np.int32(_ordered(heap[0] >> 32)).view(np.float32)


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
        line = products[slot]
        # Nearly every candidate is below the floor, so whole lines, then runs, are ruled out with vector compares.
        hits = np.int32(0)
        for column in range(width):
            hits += np.int32(line[column] * scales[column] >= floor)
        if hits == 0:
            continue
        heap = heaps[query]
        for start in range(0, width, _LANES):
            stop = min(start + _LANES, width)
            if stop - start == _LANES:
                near = False
                for lane in range(_LANES):
                    near |= line[np.uint64(start + lane)] * scales[np.uint64(start + lane)] >= floor
                if not near:
                    continue
            for place in range(np.uint64(start), np.uint64(stop)):
                score = line[place] * scales[place]
                if score >= floor and rows[place] >= 0 and rows[place] != own[query]:
                    floor = max(floor, _push(heap, score, rows[place]))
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
