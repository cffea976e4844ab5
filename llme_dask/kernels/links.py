"""Moves words along their links, and carries those moves to the words around them. See docs/knowledge.md."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from llme_dask.kernels.rows import row_ranges, unit_rows

PULL = 0.6
PUSH = 0.2
HALF_WEIGHT = 0.5  # links of this weight together move a word half as far as very many would
OWN_SHARE = 0.25
CARRIERS = 20
CARRY_RIDGE = 0.1
LINKS_AT_ONCE = 16384
_LEAST_COSINE = 0.01
_WORDS_AT_ONCE = 256


class Links(NamedTuple):
    """Directed links, as parallel arrays."""

    words: np.ndarray
    others: np.ndarray
    weights: np.ndarray


def distinct(links: Links) -> Links:
    """Keep each pair once, with its weight of largest size, in the order of `others`. A push wins a tie."""
    order = np.lexsort((links.weights, -np.abs(links.weights), links.words, links.others))
    words, others, weights = (column[order] for column in links)
    is_first = np.ones(len(order), bool)
    is_first[1:] = (words[1:] != words[:-1]) | (others[1:] != others[:-1])
    return Links(words[is_first], others[is_first], weights[is_first])


def link_moves(vectors: np.ndarray, links: Links, vectors_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Each word's move toward the words that pull it and away from those that push it, (n_words, dim).

    `links.words` are rows of the unit `vectors`, and `vectors_of` gives those of `links.others`. The means are
    weighted by cosine, which picks the links of a word's main sense.
    """
    count = len(vectors)
    sums = np.zeros((2 * count, vectors.shape[1]), np.float32)
    totals = np.zeros(2 * count)
    slots = links.words + count * (links.weights < 0)
    for span in row_ranges(len(slots), LINKS_AT_ONCE):
        others = vectors_of(links.others[span])
        cosines = np.einsum("ld,ld->l", vectors[links.words[span]], others)
        shares = np.abs(links.weights[span]) * np.maximum(cosines, _LEAST_COSINE)
        touched, places = np.unique(slots[span], return_inverse=True)
        sums[touched] += sparse.csr_array((shares, (places, np.arange(len(shares))))) @ others
        totals[touched] += np.bincount(places, shares)
    weights = np.bincount(slots, np.abs(links.weights), 2 * count)
    evidence = weights / (weights + HALF_WEIGHT)
    sums *= np.divide(evidence, totals, out=np.zeros(2 * count), where=totals > 0)[:, None]
    moves = PULL * sums[:count] - PUSH * sums[count:]
    # The part along the word itself would not turn it, but would turn the words that it is carried to.
    return moves - np.einsum("wd,wd->w", moves, vectors)[:, None] * vectors


def carried_moves(vectors: np.ndarray, nearest: np.ndarray, carriers: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Rebuild each of `vectors` from its `nearest` rows of `carriers`, and give it the same mix of their `moves`."""
    carried = np.empty_like(vectors)
    ridge = CARRY_RIDGE * np.eye(nearest.shape[1], dtype=np.float32)
    for span in row_ranges(len(vectors), _WORDS_AT_ONCE):
        near = carriers[nearest[span]]
        weights = np.linalg.solve(near @ near.mT + ridge, near @ vectors[span, :, None])
        carried[span] = (weights.mT @ moves[nearest[span]])[:, 0]
    return carried


def blended_moves(own: np.ndarray, carried: np.ndarray) -> np.ndarray:
    """The moves of linked words, from their `own` and those `carried` to them; each is (n_words, dim).

    What runs against a word's own move is dropped, or two close words would hand each other their opposite moves.
    """
    direction = unit_rows(own)
    against = np.minimum(np.einsum("wd,wd->w", carried, direction), 0)[:, None] * direction
    return OWN_SHARE * own + (1 - OWN_SHARE) * (carried - against)
