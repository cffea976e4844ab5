"""Orders a union of vocabularies, and counts how they overlap."""

import numpy as np
from scipy import sparse


def in_frequency_order(lengths: np.ndarray, ascending_share: float) -> bool:
    """Judge from word lengths alone: common words are short, so in frequency order the first ones are.

    `ascending_share` is the share of adjacent words in alphabetical order; a sorted list is ruled out by it.
    """
    if len(lengths) < 50 or ascending_share > 0.9:
        return False
    lengths = np.minimum(lengths, 20)
    head = min(200, len(lengths) // 5)
    shorter_by = lengths.mean() - lengths[:head].mean()
    return bool(shorter_by > lengths.std() * max(0.5, 3 / head**0.5))


def common_first(lookup: np.ndarray, lower_case: np.ndarray, ranked: np.ndarray) -> np.ndarray:
    """Order words by mean log rank in the sources that are in frequency order, then by how many sources have them.

    Parameters
    ----------
    lookup : (n_words, n_sources)
        Each word's row in each source, or -1.
    lower_case : (n_words,)
        The row of each word's lower-case spelling, or -1.
    ranked : (n_sources,) bool
    """
    present = lookup >= 0
    rank_of = lookup[:, ranked]
    worst = rank_of.max(axis=1, initial=-1)
    total = np.zeros(len(lookup))
    for ranks in rank_of.T:
        # A source that lacks a word votes it rare, unless it only spells it otherwise: `paris` for `Paris`.
        has_lower_case = (lower_case >= 0) & (ranks[lower_case] >= 0)
        fallback = np.where(has_lower_case, ranks[lower_case], ranks.max() + 1)
        total += np.log1p(np.where(ranks >= 0, ranks, np.maximum(fallback, worst)))
    score = np.where(worst >= 0, total, np.inf)
    return np.lexsort((-present.sum(axis=1), score))


def shared_counts(present: np.ndarray) -> np.ndarray:
    """How many words each two sources share, (n_sources, n_sources)."""
    return np.array([present[column].sum(axis=0) for column in present.T])


def linked_groups(linked: np.ndarray) -> np.ndarray:
    """Label the sources so that those joined by a chain of `linked` pairs have one label."""
    return sparse.csgraph.connected_components(linked)[1]
