"""Sample words, and their nearest neighbours in a row."""

from collections.abc import Sequence

import numpy as np

from llme_dask.evaluation.lookup import gather, unit
from llme_dask.evaluation.rows import Row

SAMPLES = 8
NEIGHBOURS = 6


def sample_words(merge: Row) -> list[str]:
    """From common to rare, as a result lists them. Plain words say more than numbers and codes, if there are any."""
    words = merge.leading_words(merge.manifest["words"])
    plain = [word for word in words if word.isalpha() and word == word.lower() and len(word) > 3]
    pool = plain if len(plain) >= SAMPLES else words
    places = np.geomspace(max(1, len(pool) // 400), max(1, 0.9 * len(pool)), SAMPLES).astype(int) - 1
    return list(dict.fromkeys(pool[place] for place in places))


def nearest_words(row: Row, words: Sequence[str]) -> dict[str, list[str]]:
    """Search exactly, a batch at a time. Words that the row lacks are left out."""
    lookup = gather(row.batches(), set(words), fold=False)
    best: dict[str, list[tuple[float, str]]] = {word: [] for word in lookup.index}
    for others, vectors in row.batches() if best else ():
        for word, cosines in zip(best, lookup.vectors[:-1] @ unit(vectors).T, strict=True):
            top = np.argpartition(-cosines, min(NEIGHBOURS, len(others) - 1))[: NEIGHBOURS + 1]
            found = [(-float(cosines[place]), others[place]) for place in top if others[place] != word]
            best[word] = sorted(best[word] + found)[:NEIGHBOURS]
    return {word: [other for _, other in found] for word, found in best.items()}
