"""Rotates a text model onto the last version's, and measures how far texts' vectors still differ between the two."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from llme_dask.kernels.text_align import mean_cosine, scaled_rotation, share_found
from llme_dask.result.frequency import zipf_probabilities
from llme_dask.result.text import TextEncoder, TextModel

COMPARED_TOKENS = 30_000
SEARCHED_TEXTS = 2000
_TEXT_TOKENS = 12
_QUERY_OVERLAP = 6  # the tokens that a query shares with the text that it should find
# When a common token is in one version only, its rank there understates how often texts use it.
_BOOSTED_RANKS = 1000
_UNSHARED_BOOST = 4
_LEAST_SCORE = 0.25  # a small model finds few texts, and a share of so low a score would be noise


class Drift(NamedTuple):
    mean_cosine: float  # between a text's old and new vectors
    search_change: float  # of the score of a search among old vectors, when new queries replace old ones; relative


class _CommonTokens(NamedTuple):
    tokens: list[str]
    probabilities: np.ndarray  # in running text
    is_shared: np.ndarray  # whether the other model knows the token too


def rotated_model(new: TextEncoder, old: TextEncoder) -> TextModel:
    """The new model, rotated onto the old one by their shared tokens. No cosine between its texts changes."""
    common = _common_tokens(new, old)
    shared = [common.tokens[place] for place in np.flatnonzero(common.is_shared)]
    if not shared:
        return new.model
    weights = common.probabilities[common.is_shared]
    return new.model.turned(scaled_rotation(new.own_vectors(shared), old.own_vectors(shared), weights))


def measure_drift(new: TextEncoder, old: TextEncoder) -> Drift:
    """Store random texts with the old model, and search for them with each. It tries both models' common tokens."""
    rng = np.random.default_rng(0)
    cosines = []
    changes = []
    for common in (_common_tokens(new, old), _common_tokens(old, new)):
        texts, queries = _texts_and_queries(common, rng)
        index = old.encode(texts)
        old_queries = old.encode(queries)
        new_queries = new.encode(queries)
        cosines.append(mean_cosine(new_queries, old_queries))
        old_score = share_found(old_queries, index)
        new_score = share_found(new_queries, index)
        # A large gain counts too. It means that very common words have arrived, which harms searches of real texts.
        changes.append(abs(old_score - new_score) / max(old_score, _LEAST_SCORE))
    return Drift(float(np.mean(cosines)), round(max(changes), 3))


def _texts_and_queries(common: _CommonTokens, rng: np.random.Generator) -> tuple[list[str], list[str]]:
    """Random texts, and for each a query that begins with the text's last tokens."""
    weights = common.probabilities.copy()
    weights[np.flatnonzero(~common.is_shared[:_BOOSTED_RANKS])] *= _UNSHARED_BOOST
    shape = (SEARCHED_TEXTS, 2 * _TEXT_TOKENS - _QUERY_OVERLAP)
    drawn = rng.choice(np.array(common.tokens, object), shape, p=weights / weights.sum())
    texts = [" ".join(tokens) for tokens in drawn[:, :_TEXT_TOKENS]]
    queries = [" ".join(tokens) for tokens in drawn[:, -_TEXT_TOKENS:]]
    return texts, queries


def _common_tokens(encoder: TextEncoder, other: TextEncoder) -> _CommonTokens:
    tokens = list(islice(encoder.tokens(), COMPARED_TOKENS))
    probabilities = zipf_probabilities(np.arange(len(tokens)))
    is_shared = np.array([token in other.vocabulary.row_of for token in tokens], bool)
    return _CommonTokens(tokens, probabilities / probabilities.sum(), is_shared)
