"""Ties a text model to the last version's, so that text vectors which were stored with that one keep working."""

from itertools import islice

import numpy as np

from llme_dask.kernels.rows import unit_rows
from llme_dask.kernels.text_tie import bounded_steps, mean_cosine, scaled_rotation
from llme_dask.result.frequency import zipf_probabilities
from llme_dask.result.text import TextEncoder, TextModel

TIED_TOKENS = 30_000
_LONGEST_MOVE = 0.15  # of a token's length, in one version
_TEXTS = 500
_TEXT_TOKENS = 12
_OWN_TOKEN_BOOST = 10  # a source's texts use the words that it brings far more often than their ranks say


def tied_model(new: TextEncoder, old: TextEncoder, *, hold_back: bool = True) -> tuple[TextModel, float]:
    """Rotate onto the old model, and let no common token move far. Also gives the share of its way that one went.

    A rotation alone is not enough. A common word that is new, or whose weight has changed, moves every text that has
    it, and stored vectors know nothing of that.
    """
    tokens, shares, known = _common_tokens(new, old)
    after = new.own_vectors(tokens)
    listed = np.array(tokens, object)
    before = np.empty_like(after)
    before[known] = old.own_vectors(listed[known].tolist())
    before[~known] = old.chunk_vectors(listed[~known].tolist())
    rotation = scaled_rotation(after, before, shares * known)
    model = new.model.turned(rotation)
    after = after @ rotation
    # A new word takes its true weight at once, and turns only slowly from the direction that was guessed for it.
    before[~known] = unit_rows(before[~known]) * np.linalg.norm(after[~known], axis=1, keepdims=True)
    steps = bounded_steps(after, before, _LONGEST_MOVE) if hold_back else np.ones(len(tokens))
    held = steps < 1
    corrections = (1 - steps[held, None]) * (before[held] - after[held])
    return model.corrected(new.vocabulary.rows_of(listed[held].tolist()), corrections), float(1 - shares @ (1 - steps))


def drift(new: TextEncoder, old: TextEncoder) -> float:
    """The mean cosine between a text's two vectors, over random texts of each model's common tokens."""
    texts = []
    rng = np.random.default_rng(0)
    for tokens, shares, known in (_common_tokens(new, old), _common_tokens(old, new)):
        shares = shares * np.where(known, 1, _OWN_TOKEN_BOOST)
        drawn = rng.choice(len(tokens), (_TEXTS, _TEXT_TOKENS), p=shares / shares.sum())
        texts += [" ".join(tokens[place] for place in text) for text in drawn]
    return mean_cosine(new.encode(texts), old.encode(texts))


def _common_tokens(encoder: TextEncoder, other: TextEncoder) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The commonest tokens, each one's share of running text, and whether `other` knows it."""
    tokens = list(islice(encoder.tokens(), TIED_TOKENS))
    shares = zipf_probabilities(np.arange(len(tokens)))
    return tokens, shares / shares.sum(), np.array([token in other.vocabulary.row_of for token in tokens], bool)
