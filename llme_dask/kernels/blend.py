"""Weighs several predictions of the same vectors against each other."""

import numpy as np
from scipy import linalg, optimize

_FEWEST_WORDS = 10


def word_grams(predictions: list[np.ndarray], true: np.ndarray) -> np.ndarray:
    """Each word's products among its predictions and, last, its true vector: (n_words, n + 1, n + 1)."""
    stacked = np.stack([*predictions, true], axis=1)
    return stacked @ stacked.mT


def blend_weights(gram: np.ndarray) -> np.ndarray:
    """The non-negative weights with the least squared error, from a sum of `word_grams`."""
    own = gram[:-1, :-1].astype(np.float64)
    cross = gram[:-1, -1].astype(np.float64)
    ridge = 1e-5 * (np.trace(own) or 1.0)
    root = linalg.cholesky(own + ridge * np.eye(len(own)))
    weights, _ = optimize.nnls(root, linalg.solve_triangular(root, cross, trans="T"))
    # If no prediction is of any use, all count alike: a zero vector would be worse still than a poor one.
    return weights if weights.any() else np.full(len(own), 1 / len(own))


def source_shares(grams: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Each source's share in each word, for `present` (n_words, n_sources). Rows sum to one, or are zero.

    `grams` are the `word_grams` of validation words, with a zero prediction where a source had none. Each set of
    sources is weighed on the words that all of them predicted, so two that make the same errors count as one.
    """
    predicted = np.einsum("wss->ws", grams)[:, :-1] > 0
    patterns, pattern_of_word = np.unique(present, axis=0, return_inverse=True)
    shares = np.zeros(patterns.shape, np.float32)
    for share, pattern in zip(shares, patterns, strict=True):
        if pattern.any():
            weights = _weights_of_sources(grams, predicted, pattern)
            share[pattern] = weights / weights.sum()
    return shares[pattern_of_word.reshape(-1)]


def _weights_of_sources(grams: np.ndarray, predicted: np.ndarray, is_chosen: np.ndarray) -> np.ndarray:
    """Weigh the chosen sources. `predicted`, (n_words, n_sources), says which had a prediction for each word."""
    predicted_by_all = predicted[:, is_chosen].all(axis=1)
    if predicted_by_all.sum() >= _FEWEST_WORDS:
        chosen_and_true = np.append(np.flatnonzero(is_chosen), -1)
        gram = grams[predicted_by_all].sum(axis=0)
        return blend_weights(gram[np.ix_(chosen_and_true, chosen_and_true)])
    # With so few words in common, their errors are taken to be independent.
    mean_cosines = grams[:, :-1, -1].sum(axis=0) / predicted.sum(axis=0)
    cosines = mean_cosines[is_chosen].clip(1e-3, 0.999)
    return cosines / (1 - cosines**2)
