import json
import site
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from distributed import Client

from llme_dask import Result
from llme_dask.cli import main
from llme_dask.config.job import make_job
from llme_dask.config.methods import METHODS
from llme_dask.engine.costs import Sizes
from llme_dask.engine.plan import Capacity, make_plan
from llme_dask.engine.progress import Progress
from llme_dask.merge.loading import load_languages
from llme_dask.merge.pipeline import run_job
from llme_dask.methods.anchored import anchored
from tests.merge.dense import unit
from tests.support import make_tables, write_sources

GIB = 2**30
FULL = Sizes(
    names=tuple(f"source{number}" for number in range(5)),
    counts=(342_912, 514_092, 43_981, 400_000, 23_694),
    dims=(300, 300, 300, 50, 768),
    only=(150_000, 270_000, 2000, 260_000, 1000),
    words=923_660,
    merged_dim=300,
    dim=300,
)


class Recorded(Progress):
    def __init__(self):
        self.expected, self.steps, self.finished = 0, [], []

    def expect(self, stages):
        self.expected = stages

    def update(self, title, done, total, detail=""):
        self.steps.append((title, done, total))

    def finish(self, title, record):
        self.finished.append(record["stage"])


def planned(*arguments):
    return json.loads(CliRunner().invoke(main, ["plan", *map(str, arguments), "--json"], catch_exceptions=False).stdout)


@pytest.fixture
def plan_of_full(tmp_path):
    job = make_job(write_sources(tmp_path, make_tables(20, (3,) * 5)), tmp_path / "out")
    (language,) = load_languages(job, align=None)
    return lambda capacity: make_plan(anchored.merge(language.sources, job.settings), capacity, {None: FULL})


@pytest.mark.parametrize(("method", "linked"), [*((method, False) for method in METHODS), ("anchored", True)])
def test_the_plan_lists_exactly_the_stages_that_run(tmp_path, scheduler, method, linked):
    sources, progress, config = write_sources(tmp_path), Recorded(), tmp_path / "llme.toml"
    (tmp_path / "links.csv").write_text("w1,w2\nw3,w4\nw5,w6\n")
    config.write_text(f'method = "{method}"\ndim = 8\nneighbours = 10\n' + linked * 'links = "links.csv"')
    plan = planned(*sources, "--config", config, "--out", tmp_path / "out")
    whole, tasks = plan.pop("all"), []
    job = make_job(sources, tmp_path / "out", config=config, scheduler=scheduler)
    run_job(job, progress, lambda title, stage: tasks.append(title.split()[0]) or stage())
    assert set(plan) == set(progress.finished)
    assert sorted(tasks) == sorted(progress.finished)
    assert progress.expected == len(progress.finished)
    assert whole["seconds"] == pytest.approx(sum(stage["seconds"] for stage in plan.values()))
    assert whole["memory"] == max(stage["memory"] for stage in plan.values())


def test_a_new_method_is_one_file_and_one_row(tmp_path, scheduler, monkeypatch):
    monkeypatch.setitem(METHODS, "first", "tests.merge.toy:first")
    with Client(scheduler, set_as_default=False) as client:
        client.run(site.addsitedir, str(Path(__file__).parents[2]))
    tables, progress, config = make_tables(dims=(9, 9)), Recorded(), tmp_path / "llme.toml"
    sources = write_sources(tmp_path, tables)
    config.write_text('method = "first"\ncentre = false')
    result = Result(run_job(make_job(sources, tmp_path / "out", config=config, scheduler=scheduler), progress))
    np.testing.assert_allclose(result[tables[0][0]], unit(tables[0][1]), atol=1e-6)
    plan = planned(*sources, "--config", config)
    assert (set(plan), plan["pick"]["disk"]) == ({*progress.finished, "all"}, 4 * 9 * len(result))
    assert [step[1:] for step in progress.steps if step[0] == "pick"] == [(done, 2) for done in range(3)]


def test_the_plan_counts_only_the_words_that_a_method_keeps(tmp_path):
    tables = make_tables()
    shared = set.intersection(*(set(words) for words, _ in tables))
    done = CliRunner().invoke(main, ["plan", *write_sources(tmp_path, tables), "--method", "1ton"])
    assert f"{len(shared)} words from 3 sources" in done.stdout


def test_tasks_are_held_back_to_fit(plan_of_full):
    roomy, tight = (plan_of_full(Capacity(memory * GIB, 3)) for memory in (8, 1.1))
    assert [plan.capacity.at_once(plan.costs["weights"]) for plan in (roomy, tight)] == [3, 1]
    peaks = [max(map(plan.capacity.peak_memory, plan.costs.values())) for plan in (tight, roomy)]
    assert peaks[0] <= 1.1 * GIB < peaks[1]


@pytest.mark.parametrize(("threads", "width"), [(2, 80), (4, 80), (5, 64), (10, 32), (20, 16)])
def test_the_solvers_panels_are_shared_out_evenly(plan_of_full, threads, width):
    assert plan_of_full(Capacity(64 * GIB, threads)).costs["solve"].panel_width == width
