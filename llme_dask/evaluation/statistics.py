"""95% intervals, and paired tests of whether one row beats another."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from llme_dask.evaluation.similarity import spearman
from llme_dask.evaluation.task import Outcome

TAIL = 0.025


def interval(outcome: Outcome) -> tuple[float, float]:
    """Clopper-Pearson for an accuracy, Fisher for a correlation."""
    items = len(outcome.answers)
    if outcome.answers.dtype == bool:
        # SE averages over relations, so its count of right answers is an equivalent one and need not be whole.
        right = outcome.score * items
        low = stats.beta.ppf(TAIL, right, items - right + 1) if right > 0 else 0.0
        high = stats.beta.isf(TAIL, right + 1, items - right) if right < items else 1.0
        return float(low), float(high)
    if items <= 3:
        return -1.0, 1.0
    with np.errstate(divide="ignore"):
        centre = np.arctanh(outcome.score)
        margin = stats.norm.isf(TAIL) / np.sqrt(items - 3)
    return float(np.tanh(centre - margin)), float(np.tanh(centre + margin))


def mean_interval(outcomes: Sequence[Outcome]) -> tuple[float, float]:
    """The interval of the mean score of independent tasks: the distances to their bounds add in quadrature."""
    scores = np.array([outcome.score for outcome in outcomes])
    bounds = np.array([interval(outcome) for outcome in outcomes])
    below, above = np.linalg.norm(bounds - scores[:, None], axis=0) / len(scores)
    return float(scores.mean() - below), float(scores.mean() + above)


def beats(outcome: Outcome, rival: Outcome) -> bool:
    """Whether a gain is significant at 5%, two-sided: McNemar's exact test, or Williams's for correlations."""
    if outcome.score <= rival.score:
        return False
    if outcome.answers.dtype == bool:
        won = int((outcome.answers & ~rival.answers).sum())
        lost = int((rival.answers & ~outcome.answers).sum())
        return bool(stats.binom.cdf(lost, won + lost, 0.5) < TAIL)
    freedom = max(len(outcome.answers) - 3, 1)
    return bool(outcome.score - rival.score > stats.t.isf(TAIL, freedom) * _williams_error(outcome, rival))


def beats_on_average(outcomes: Sequence[Outcome], rivals: Sequence[Outcome]) -> bool:
    """The same for the mean of several correlations."""
    pairs = list(zip(outcomes, rivals, strict=True))
    gain = sum(outcome.score - rival.score for outcome, rival in pairs)
    return bool(gain > stats.norm.isf(TAIL) * np.linalg.norm([_williams_error(*pair) for pair in pairs]))


def _williams_error(outcome: Outcome, rival: Outcome) -> float:
    """The standard error of the difference between two correlations with the same ratings (Williams 1959)."""
    n = len(outcome.answers)
    first = outcome.score
    second = rival.score
    between = spearman(outcome.answers, rival.answers)
    if n <= 3:
        return np.inf
    determinant = max(1 - first**2 - second**2 - between**2 + 2 * first * second * between, 0)
    numerator = 2 * determinant * (n - 1) / (n - 3) + ((first + second) / 2) ** 2 * (1 - between) ** 3
    return float(np.sqrt(numerator / ((n - 1) * max(1 + between, 1e-12))))
