"""Judges pairs of a text and its translation by their vectors, which are in one space."""

import numpy as np

from llme_dask.kernels.rows import unit_rows

_ROUNDING = 1e-5
# Pairs are grouped by the share of other translations that are nearer to the text than its own is.
_GROUP_EDGES = np.array([0, 0.01, 0.05, 0.2, 0.5, 1])


def share_nearer(texts: np.ndarray, translations: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(n,): the share of the (m, dim) `others` that are nearer to each of (n, dim) `texts` than its own translation."""
    texts = unit_rows(texts)
    own = np.vecdot(texts, unit_rows(translations))
    return np.mean(texts @ unit_rows(others).T > own[:, None] + _ROUNDING, axis=1)


def finds_translation(texts: np.ndarray, translations: np.ndarray) -> np.ndarray:
    """(n,): whether each text's own translation is the nearest of all. A zero vector finds nothing."""
    has_vectors = texts.any(axis=1) & translations.any(axis=1)
    return has_vectors & (share_nearer(texts, translations, translations) == 0)


def chance_of_translation(shares_nearer: np.ndarray) -> np.ndarray:
    """(n,): the probability that each pair is a true one, from its `share_nearer` among random translations.

    That share is spread evenly between 0 and 1 for misaligned pairs, and is hardly ever above a half for true ones.
    So the pairs above a half show how many misaligned pairs each group holds (a local false discovery rate).
    """
    groups = np.searchsorted(_GROUP_EDGES[1:-1], shares_nearer)
    sizes = np.bincount(groups, minlength=len(_GROUP_EDGES) - 1)
    widths = np.diff(_GROUP_EDGES)
    misaligned = sizes[-1] / widths[-1] * widths
    chances = np.clip(1 - misaligned / np.maximum(sizes, 1), 0, 1)
    return np.minimum.accumulate(chances)[groups].astype(np.float32)


def is_clear_gain(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether more answers turned right than turned wrong, by more than one standard error."""
    gained = np.count_nonzero(after & ~before)
    lost = np.count_nonzero(before & ~after)
    return bool(gained - lost > np.sqrt(gained + lost))
