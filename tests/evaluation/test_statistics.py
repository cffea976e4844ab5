import numpy as np
import pytest
from scipy import stats

from llme_dask.evaluation.scores import cell_text, tabulate
from llme_dask.evaluation.similarity import spearman
from llme_dask.evaluation.statistics import beats, beats_on_average, interval, mean_interval
from llme_dask.evaluation.task import Outcome


def accuracy(right, items, start=0):
    return Outcome(right / items, 1.0, np.roll(np.arange(items) < right, start))


@pytest.mark.parametrize("right", [0, 1, 17, 40])
def test_accuracies_get_clopper_pearson_intervals(right):
    assert interval(accuracy(right, 40)) == pytest.approx(tuple(stats.binomtest(right, 40).proportion_ci()))


def test_correlations_get_fisher_intervals():
    x, y = np.random.default_rng(0).normal(size=(2, 30)).cumsum(axis=0)
    oracle = stats.pearsonr(stats.rankdata(x), stats.rankdata(y))
    outcome = Outcome(spearman(x, y), 1.0, x)
    assert interval(outcome) == pytest.approx(tuple(oracle.confidence_interval()))
    assert np.ptp(mean_interval([outcome] * 4)) == pytest.approx(np.ptp(interval(outcome)) / 2)
    assert interval(Outcome(1.0, 1.0, x)) == (1, 1)
    assert interval(Outcome(0.5, 1.0, x[:3])) == (-1, 1)


def test_accuracies_are_compared_item_by_item():
    assert beats(accuracy(56, 100), accuracy(50, 100))  # six won and none lost: p = 2 / 64
    assert not beats(accuracy(55, 100), accuracy(50, 100))
    assert not beats(accuracy(56, 100), accuracy(50, 100, start=50))
    assert not beats(accuracy(50, 100), accuracy(90, 100))


@pytest.mark.parametrize(("noise", "least", "most"), [(1.0, 0.005, 0.055), (0.4, 0.9, 1)])
def test_gains_in_correlation_are_marked_at_the_stated_rate(noise, least, most):
    rng, alone, together = np.random.default_rng(0), [], []
    for _ in range(300):
        ratings = rng.normal(size=100)
        guesses = [ratings + scale * rng.normal(size=100) for scale in (noise, 1.0)]
        together.append([Outcome(spearman(guess, ratings), 1.0, guess) for guess in guesses])
        alone.append(beats(*together[-1]))
    assert least <= np.mean(alone) <= most
    averaged = [beats_on_average(*zip(*together[n : n + 2], strict=True)) for n in range(299)]
    assert least <= np.mean(averaged) <= most


def test_results_are_tested_against_the_best_source():
    right = {"weak": 20, "strong": 60, "middling": 50, "merged": 80, "better": 99}
    outcomes = {name: {"GL": accuracy(count, 100), "SE": None} for name, count in right.items()}
    table = tabulate(outcomes, ["weak", "strong"], mean=False)
    assert [name for name, row in table.items() if row["GL"]["significant"]] == ["merged", "better"]
    assert table["weak"]["SE"]["score"] is None
    table = tabulate(outcomes, list(outcomes), mean=False)
    assert [name for name, row in table.items() if row["GL"]["significant"]] == ["better"]


def test_partial_coverage_is_never_shown_as_complete():
    assert cell_text({"score": 50, "low": 40, "high": 60, "coverage": 0.999}) == ("50.0", "40.0..60.0", "99%")
