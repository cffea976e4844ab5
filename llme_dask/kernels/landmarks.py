"""Chooses landmarks: the common words that all others are rebuilt from."""

import numpy as np


def fewest_landmarks(count: int) -> int:
    """How many landmarks each source gets at least, if it has so many words."""
    return max(2, count // 2)


def choose_landmarks(present: np.ndarray, ranked: np.ndarray, draws: np.ndarray, count: int) -> np.ndarray:
    """Mark the `count` commonest words, with shared words before others, and more for a source that has too few.

    Parameters
    ----------
    present : (n_words, n_sources) bool
        Which sources have each word. Words that a ranked source has come commonest first.
    ranked : (n_sources,) bool
        Which sources list common words first.
    draws : (n_words,)
        Random numbers. They order the words whose frequency no source tells, since their own order may be the alphabet.
    """
    n_words = len(present)
    n_sources = present.sum(axis=1)
    ranks = np.where(present[:, ranked].any(axis=1), np.arange(n_words), n_words)
    order = np.lexsort((draws, -n_sources, ranks, n_sources == 1))
    is_landmark = np.zeros(n_words, bool)
    is_landmark[order[:count]] = True
    for has_word in present.T:
        own_words = order[has_word[order]]
        is_landmark[own_words[: fewest_landmarks(count)]] = True
    return is_landmark
