import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor

from llme_dask.extension.combining import Sample, combine
from llme_dask.extension.fitting import _STRENGTHS, Pairs, fit_network, fit_source, split_words
from llme_dask.extension.settings import MapperSettings
from llme_dask.kernels import memory_search, recall
from llme_dask.kernels.blend import blend_weights, source_shares, word_grams
from llme_dask.kernels.network import network_outputs
from llme_dask.kernels.rows import centred_rows, unit_rows
from tests.extension.conftest import KNOWN, cosine, curved_views

quick = settings(derandomize=True, deadline=None, max_examples=25)


def pairs_of(source, target):
    return Pairs(np.arange(len(target)), unit_rows(source), target)


def mapper_of(pairs, network=None, **options):
    chosen = MapperSettings(**options)
    fit = fit_source(pairs, chosen, network)
    return combine({"source": fit}, Sample(pairs.ids, pairs.target), spread=chosen.spread)


@pytest.fixture(scope="module")
def pairs(views):
    return pairs_of(views[1][:KNOWN], views[0][:KNOWN])


@pytest.fixture(scope="module")
def network(pairs):
    return fit_network(pairs, MapperSettings(hidden_units=64))[0]


def test_ridge_is_scikit_learns_at_the_strength_that_validates_best(pairs, views):
    train, validation, _ = pairs.parts

    def oracle(words, strength):
        inputs = pairs.inputs[words]
        return Ridge(strength * len(inputs) * inputs.var(axis=0).mean()).fit(inputs, pairs.directions[words])

    best = max(
        _STRENGTHS, key=lambda s: cosine(oracle(train, s).predict(pairs.inputs[validation]), pairs.target[validation])
    )
    expected = oracle(slice(None), best).predict(centred_rows(unit_rows(views[1][KNOWN:]), pairs.mean))
    predicted = mapper_of(pairs, mapper="ridge", spread=False).predict(views[1][KNOWN:])
    np.testing.assert_allclose(unit_rows(predicted), unit_rows(expected), atol=1e-4)


def test_local_adds_the_ridge_maps_errors_on_the_nearest_shared_words(pairs, views):
    local = fit_source(pairs, MapperSettings(mapper="local", neighbours=7), None).map
    unit = unit_rows(views[1][KNOWN : KNOWN + 20])
    for word, image in zip(centred_rows(unit, pairs.mean), local.apply(unit)[0], strict=True):
        near = np.argsort(-pairs.inputs @ word)[:7]
        weights = Ridge(1.0, fit_intercept=False).fit(pairs.inputs[near].T, word).coef_
        plain = np.vstack([word, pairs.inputs[near]]) @ local.linear[:-1] + local.linear[-1]
        np.testing.assert_allclose(image, plain[0] + weights @ (pairs.directions[near] - plain[1:]), atol=1e-4)


def test_the_search_in_cells_predicts_as_the_exact_one_does(monkeypatch):
    target, source, _ = curved_views(3000)
    pairs = pairs_of(source[:2800], target[:2800])
    exact = mapper_of(pairs, mapper="local", spread=False)
    for module in (recall, memory_search):
        monkeypatch.setattr(module, "EXACT_UP_TO", 0)
    rough = mapper_of(pairs, mapper="local", spread=False)
    assert rough.maps[0].anchors.search.reach > exact.maps[0].anchors.search.reach == 0
    assert cosine(rough.predict(source[2800:]), exact.predict(source[2800:])) > 0.98


def test_the_network_is_one_layer_of_logistic_units(pairs, network):
    expected = expit(pairs.inputs @ network.hidden + network.hidden_bias) @ network.output + network.output_bias
    np.testing.assert_allclose(network_outputs(pairs.inputs, network), expected, atol=1e-5)
    assert network.hidden.shape == (12, 64)
    assert {array.dtype for array in network} == {np.dtype(np.float32)}


def test_training_stops_early_and_reports_each_epoch(pairs):
    seen = []
    _, epochs = fit_network(pairs, MapperSettings(hidden_units=8, max_epochs=500), seen.append)
    assert seen == list(range(1, epochs + 1))
    assert epochs < 100


def test_ctrl_c_stops_training(pairs, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(MLPRegressor, "_backprop", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit_network(pairs, MapperSettings(hidden_units=8))


def test_curved_mappers_beat_ridge_and_auto_matches_the_best(pairs, network, views):
    scores = {
        kind: cosine(mapper_of(pairs, network, mapper=kind, spread=False).predict(views[1][KNOWN:]), views[0][KNOWN:])
        for kind in ("ridge", "local", "network", "auto")
    }
    assert min(scores["local"], scores["network"]) > scores["ridge"] + 0.01
    assert scores["auto"] > max(scores["local"], scores["network"]) - 0.002


def test_new_words_take_their_fair_share_of_neighbour_lists_and_real_lengths():
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((3000, 30)) * np.geomspace(1, 0.15, 30)
    source = (latent + 0.35 * rng.standard_normal(latent.shape)).astype(np.float32)
    target = np.hstack([latent, 0.2 * rng.standard_normal((3000, 30))]).astype(np.float32)
    target = unit_rows(target) * np.exp(1 + unit_rows(latent)[:, :1])
    old, pairs = unit_rows(target[:2500]), pairs_of(source[:2500], target[:2500])

    def entries(new):
        return (np.argsort(-old[:800] @ np.vstack([old, unit_rows(new)]).T, axis=1)[:, 1:11] >= len(old)).sum()

    crowded, spread = (mapper_of(pairs, mapper="ridge", spread=each).predict(source[2500:]) for each in (False, True))
    assert entries(crowded) / entries(target[2500:]) > 1.3
    assert entries(spread) / entries(target[2500:]) == pytest.approx(1, abs=0.2)
    ours, true = np.linalg.norm(spread, axis=1), np.linalg.norm(target[2500:], axis=1)
    assert (ours.mean(), ours.std()) == pytest.approx((true.mean(), true.std()), rel=0.15)
    assert np.corrcoef(ours, true)[0, 1] > 0.7


def test_quality_is_not_flattered_by_words_that_were_learnt():
    rng = np.random.default_rng(0)
    source, target = rng.standard_normal((2, 600, 100)).astype(np.float32)
    mapper = mapper_of(pairs_of(source, target), mapper="local")
    assert cosine(mapper.predict(source), target) > 0.5
    assert abs(mapper.quality["sources"]["source"]["cosine"]) < 0.06


@quick
@given(st.integers(100, 3000), st.integers(100, 3000))
def test_held_out_words_are_the_two_ends_of_the_draw(count, most):
    draws = np.random.default_rng(count).permutation(count)
    order = split_words(draws, most)
    _, validation, test = Pairs(order, None, None).parts
    held = min(count, most) // 10
    assert len(set(order)) == len(order) == min(count, most)
    assert set(draws[order[validation]]) == set(range(held))
    assert set(draws[order[test]]) == set(range(count - held, count))


@quick
@given(st.integers(0, 1000), st.integers(1, 5))
def test_blend_weights_are_non_negative_least_squares(seed, count):
    rng = np.random.default_rng(seed)
    predictions = rng.standard_normal((count, 30, 4))
    true = np.tensordot(np.append(2, rng.standard_normal(count - 1)), predictions, 1) + rng.standard_normal((30, 4))
    expected = nnls(predictions.reshape(count, -1).T, true.ravel())[0]
    np.testing.assert_allclose(blend_weights(word_grams(list(predictions), true).sum(axis=0)), expected, atol=1e-3)


def test_a_repeated_source_gains_no_say_and_a_useless_one_has_none():
    rng = np.random.default_rng(0)
    true, first, second, useless = rng.standard_normal((4, 2000, 10))
    predictions = [unit_rows(each) for each in (true + first, true + first, true + second, useless)]
    present = np.array([[1, 1, 1, 1], [0, 0, 0, 1], [0, 0, 0, 0]], bool)
    shares = source_shares(word_grams(predictions, unit_rows(true)), present)
    np.testing.assert_allclose(shares, [[0.25, 0.25, 0.5, 0], [0, 0, 0, 1], [0, 0, 0, 0]], atol=0.02)


def test_sources_with_no_validation_word_in_common_are_weighed_by_their_own_scores():
    rng = np.random.default_rng(0)
    true, noise = rng.standard_normal((2, 200, 10))
    good, poor = unit_rows(true + 0.3 * noise), unit_rows(true + 3 * noise)
    good[:100] = poor[100:] = 0
    (shares,) = source_shares(word_grams([good, poor], unit_rows(true)), np.ones((1, 2), bool))
    assert 0.9 < shares[0] < 1
    assert shares.sum() == pytest.approx(1)
