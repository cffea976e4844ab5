"""Picks words that show what a merge changed, and finds their nearest neighbours in an embedding."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np

from llme_dask.evaluation.embeddings import Embedding
from llme_dask.evaluation.word_vectors import select_words
from llme_dask.kernels.rows import unit_rows
from llme_dask.kernels.search import exact_neighbours

SAMPLES = 8
NEIGHBOURS = 6
_CANDIDATES_PER_SOURCE = 60
Neighbours = dict[str, list[str]]  # by word


def candidate_words(merge: Embedding, sources: Iterable[Embedding]) -> list[str]:
    """Draw words of each source, from common to rare, as the merge orders them. Plain words go before codes."""
    words = merge.leading_words()
    plain = [word for word in words if word.isalpha() and word == word.lower() and len(word) > 4]
    words = plain if len(plain) >= SAMPLES else words
    vocabularies = [set(source.leading_words()) for source in sources]
    drawn = set() if vocabularies else set(_log_spaced(words))
    for vocabulary in vocabularies:
        pool = [word for word in words if word in vocabulary]
        drawn.update(_log_spaced(pool))
        others = [other for other in vocabularies if other is not vocabulary]
        only_here = (word for word in pool if not any(word in other for other in others))
        drawn.update(islice(only_here, 1))
    return [word for word in words if word in drawn]


def _log_spaced(words: list[str]) -> list[str]:
    """Skip the very commonest words, which say little, and the rarer half, which holds the junk."""
    places = np.geomspace(min(len(words) // 20, 300) + 1, len(words) // 2 + 1, _CANDIDATES_PER_SOURCE)
    return [words[place - 1] for place in places.astype(int) if words]


def telling_words(merged: Neighbours, sources: Mapping[str, Neighbours]) -> dict[str, str]:
    """Pick, each with a caption, the words whose neighbours are least like any one source's, and sources' own words.

    `merged` lists its words from common to rare, and of two equally telling words the commoner is picked.
    """
    sources_of = {word: [name for name, found in sources.items() if word in found] for word in merged}

    def most_kept(word: str) -> int:
        near = {other.lower() for other in merged[word]}
        return max(
            (len(near & {other.lower() for other in sources[name][word]}) for name in sources_of[word]), default=0
        )

    firsts = (next((word for word in merged if sources_of[word] == [name]), None) for name in sources)
    own = {word: f"only in {sources_of[word][0]}" for word in islice(filter(None, firsts), SAMPLES // 3)}
    others = [word for word in merged if word not in own]
    others.sort(key=lambda word: (len(sources_of[word]) < 2, most_kept(word)))  # shared words first
    return dict.fromkeys(others[: SAMPLES - len(own)], "") | own


def nearest_words(row: Embedding, words: Sequence[str]) -> Neighbours:
    """Find each word's nearest others exactly, a batch at a time. Words that the embedding lacks are left out."""
    lookup = select_words(row.batches(), set(words), fold=False)
    queries = lookup.vectors[:-1]
    own = np.full(len(lookup.index), -1, np.int32)
    best: dict[str, list[tuple[float, str]]] = {word: [] for word in lookup.index}
    if not best:
        return {}
    for others, batch in row.batches():
        vectors = unit_rows(batch)
        nearest = exact_neighbours(queries, own, vectors, min(NEIGHBOURS + 1, len(others)))
        for word, query, places in zip(best, queries, nearest, strict=True):
            found = [(-float(query @ vectors[place]), others[place]) for place in places if others[place] != word]
            best[word] = sorted(best[word] + found)[:NEIGHBOURS]
    return {word: [other for _, other in best[word]] for word in words if word in best}
