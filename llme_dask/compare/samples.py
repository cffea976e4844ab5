"""Picks words that show what a merge changed, and finds their nearest neighbours in an embedding."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from llme_dask.evaluation.embeddings import Embedding
from llme_dask.evaluation.word_vectors import select_words
from llme_dask.kernels.rows import unit_rows
from llme_dask.kernels.search import exact_neighbours

SAMPLES = 8
NEIGHBOURS = 6
_CANDIDATES_PER_SOURCE = 40
Neighbours = dict[str, list[str]]  # by word


def candidate_words(merge: Embedding, sources: Iterable[Embedding]) -> list[str]:
    """Draw words of each source, from common to rare, as the merge orders them. Plain words go before codes."""
    words = merge.leading_words()
    plain = [word for word in words if word.isalpha() and word == word.lower() and len(word) > 3]
    words = plain if len(plain) >= SAMPLES else words
    pools = ([word for word in words if word in own] for own in (set(source.leading_words()) for source in sources))
    drawn = {word for pool in list(filter(None, pools)) or [words] for word in _log_spaced(pool)}
    return [word for word in words if word in drawn]


def _log_spaced(words: list[str]) -> list[str]:
    """Skip the very commonest words, which say little, and the rarer half, which holds the junk."""
    places = np.geomspace(min(len(words) // 20, 300) + 1, len(words) // 2 + 1, _CANDIDATES_PER_SOURCE)
    return [words[place - 1] for place in places.astype(int)]


def telling_words(merged: Neighbours, sources: Mapping[str, Neighbours]) -> dict[str, str]:
    """Pick, with the reason, the words whose neighbours moved most from each source's, and words that it lacks.

    `merged` lists its words from common to rare, and a tie goes to the commoner.
    """

    def kept(word: str, found: Neighbours) -> int:
        return len({other.lower() for other in merged[word]} & {other.lower() for other in found[word]})

    moved, lacked = [], []
    for name, found in sources.items():
        ranking = sorted((kept(word, found), place, word) for place, word in enumerate(merged) if word in found)
        moved.append([(word, f"moved from {name}") for count, _, word in ranking if count < len(merged[word])])
        lacked.append([(word, f"not in {name}") for word in merged if word not in found][:1])
    picked: dict[str, str] = {}
    for queue in (moved + lacked) * SAMPLES + [[(word, "") for word in merged]] * SAMPLES:
        if len(picked) < SAMPLES and (fresh := next((pick for pick in queue if pick[0] not in picked), None)):
            picked[fresh[0]] = fresh[1]
    return picked


def nearest_words(row: Embedding, words: Sequence[str]) -> Neighbours:
    """Find each word's nearest others exactly, a batch at a time. Words that the embedding lacks are left out."""
    lookup = select_words(row.batches(), set(words), fold=False)
    queries, own = lookup.vectors[:-1], np.full(len(lookup.index), -1, np.int32)
    best: dict[str, list[tuple[float, str]]] = {word: [] for word in lookup.index}
    for others, batch in row.batches() if best else ():
        vectors = unit_rows(batch)
        nearest = exact_neighbours(queries, own, vectors, min(NEIGHBOURS + 1, len(others)))
        for word, query, places in zip(best, queries, nearest, strict=True):
            found = [(-float(query @ vectors[place]), others[place]) for place in places if others[place] != word]
            best[word] = sorted(best[word] + found)[:NEIGHBOURS]
    return {word: [other for _, other in best[word]] for word in words if word in best}
