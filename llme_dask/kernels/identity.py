"""64-bit ids that tell which rows an earlier run has seen, wherever they now stand."""

from collections.abc import Iterable

import numpy as np
import xxhash

from llme_dask.kernels.compiled import kernel


def row_ids(words: Iterable[bytes], vectors: np.ndarray, salt: int) -> np.ndarray:
    """A hash of each word with its vector. The 32-bit `salt` spares the low bits, so it changes no sample."""
    digest = xxhash.xxh3_64_intdigest
    hashes = (digest(row, digest(word)) for row, word in zip(np.ascontiguousarray(vectors), words, strict=False))
    return np.fromiter(hashes, np.uint64, len(vectors)) ^ np.uint64(salt << 32)


def drawn(ids: np.ndarray, fewest: int, rarest: int) -> np.ndarray:
    """Mark about one id in `rarest`, or more often to get `fewest`. It stays the same sample as others come and go."""
    widest_stride = max(1, len(ids) // fewest)
    power_of_two = 1 << (widest_stride.bit_length() - 1)
    stride = min(rarest, power_of_two)
    return ids % np.uint64(stride) == 0


def places_in(ids: np.ndarray, wanted: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
    """Where each `wanted` id stands in `ids`, or -1. With `order`, `ids` are sorted and came from those places."""
    if order is None:
        order = np.argsort(ids)
        ids = ids[order]
    near = np.minimum(np.searchsorted(ids, wanted), len(ids) - 1)
    return np.where(ids[near] == wanted, order[near], -1).astype(np.int32)


@kernel
def neighbourhood_ids(ids: np.ndarray, own: np.ndarray, neighbours: np.ndarray, salt: int) -> np.ndarray:
    """A hash of each `own` row's id with those of its (n_words, k) `neighbours`, in their order."""
    hashes = np.empty(len(own), np.uint64)
    for word in range(len(own)):
        total = ids[own[word]] ^ np.uint64(salt)
        for row in neighbours[word]:
            total = (total ^ (total >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15) + ids[row]
        hashes[word] = total
    return hashes
