"""Word similarity: the rank correlation of cosines with people's ratings."""

import numpy as np
from scipy.stats import spearmanr

from llme_dask.evaluation.task import Outcome, WordPairs
from llme_dask.evaluation.word_vectors import WordVectors, unit


class RatedPairs(WordPairs[float]):
    def describe(self) -> str:
        return f"How well cosines rank {len(self):,} rated word pairs (Spearman's correlation)."

    def evaluate(self, lookup: WordVectors) -> Outcome:
        """Correlate the pairs' cosines with their ratings. A pair with a missing word has the cosine 0."""
        rows = lookup.rows_of(self.pairs, 2)
        first, second = (unit(lookup.vectors[column].astype(np.float64)) for column in rows.T)
        # An eighth of SCWS pairs a word with itself; rounding noise must not rank those equal cosines.
        cosines = np.einsum("pd,pd->p", first, second).round(12)
        return Outcome(spearman(cosines, np.array(self.truths)), (rows >= 0).all(axis=1).mean(), cosines)


def spearman(first: np.ndarray, second: np.ndarray) -> float:
    """The rank correlation of two arrays; 0 if either has only one value."""
    return float(spearmanr(first, second).statistic) if np.ptp(first) and np.ptp(second) else 0.0
