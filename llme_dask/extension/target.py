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

    A word's id is its place in `source_words`. The shared vectors wait in the file `spool`.
    """

    def __init__(self, source_words: list[str], spool: IO[bytes], seed: int) -> None:
        self._id_of = {word: number for number, word in enumerate(source_words)}
        self._spool = spool
        self._seed = seed
        self._row = np.full(len(source_words), -1, np.int64)
        self._spooled = 0
        self._pool: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._highest_key = np.iinfo(np.uint64).max
        self._digest = xxhash.xxh3_128()
        self.taken = np.zeros(len(source_words), bool)  # the words that the target has already
        self.draws = np.zeros(len(source_words), np.uint64)
        self.count = 0
        self.dim = 0

    def note(self, batch: Batch) -> None:
        words = list(map(composed, batch.words))
        vectors = batch.vectors
        self.count += len(words)
        self.dim = vectors.shape[1]
        ids = np.array([self._id_of.get(word, -1) for word in words])
        draws = draws_of(words, self._seed)
        self._digest.update(draws.tobytes() + vectors.tobytes())
        is_used = vectors.any(axis=1)  # a zero row says nothing of its word
        self._mark_taken(words, ids)
        self._keep_shared(ids[is_used], draws[is_used], vectors[is_used])
        self._add_to_sample(ids[is_used], draws[is_used], vectors[is_used])

    def _mark_taken(self, words: list[str], ids: np.ndarray) -> None:
        # Word2vec's formats write "new york" as "new_york", so adding that word would displace the target's own.
        respelt = (self._id_of.get(word.replace(" ", "_"), -1) for word in words if " " in word)
        self.taken[[number for number in (*ids.tolist(), *respelt) if number >= 0]] = True

    def _keep_shared(self, ids: np.ndarray, draws: np.ndarray, vectors: np.ndarray) -> None:
        """Spool the vectors of the words that a source has too. Of a repeated word, the first row counts."""
        rows = np.flatnonzero(ids >= 0)
        _, firsts = np.unique(ids[rows], return_index=True)
        rows = np.sort(rows[firsts])
        rows = rows[self._row[ids[rows]] < 0]
        self._spool.write(vectors[rows].tobytes())
        self._row[ids[rows]] = self._spooled + np.arange(len(rows))
        self.draws[ids[rows]] = draws[rows]
        self._spooled += len(rows)

    def _add_to_sample(self, ids: np.ndarray, draws: np.ndarray, vectors: np.ndarray) -> None:
        """The sample is the words with the lowest keys."""
        # Other bits than those that choose the held-out words, or the sample would be made of them.
        keys = draws.byteswap()
        chosen = keys <= self._highest_key
        self._pool.append((keys[chosen], ids[chosen], vectors[chosen]))
        if sum(len(part[0]) for part in self._pool) > 2 * SAMPLE_WORDS:
            kept_keys, _, _ = self._thin_pool()
            self._highest_key = kept_keys[-1]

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
        _, ids, vectors = self._thin_pool()
        return Sample(ids, vectors)

    def vectors_of(self, ids: np.ndarray) -> np.ndarray:
        self._spool.flush()
        spooled = np.memmap(self._spool, np.float32, "r", shape=(self._spooled, self.dim))
        return np.asarray(spooled[self._row[ids]])
