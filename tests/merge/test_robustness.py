"""Sources that should change nothing, and a small source beside a large one."""

import threading

import numpy as np
import pytest

import llme_dask
from llme_dask.engine.context import JobContext
from llme_dask.engine.progress import Progress
from tests.support import cosines, make_tables, write_sources

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")


@pytest.fixture
def merge(tmp_path, scheduler):
    def run(tables, **options):
        sources = write_sources(tmp_path, tables, ".parquet")
        return llme_dask.run(sources, tmp_path / "out", scheduler=scheduler, **{"dim": 8, "neighbours": 10} | options)

    return run


def stage_of(result, name):
    return next(stage for stage in result.manifest["stages"] if stage["stage"] == name)


@pytest.mark.parametrize("method", ["anchored", "gcca"])
def test_noise_and_a_rotated_copy_get_no_say(merge, method):
    tables, rng = make_tables(1000), np.random.default_rng(1)
    words, vectors = tables[0]
    plain = merge(tables, method=method, tolerance=1e-3)
    expected = cosines(plain, plain.words)
    noise = plain.words, rng.standard_normal((len(plain), 20))
    copy = words, vectors @ np.linalg.qr(rng.standard_normal((12, 12)))[0]
    for extra, votes, tolerance in [(noise, [1, 1, 1, 0.01], 0.01), (copy, [0.5, 1, 1, 0.5], 0.001)]:
        result = merge([*tables, extra], method=method, tolerance=1e-3)
        np.testing.assert_allclose(stage_of(result, "agreement")["source_weights"], votes, atol=0.02)
        assert np.abs(cosines(result, plain.words) - expected).mean() < tolerance


def test_the_votes_stay_in_their_own_record_when_another_stage_ends_meanwhile(merge, monkeypatch):
    agreed, indexed, run_call = threading.Event(), threading.Event(), JobContext._run_call

    def finish(self, title, record):
        if title == "agreement":
            agreed.set()
            assert indexed.wait(60)
        elif record["stage"] == "index":
            indexed.set()

    def index_late(context, call):
        assert not (call.stage and call.stage.name == "index") or agreed.wait(60)
        run_call(context, call)

    monkeypatch.setattr(Progress, "finish", finish)
    monkeypatch.setattr(JobContext, "_run_call", index_late)
    stages = merge(make_tables(300)).manifest["stages"]
    assert [stage["stage"] for stage in stages if "source_weights" in stage] == ["agreement"]


def test_a_small_source_joins_a_large_one_without_blurring_it(merge):
    (words, general), (_, domain) = make_tables(3000, (12, 14), share=1)
    result = merge([(words[200:], general[200:]), (words[:320], domain[:320])], dim=10)
    assert (stage_of(result, "place")["base_source"], stage_of(result, "place")["placed"]) == (0, 200)
    near = [other for word in words[:200] for other, _ in result.most_similar(word)]
    # Nine words in ten are the large source's own, so an island would show at once.
    assert np.isin(near, words[320:]).mean() > 0.8
