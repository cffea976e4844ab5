"""Notes what fitting needs of the target while it streams to the output, so it is read once and never stored."""

from collections.abc import Iterable
from typing import IO

import numpy as np
import xxhash

from llme_dask.extension.combining import Sample
from llme_dask.formats import Batch
from llme_dask.formats.rows import composed
from llme_dask.kernels.spread import SAMPLE_WORDS


def draws_of(words: Iterable[str], seed: int) -> np.ndarray:
    """A random number per word that depends on nothing but the word and the seed."""
    return np.array([xxhash.xxh3_64_intdigest(word.encode(), seed) for word in words], np.uint64)


class TargetNotes:
    """The target's vectors of the words that a source has too, and a random sample of all its words.

    A word's id is its place in `offered`, the sources' words. The shared vectors wait in the file `spool`.
    """

    def __init__(self, offered: list[str], spool: IO[bytes], seed: int) -> None:
        self._id_of = {word: number for number, word in enumerate(offered)}
        self._spool = spool
        self._seed = seed
        self._row = np.full(len(offered), -1, np.int64)
        self._spooled = 0
        self._pool: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._highest_draw = np.iinfo(np.uint64).max
        self._digest = xxhash.xxh3_128()
        self.taken = np.zeros(len(offered), bool)
        self.draws = np.zeros(len(offered), np.uint64)
        self.count = self.dim = 0

    def note(self, batch: Batch) -> None:
        words = list(map(composed, batch.words))
        vectors = batch.vectors
        self.count = self.count + len(words)
        self.dim = vectors.shape[1]
        ids = np.array([self._id_of.get(word, -1) for word in words])
        draws = draws_of(words, self._seed)
        self._digest.update(draws.tobytes() + vectors.tobytes())
        # A zero row says nothing of its word, and the first row of a repeated word counts.
        is_used = vectors.any(axis=1)
        rows = np.flatnonzero(is_used & (ids >= 0))
        rows = np.sort(rows[np.unique(ids[rows], return_index=True)[1]])
        rows = rows[self._row[ids[rows]] < 0]
        self._spool.write(vectors[rows].tobytes())
        self._row[ids[rows]] = self._spooled + np.arange(len(rows))
        self.draws[ids[rows]] = draws[rows]
        self._spooled += len(rows)
        # Word2vec's formats write "new york" as "new_york", so adding that word would displace the target's own.
        respelt = (self._id_of.get(word.replace(" ", "_"), -1) for word in words if " " in word)
        self.taken[[number for number in (*ids.tolist(), *respelt) if number >= 0]] = True
        # Other bits than those that choose the held-out words, or the sample would be made of them.
        keys = draws.byteswap()
        chosen = is_used & (keys <= self._highest_draw)
        self._pool.append((keys[chosen], ids[chosen], vectors[chosen]))
        if sum(len(part[0]) for part in self._pool) > 2 * SAMPLE_WORDS:
            self._highest_draw = self._thin_pool()[0][-1]

    def _thin_pool(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        keys, ids, vectors = (np.concatenate(parts) for parts in zip(*self._pool, strict=True))
        kept = np.argsort(keys, kind="stable")[:SAMPLE_WORDS]
        self._pool = [(keys[kept], ids[kept], vectors[kept])]
        return self._pool[0]

    @property
    def fingerprint(self) -> str:
        return self._digest.hexdigest()

    @property
    def is_shared(self) -> np.ndarray:
        return self._row >= 0

    def sample(self) -> Sample:
        return Sample(*self._thin_pool()[1:])

    def vectors_of(self, ids: np.ndarray) -> np.ndarray:
        self._spool.flush()
        return np.asarray(np.memmap(self._spool, np.float32, "r", shape=(self._spooled, self.dim))[self._row[ids]])
