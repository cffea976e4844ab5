"""Stages give the same answers when their shards and blocks are tiny. They run in this process, to be made so."""

from types import SimpleNamespace

import numpy as np
import pytest

import llme_dask
from tests.support import cosines, make_tables, write_sources

TINY = {
    "stages.index.shard.SHARD_VALUES": 4000,
    "stages.index.searches.SHARD_VALUES": 6000,
    "stages.index.searches.CELL_SHARD_BYTES": 15_000,
    "stages.solve.place._ERROR_PART_ROWS": 500,
    "stages.solve.place.PUBLISHED_PART_ROWS": 900,
    "partitions.loaded.SHARD_ROWS": 800,
    "stages.weights.reconstruction.GATHERED_BYTES": 30_000,
    "stages.solve.problems.HELD_BYTES": 0,
    "partitions.words._WORDS_PER_PART": 700,
}


@pytest.fixture
def merge(tmp_path, monkeypatch, without_dask):
    monkeypatch.setattr("llme_dask.stages.index.neighbours.SMALL_SOURCE", 100)
    sources = write_sources(tmp_path, make_tables(3600, (16, 20), share=0.8), ".parquet")

    def shrink():
        for name, value in TINY.items():
            monkeypatch.setattr(f"llme_dask.{name}", value)

    def run(out, *more, **options):
        return llme_dask.run([*sources, *more], tmp_path / out, dim=10, neighbours=10, **options)

    return SimpleNamespace(run=run, shrink=shrink)


def test_tiny_shards_change_nothing(merge):
    whole = merge.run("whole", search="exact")
    merge.shrink()
    cut = merge.run("cut", search="exact")
    assert cut.words == whole.words
    np.testing.assert_allclose(cosines(cut, cut.words[::5]), cosines(whole, cut.words[::5]), atol=1e-3)


@pytest.mark.parametrize(("search", "small"), [("refined", 100), ("refined", 5000), ("annoy", 100)])
def test_a_search_across_many_shards_comes_close_to_the_exact_one(merge, monkeypatch, search, small):
    monkeypatch.setattr("llme_dask.stages.index.neighbours.SMALL_SOURCE", small)
    monkeypatch.setattr("llme_dask.stages.index.neighbours._QUICK_PRODUCTS", 0)
    exact = merge.run("out", search="exact")
    merge.shrink()
    found = merge.run("cut", search=search, recall=0.95, seed=2**31 - 1)
    searches = [stage for stage in found.manifest["stages"] if stage["stage"] == "neighbours"]
    assert all(stage["effort"] and stage["recall"] >= 0.95 for stage in searches)
    assert np.abs(cosines(found, exact.words[::5]) - cosines(exact, exact.words[::5])).mean() < 0.01


def test_the_cells_of_a_large_source_fit_no_worse_for_being_found_in_several_tasks(merge, monkeypatch, tmp_path):
    def fit_and_folder(out):
        records = [record for record in merge.run(out).manifest["stages"] if record["source"] == "source0"]
        folders = {record["stage"]: tmp_path / out / "work" / record["stage"] / record["key"] for record in records}
        rows = np.concatenate([np.load(path) for path in sorted(folders["prepare"].glob("part-?????.npy"))]) / 32767
        products = rows @ np.load(folders["index"] / "centres.npy").T
        cells = np.concatenate([np.load(path) for path in sorted(folders["index"].glob("part*.npy"))])
        assert (cells[:, 0] == products.argmax(axis=1)).mean() > 0.95
        return products.max(axis=1).mean(), folders["index"]

    monkeypatch.setattr("llme_dask.kernels.cells._TRAINING_WORDS_PER_CELL", 16)
    in_one_task, _ = fit_and_folder("alone")
    monkeypatch.setattr("llme_dask.stages.index.cells._SHARED_FROM", 1000)
    shared, _ = fit_and_folder("shared")
    monkeypatch.setattr("llme_dask.stages.index.cells._REFINED_FROM", 1000)
    refined, folder = fit_and_folder("refined")
    assert in_one_task - 0.005 < shared < refined
    assert not list(folder.glob("step-*"))
