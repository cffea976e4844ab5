"""Stages give the same answers when their shards and blocks are tiny. They run in this process, to be made so."""

from types import SimpleNamespace

import numpy as np
import pytest

import llme_dask
from llme_dask.engine.workers import Cluster
from tests.support import cosines, make_tables, run_in_this_process, write_sources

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
def merge(tmp_path, monkeypatch):
    monkeypatch.setattr(Cluster, "run", run_in_this_process)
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


def test_the_further_steps_of_a_large_source_fit_its_cells_better(merge, monkeypatch, tmp_path):
    monkeypatch.setattr("llme_dask.kernels.cells._TRAINING_WORDS_PER_CELL", 4)
    merge.run("alone")
    monkeypatch.setattr("llme_dask.stages.index.cells._SHARED_FROM", 1000)
    monkeypatch.setattr("llme_dask.stages.index.cells._REFINED_FROM", 1000)
    records = [record for record in merge.run("out").manifest["stages"] if record["source"] == "source0"]
    folders = {record["stage"]: tmp_path / "out" / "work" / record["stage"] / record["key"] for record in records}
    rows = np.concatenate([np.load(path) for path in sorted(folders["prepare"].glob("part-?????.npy"))]) / 32767
    centres = [np.load(folders["index"] / f"centres-{step}.npy") for step in ("trained", 0, 1)]
    in_one_task = np.load(tmp_path / "alone" / folders["index"].relative_to(tmp_path / "out") / "centres.npy")
    np.testing.assert_array_equal(centres[0], in_one_task)
    fits = [rows @ each.T for each in centres]
    assert fits[0].max(axis=1).mean() < fits[1].max(axis=1).mean() < fits[2].max(axis=1).mean()
    cells = np.concatenate([np.load(path) for path in sorted(folders["index"].glob("part*.npy"))])
    assert (cells[:, 0] == fits[2].argmax(axis=1)).mean() > 0.95
    assert not list(folders["index"].glob("step-*"))
