import json

import pytest
from click.testing import CliRunner

from llme_dask.cli import main
from llme_dask.config.settings import Settings
from llme_dask.merge.costs import WORKER_MEMORY, Sizes
from llme_dask.merge.planning import Capacity, make_plan
from tests.support import write_sources

GIB = 2**30
FULL = Sizes(
    (342_912, 514_092, 43_981, 400_000, 23_694),
    (300, 300, 300, 50, 768),
    923_660,
    (150_000, 270_000, 2000, 260_000, 1000),
)


def test_the_command_gives_every_stage_and_their_sum(tmp_path):
    plan = json.loads(CliRunner().invoke(main, ["plan", *write_sources(tmp_path), "--dim=8", "--json"]).stdout)
    whole = plan.pop("all")
    assert {"load", "index", "neighbours", "weights", "solve", "publish"} <= plan.keys()
    assert whole["seconds"] == pytest.approx(sum(stage["seconds"] for stage in plan.values()))
    assert whole["memory"] == max(stage["memory"] for stage in plan.values())


def test_tasks_are_held_back_to_fit():
    roomy, tight = (make_plan(FULL, Settings(), Capacity(memory * GIB, 3)) for memory in (8, 1.1))
    assert (roomy.at_once["weights"], tight.at_once["weights"]) == (3, 1)
    assert max(map(tight.memory, tight.costs)) <= 1.1 * GIB < max(map(roomy.memory, roomy.costs))


@pytest.mark.parametrize(("threads", "width"), [(1, 320), (2, 160), (4, 80), (20, 16)])
def test_the_solvers_panels_are_shared_out_evenly(threads, width):
    assert make_plan(FULL, Settings(), Capacity(64 * GIB, threads)).panel_width == width


def test_thirty_million_words_fit_small_machines_and_no_stage_runs_long_alone():
    counts, only = (tuple(33 * count for count in each) for each in (FULL.counts, FULL.only))
    sizes = Sizes(counts, FULL.dims, 33 * FULL.words, only)
    plan = make_plan(sizes, Settings(), Capacity(8 * GIB, 2, 8, WORKER_MEMORY))
    alone = [cost.longest for cost in plan.costs if cost.stage != "solve"]
    assert max(alone) < 0.05 * sum(map(plan.seconds, plan.costs))


def test_a_wide_source_makes_the_dense_eigensolve_count():
    plan = make_plan(
        Sizes((5000, 5000), (4096, 300), 6000, (1000, 1000)), Settings(method="gcca"), Capacity(64 * GIB, 2)
    )
    assert max(plan.costs, key=plan.seconds).stage == "gcca"
