"""How common each word is, judged from a table alone."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from llme_dask.kernels.rows import row_ranges, unit_rows

BLOCK_ROWS = 8192


def zipf_probabilities(ranks: np.ndarray) -> np.ndarray:
    """The share of running text that words of these ranks, from 0, make up by the Zipf-Mandelbrot law."""
    return 1 / (12.5 * (ranks + 3.7))


def is_ranked(words: Sequence[str]) -> bool:
    """Whether common words come first."""
    # That module needs SciPy, which a reader need not have.
    from llme_dask.kernels.vocabulary import in_frequency_order, length_counts

    # A table in alphabetical order, with or without case, is not ranked however its lengths rise.
    sorted_pairs = max(_sorted_pairs(words), _sorted_pairs([word.lower() for word in words]))
    lengths = np.array(list(map(len, words)))
    return in_frequency_order(lengths, length_counts(lengths), sorted_pairs / max(len(words) - 1, 1))


def _sorted_pairs(words: Sequence[str]) -> int:
    """How many words are in alphabetical order with the next."""
    return list(map(operator.le, words, words[1:])).count(True)


def estimate_ranks(
    words: Sequence[str], take: Callable[[np.ndarray], np.ndarray], source_counts: np.ndarray | None = None
) -> np.ndarray:
    """Each word's place by frequency, from 0, when the order of the rows does not give it. `take` gives vectors."""
    blocks = [np.arange(span.start, span.stop) for span in row_ranges(len(words), BLOCK_ROWS)]
    mean = sum(unit_rows(take(rows)).sum(axis=0) for rows in blocks) / len(words)
    spellings = Counter(map(str.lower, words))
    return ranks_from(
        lengths=np.array([len(word) for word in words]),
        products=np.concatenate([unit_rows(take(rows)) @ mean for rows in blocks]),
        spelling_counts=np.array([spellings[word.lower()] for word in words]),
        source_counts=source_counts,
    )


def ranks_from(
    lengths: np.ndarray, products: np.ndarray, spelling_counts: np.ndarray, source_counts: np.ndarray | None
) -> np.ndarray:
    """Each word's estimated place by frequency, from 0. `products` are those of the unit vectors with their mean.

    A common word is short, is in many sources and is spelt in several cases. Its vector points away from the mean
    of the table, since rare words make up most of that.
    """
    rarity = _standardised(np.log(np.maximum(lengths, 1), dtype=np.float64))
    rarity += 1.5 * _standardised(products)
    rarity -= 0.5 * _standardised(np.log(spelling_counts, dtype=np.float64))
    if source_counts is not None:
        rarity -= _standardised(source_counts)
    ranks = np.empty(len(rarity), np.int64)
    ranks[np.argsort(rarity, kind="stable")] = np.arange(len(rarity))
    return ranks


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / max(values.std(), 1e-6)
