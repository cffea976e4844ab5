"""Sample words, and their nearest neighbours in a row."""

from collections.abc import Sequence

import numpy as np

from llme_dask.evaluation.embeddings import Embedding
from llme_dask.evaluation.word_vectors import select_words
from llme_dask.kernels.rows import unit_rows
from llme_dask.kernels.search import exact_neighbours

SAMPLES = 8
NEIGHBOURS = 6


def sample_words(merge: Embedding) -> list[str]:
    """From common to rare, as a result lists them. Plain words say more than numbers and codes, if there are any."""
    words = merge.leading_words(merge.manifest["words"])
    plain = [word for word in words if word.isalpha() and word == word.lower() and len(word) > 3]
    pool = plain if len(plain) >= SAMPLES else words
    places = np.geomspace(max(1, len(pool) // 400), max(1, 0.9 * len(pool)), SAMPLES).astype(int) - 1
    return list(dict.fromkeys(pool[place] for place in places))


def nearest_words(row: Embedding, words: Sequence[str]) -> dict[str, list[str]]:
    """Search exactly, a batch at a time. Words that the row lacks are left out."""
    lookup = select_words(row.batches(), set(words), fold=False)
    queries, own = lookup.vectors[:-1], np.full(len(lookup.index), -1, np.int32)
    best: dict[str, list[tuple[float, str]]] = {word: [] for word in lookup.index}
    for others, batch in row.batches() if best else ():
        vectors = unit_rows(batch)
        nearest = exact_neighbours(queries, own, vectors, min(NEIGHBOURS + 1, len(others)))
        for word, query, places in zip(best, queries, nearest, strict=True):
            found = [(-float(query @ vectors[place]), others[place]) for place in places if others[place] != word]
            best[word] = sorted(best[word] + found)[:NEIGHBOURS]
    return {word: [other for _, other in found] for word, found in best.items()}
