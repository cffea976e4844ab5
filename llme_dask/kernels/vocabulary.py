"""Orders a union of vocabularies, and counts how they overlap."""

import numpy as np
from scipy import sparse

FIRST_WORDS = 200  # how many of a source's words show whether it starts with common ones
_LONGEST = 20


def length_counts(lengths: np.ndarray) -> np.ndarray:
    """How many words have each length. Very long words count as equally long."""
    return np.bincount(np.minimum(lengths, _LONGEST), minlength=_LONGEST + 1)


def in_frequency_order(first_lengths: np.ndarray, counts: np.ndarray, ascending_share: float) -> bool:
    """Judge from word lengths alone: common words are short, so in frequency order the first ones are.

    Parameters
    ----------
    first_lengths
        Of at least the `FIRST_WORDS`, if there are so many.
    counts
        The `length_counts` of all the words.
    ascending_share
        The share of adjacent words in alphabetical order, which rules out a sorted list.
    """
    n_words = int(counts.sum())
    if n_words < 50 or ascending_share > 0.9:
        return False
    lengths = np.arange(len(counts))
    mean = np.average(lengths, weights=counts)
    deviation = np.sqrt(np.average((lengths - mean) ** 2, weights=counts))
    head = min(FIRST_WORDS, n_words // 5)
    shorter_by = mean - np.minimum(first_lengths[:head], _LONGEST).mean()
    return bool(shorter_by > deviation * max(0.5, 3 / head**0.5))


def rarities(ranks: np.ndarray, lower_case: np.ndarray, source_sizes: np.ndarray) -> np.ndarray:
    """Each word's sum of log ranks in the sources that are in frequency order; infinite if none of them has it.

    Parameters
    ----------
    ranks : (n_words, n_sources)
        Each word's row in each of those sources, or -1.
    lower_case : (n_words,)
        Which of these words is each word's lower-case spelling, or -1.
    source_sizes : (n_sources,)
        How many words each of those sources has in all.
    """
    worst = ranks.max(axis=1, initial=-1)
    total = np.zeros(len(ranks))
    for own, size in zip(ranks.T, source_sizes.tolist(), strict=True):
        # A source that lacks a word votes it rare, unless it only spells it otherwise: `paris` for `Paris`.
        has_lower_case = (lower_case >= 0) & (own[lower_case] >= 0)
        fallback = np.where(has_lower_case, own[lower_case], size)
        total += np.log1p(np.where(own >= 0, own, np.maximum(fallback, worst)))
    return np.where(worst >= 0, total, np.inf)


def common_first(rarity: np.ndarray, source_counts: np.ndarray, first_seen: np.ndarray) -> np.ndarray:
    """Order words by their `rarities`, then by how many sources have them, and then as the sources list them."""
    return np.lexsort((first_seen, -source_counts, rarity))


def shared_counts(present: np.ndarray) -> np.ndarray:
    """How many words each two sources share, (n_sources, n_sources)."""
    return np.array([present[column].sum(axis=0) for column in present.T])


def linked_groups(linked: np.ndarray) -> np.ndarray:
    """Label the sources so that those joined by a chain of `linked` pairs have one label."""
    return sparse.csgraph.connected_components(linked)[1]
