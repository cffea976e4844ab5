"""A re-run keeps the neighbours and weights that stand, and gives what a fresh run does."""

import shutil

import numpy as np
import pytest

import llme_dask
from tests.merge.dense import Dense, unit
from tests.support import cosines, make_tables, write_source, write_sources

TABLES = make_tables(2400, (16, 20, 12), share=0.8)


@pytest.fixture
def merge(tmp_path, without_dask):
    """Runs in this process, so that the tests can change the stages' limits."""

    def run(out, tables, **options):
        paths = [write_source(tmp_path / f"{name}.parquet", *table) for name, table in tables.items()]
        return llme_dask.run(paths, tmp_path / out, **{"dim": 10, "neighbours": 10, "fresh": True} | options)

    return run


def records(result, stage):
    return {record["source"]: record for record in result.manifest["stages"] if record["stage"] == stage}


def correlation(first, second):
    assert sorted(first.words) == sorted(second.words)
    return np.corrcoef([cosines(result, first.words[::4]).ravel() for result in (first, second)])[0, 1]


def rows_of(table, rows):
    return np.array(table[0])[rows].tolist(), table[1][rows]


@pytest.mark.parametrize("search", ["exact", "refined"])
def test_an_arrival_keeps_the_others_work_and_gives_what_a_fresh_run_does(merge, search, monkeypatch):
    monkeypatch.setattr("llme_dask.stages.index.neighbours._QUICK_PRODUCTS", 0)
    monkeypatch.setattr("llme_dask.stages.index.neighbours._FEW_CANDIDATES", 0)
    tables = {"b": TABLES[0], "c": TABLES[1]}
    first = merge("out", tables, search=search)
    tables = {"a": rows_of(TABLES[2], slice(150)), **tables}
    again, fresh = merge("out", tables, search=search), merge("fresh", tables, search=search)
    searches, weights = records(again, "neighbours"), records(again, "weights")[None]
    assert [searches[name]["kept"] for name in "abc"] == [0, len(TABLES[0][0]), len(TABLES[1][0])]
    assert searches["b"]["started_from"] == records(first, "neighbours")["b"]["key"]
    assert 0.5 * len(again) < weights["kept"] < len(again) - 150
    if search == "exact":
        np.testing.assert_allclose(cosines(again, fresh.words[::4]), cosines(fresh, fresh.words[::4]), atol=2e-3)
    assert correlation(again, fresh) > 0.9995


@pytest.mark.parametrize("method", ["anchored", "lle"])
def test_ten_reruns_after_rows_come_go_change_and_move_stay_with_a_fresh_run(merge, tmp_path, method):
    rng, (words, vectors) = np.random.default_rng(0), TABLES[0]
    vectors, present = vectors.copy(), rng.random(len(words)) < 0.9
    for number in range(11 if method == "anchored" else 3):
        present[rng.choice(len(words), 12)] = [True] * 8 + [False] * 4
        vectors[rng.choice(len(words), 3)] += rng.standard_normal((3, 16))
        tables = {"a": rows_of((words, vectors), rng.permutation(np.flatnonzero(present))), "b": TABLES[1]}
        again = merge("out", tables, method=method)
        assert (records(again, "weights")[None]["kept"] > 0.5 * len(again)) == (number > 0)
    assert correlation(again, merge("fresh", tables, method=method)) > 0.999


def test_nothing_is_kept_of_a_source_whose_mean_has_moved(merge):
    words, vectors = TABLES[0]
    merge("out", {"a": rows_of(TABLES[0], slice(200, None)), "b": TABLES[1]})
    moved = np.vstack([vectors[:200] + 20, vectors[200:]])
    assert records(merge("out", {"a": (words, moved), "b": TABLES[1]}), "neighbours")["a"]["kept"] == 0


@pytest.mark.parametrize("harm", ["removed", "damaged"])
def test_a_rerun_is_right_without_sound_earlier_work(merge, tmp_path, harm):
    merge("out", {"a": rows_of(TABLES[0], slice(20, None)), "b": TABLES[1]})
    for path in tmp_path.glob("out/work/*/*/*-00000.npy"):
        path.write_bytes(path.read_bytes()[:128].ljust(path.stat().st_size, b"\0"))
    if harm == "removed":
        shutil.rmtree(tmp_path / "out" / "work")
    tables = {"a": TABLES[0], "b": TABLES[1]}
    again = merge("out", tables)
    assert records(again, "weights")[None]["kept"] == 0
    assert correlation(again, merge("fresh", tables)) > 0.9999


def test_a_sample_of_the_placed_words_stands_for_them_all_in_the_solver(merge, tmp_path, monkeypatch):
    monkeypatch.setattr("llme_dask.stages.index.groups.FEWEST_SAMPLED", 40)
    tables = make_tables(1500, share=0.4)
    dense, paths = Dense(tables, (1, 1, 1), centre=True), write_sources(tmp_path, tables)
    expected = unit(dense.anchored(8, 12))
    sampled, whole = (llme_dask.run(paths, tmp_path / "out", dim=8, neighbours=12, tolerance=t) for t in (None, 1e-3))
    assert records(sampled, "layout")[None]["sampled_end"] < 0.7 * records(whole, "layout")[None]["sampled_end"]
    assert np.corrcoef(cosines(sampled, dense.words).ravel(), (expected @ expected.T).ravel())[0, 1] > 0.999
    # Rows of 16 bits may swap two tied neighbours of a word or two.
    assert np.quantile(np.abs(cosines(whole, dense.words) - expected @ expected.T), 0.99) < 2e-3
