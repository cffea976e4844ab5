"""Whole runs against the dense solutions. Cosines are compared, since a rotation changes nothing."""

from pathlib import Path

import numpy as np
import pytest

import llme_dask
from llme_dask.config.settings import Settings
from tests.merge.dense import Dense, unit
from tests.support import cosines, make_tables, write_sources

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")

TABLES, WEIGHTS, DIM, K = make_tables(400), (1, 2.5, 0.5), 8, 12


@pytest.fixture(scope="module")
def merge(tmp_path_factory, scheduler):
    folder = tmp_path_factory.mktemp("methods")
    sources = [{"path": path, "weight": w} for path, w in zip(write_sources(folder, TABLES), WEIGHTS, strict=True)]
    options = {"dim": DIM, "neighbours": K, "tolerance": 1e-3, "weight_solver": "exact", "scheduler": scheduler}
    return lambda **given: llme_dask.run(sources, folder / "out", **options | given)


def assert_same_space(result, words, expected, tolerance=2e-3):
    assert sorted(result.words) == words
    np.testing.assert_allclose(cosines(result, words), unit(expected) @ unit(expected).T, atol=tolerance)


def test_anchored(merge):
    dense, result = Dense(TABLES, WEIGHTS, centre=True), merge()
    assert_same_space(result, dense.words, dense.anchored(DIM, K))
    (measured,) = (stage["agreement"] for stage in result.manifest["stages"] if stage["stage"] == "agreement")
    np.testing.assert_allclose(measured[0][1:], [dense.agreement(0, 1), dense.agreement(0, 2)], atol=1e-4)


def test_gcca(merge):
    dense = Dense(TABLES, WEIGHTS, centre=True)
    assert_same_space(merge(method="gcca"), dense.words, dense.gcca(DIM))


@pytest.mark.parametrize(("centre", "rescale"), [(True, True), (False, True), (True, False), (False, False)])
def test_lle(merge, centre, rescale):
    dense, result = (
        Dense(TABLES, WEIGHTS, centre=centre),
        merge(method="lle", landmarks="all", centre=centre, rescale_rows=rescale),
    )
    assert_same_space(result, dense.words, dense.lle(DIM, K, rescale), 1e-2)


@pytest.mark.parametrize(("landmarks", "rescale"), [(150, True), (150, False), (1000, True)])
def test_lle_on_landmarks(merge, landmarks, rescale):
    dense, result = Dense(TABLES, WEIGHTS, centre=True), merge(method="lle", landmarks=landmarks, rescale_rows=rescale)
    (key,) = (stage["key"] for stage in result.manifest["stages"] if stage["stage"] == "layout")
    count = min(landmarks, len(result))
    rows = np.load(Path(result.folder.url).parents[1] / "work" / "layout" / key / "published.npy")[:count]
    is_landmark = np.isin(dense.words, np.array(result.words)[rows])
    # No source is in frequency order, so the words that the most sources have are taken for the commonest.
    n_sources = dense.has.sum(axis=0)
    assert n_sources[is_landmark].min() >= n_sources[~is_landmark].max(initial=0)
    assert_same_space(result, dense.words, dense.lle_on_landmarks(DIM, K, is_landmark, rescale), 1e-2)


def test_too_few_landmarks_are_refused(merge):
    with pytest.raises(llme_dask.LlmeError, match="raise --landmarks"):
        merge(method="lle", landmarks=DIM)


def test_rare_words_in_closed_clusters_take_no_dimension_from_the_common_ones(tmp_path, scheduler):
    """Each cluster's words are rebuilt from each other alone, which gives the whole union a zero eigenvalue apiece."""
    rng = np.random.default_rng(0)
    (words, first), (_, second) = make_tables(300, (30, 30), share=1)
    clusters = np.repeat(rng.standard_normal((12, 30)), 15, axis=0) + rng.normal(0, 0.02, (180, 30))
    tables = [([*words, *(f"rare{number}" for number in range(180))], np.vstack([first, clusters])), (words, second)]
    truth = unit(second - second.mean(axis=0))
    options = {"method": "lle", "dim": 10, "neighbours": 12, "scheduler": scheduler}
    scores = []
    for landmarks in ("all", 300):
        result = llme_dask.run(write_sources(tmp_path, tables), tmp_path / "out", landmarks=landmarks, **options)
        scores.append(np.corrcoef(cosines(result, words).ravel(), (truth @ truth.T).ravel())[0, 1])
    assert scores[0] < 0.5 and scores[1] > 0.7


def test_conc_avg_and_svd(merge):
    dense = Dense(TABLES, WEIGHTS, centre=False)
    np.testing.assert_allclose(merge(method="conc")[dense.words], unit(dense.conc()), atol=1e-6)
    np.testing.assert_allclose(merge(method="avg")[dense.words], unit(dense.avg()), atol=1e-6)
    for power in (0, 0.5):
        assert_same_space(merge(method="svd", svd_power=power), dense.words, dense.svd(DIM, power))


def test_one_to_n(merge):
    dense = Dense(TABLES, WEIGHTS, centre=False)
    shared = dense.has.all(axis=0)
    expected = dense.one_to_n(DIM, [rows[shared] for rows in dense.sources])
    assert_same_space(merge(method="1ton"), np.array(dense.words)[shared].tolist(), expected, 5e-3)
    assert_same_space(merge(method="1ton+"), dense.words, dense.one_to_n(DIM, dense.completed()), 5e-3)


def test_lle_has_its_own_number_of_neighbours():
    given = (
        {},
        {"method": "lle"},
        {"method": "lle", "landmarks": "all"},
        {"method": "lle", "neighbours": 7},
        {"preset": "paper"},
    )
    assert [Settings.checked(each).neighbours for each in given] == [50, 1200, 100, 7, 1200]


def test_the_papers_preset_runs_with_more_neighbours_than_words(merge):
    result = merge(preset="paper", weight_solver=None, neighbours=None, tolerance=None)
    settings = result.manifest["settings"]
    assert (settings["neighbours"], settings["weight_solver"], settings["centre"]) == (1200, "adagrad", False)
    assert (settings["rescale_rows"], settings["landmarks"]) == (False, "all")
    np.testing.assert_allclose(np.linalg.norm(result[result.words], axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("method", ["anchored", "lle"])
def test_the_default_tolerance_gives_the_dense_answer(tmp_path, scheduler, method):
    """On words along a curved sheet, whose lowest eigenvalues are as small and crowded as real words' are."""
    rng = np.random.default_rng(0)
    sheet, words = rng.random((900, 3)), np.array([f"w{number}" for number in range(900)])
    kept = [rng.random(900) < 0.8 for _ in range(2)]
    tables = [
        (words[has].tolist(), np.sin(sheet[has] @ rng.normal(0, 4, (3, 30)) + rng.random(30) * 6)) for has in kept
    ]
    result = llme_dask.run(
        write_sources(tmp_path, tables),
        tmp_path / "out",
        method=method,
        landmarks="all",
        dim=12,
        neighbours=20,
        scheduler=scheduler,
    )
    dense = Dense(tables, (1, 1), centre=True)
    expected = unit(getattr(dense, method)(12, 20))
    assert np.corrcoef(cosines(result, dense.words).ravel(), (expected @ expected.T).ravel())[0, 1] > 0.999


def test_lle_converges_where_a_few_words_are_everyones_neighbours(tmp_path, scheduler):
    """Such hubs have eigenvalues far above the rest. The preconditioner must tame them, and change no eigenvector."""
    rng = np.random.default_rng(0)
    centres, words = unit(rng.standard_normal((20, 60))), [f"w{number:03}" for number in range(800)]
    near = 2 * centres[rng.integers(20, size=780)] + centres[rng.integers(20, size=780)]
    tables = [(words, np.vstack([centres, near + rng.normal(0, 0.25, near.shape)])) for _ in range(2)]
    result = llme_dask.run(
        write_sources(tmp_path, tables),
        tmp_path / "out",
        method="lle",
        landmarks="all",
        dim=22,
        neighbours=6,
        scheduler=scheduler,
    )
    dense = Dense(tables, (1, 1), centre=True)
    w, c = dense.raw_weights(6, np.ones(2), dense.has.any(axis=0))
    top = np.linalg.norm(np.eye(800) - c * w / (c * w).sum(axis=1, keepdims=True), 2) ** 2
    (solve,) = (stage for stage in result.manifest["stages"] if stage["stage"] == "solve")
    assert solve["largest_eigenvalue"] < top / 1.5
    expected = dense.lle(22, 6)
    assert np.corrcoef(cosines(result, dense.words).ravel(), (expected @ expected.T).ravel())[0, 1] > 0.9999
