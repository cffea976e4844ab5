"""Moves words along their links, and spreads those moves to the words around them. See docs/knowledge.md."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from llme_dask.kernels.rows import row_ranges, unit_rows

ATTRACTION = 0.6  # the step toward the words of positive links, such as synonyms
REPULSION = 0.2  # the step away from the words of negative links, such as antonyms
HALF_WEIGHT = 0.5  # links of this weight together move a word half as far as very many would
OWN_SHARE = 0.25  # how much of a linked word's move comes from its own links, and not from its neighbours'
LINKED_NEIGHBOURS = 20  # every word takes on the moves of this many linked words near it
NEIGHBOUR_RIDGE = 0.1  # of the regression that weighs those neighbours
LINKS_AT_ONCE = 16384
_LEAST_COSINE = 0.01


class Links(NamedTuple):
    """Directed links, as parallel arrays."""

    words: np.ndarray
    others: np.ndarray
    weights: np.ndarray


def distinct(links: Links) -> Links:
    """Keep each pair once, in the order of `others`, with its weight of largest size. Of ±w, the negative is kept."""
    order = np.lexsort((links.weights, -np.abs(links.weights), links.words, links.others))
    words, others, weights = (column[order] for column in links)
    is_first = np.ones(len(order), bool)
    is_first[1:] = (words[1:] != words[:-1]) | (others[1:] != others[:-1])
    return Links(words[is_first], others[is_first], weights[is_first])


def link_moves(vectors: np.ndarray, links: Links, vectors_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Each word's move toward the words that attract it and away from those that repel it, (n_words, dim).

    `links.words` are rows of the unit `vectors`, and `vectors_of` gives those of `links.others`. The means are
    weighted by cosine, which picks the links of a word's main sense.
    """
    count = len(vectors)
    # Each word has two slots: `word` for its positive links, and `count + word` for its negative ones.
    slots = np.where(links.weights < 0, links.words + np.int64(count), links.words)
    sums = np.zeros((2 * count, vectors.shape[1]), np.float32)
    totals = np.zeros(2 * count)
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
    moves = ATTRACTION * sums[:count] - REPULSION * sums[count:]
    # The part along the word itself would not turn it, but would turn the neighbours that take the move on.
    return moves - np.einsum("wd,wd->w", moves, vectors)[:, None] * vectors


def blended_moves(own: np.ndarray, from_neighbours: np.ndarray) -> np.ndarray:
    """The moves of linked words, from their `own` and those that they take `from_neighbours`; all (n_words, dim).

    What runs against a word's own move is dropped, or two close words would hand each other their opposite moves.
    """
    direction = unit_rows(own)
    along = np.einsum("wd,wd->w", from_neighbours, direction)
    against = np.minimum(along, 0)[:, None] * direction
    return OWN_SHARE * own + (1 - OWN_SHARE) * (from_neighbours - against)
