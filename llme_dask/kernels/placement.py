"""Chooses the sources whose own words are placed: mapped into the merged space after the shared words are solved."""

from collections.abc import Sequence

import numpy as np

PLACEMENT_RIDGE = 0.1
_FEWEST_SHARED = 50
# The largest source is not placed if it shares less than both of these: a map from so few words would blur it.
_LEAST_SHARE = 0.1
_LEAST_WORDS_PER_DIM = 20


def enough_shared_to_place(shared_words: int, words: int, dim: int) -> bool:
    """Whether a map that is fitted to a source's shared words keeps the fine structure of its other words."""
    return shared_words >= min(_LEAST_SHARE * words, _LEAST_WORDS_PER_DIM * dim)


def choose_placed(
    present: np.ndarray, sole: np.ndarray, dims: Sequence[int], trust: Sequence[float]
) -> tuple[int | None, list[int]]:
    """The base source, which keeps its own shape, if there is one; and the sources whose own words are placed.

    `present` is (n_words, n_sources) bool, and `sole` each word's sole source or -1.
    """
    words = present.sum(axis=0)
    shared_words = present[sole < 0].sum(axis=0)
    own_words = np.bincount(sole[sole >= 0], minlength=len(dims))

    largest = int(np.argmax(words * np.array(trust)))
    base = None
    if own_words[largest] > 0 and not enough_shared_to_place(shared_words[largest], words[largest], dims[largest]):
        base = largest

    placed = []
    for source, dim in enumerate(dims):
        can_be_mapped = shared_words[source] >= max(_FEWEST_SHARED, dim // 4)
        if source != base and own_words[source] > 0 and can_be_mapped:
            placed.append(source)
    return base, placed
