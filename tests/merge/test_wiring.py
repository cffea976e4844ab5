"""A method is a typed function, and a version follows from its calls."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import llme_dask
from llme_dask.config.methods import METHODS
from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import Cost
from llme_dask.methods.method import method
from llme_dask.stages.load.prepare import prepare_source
from llme_dask.stages.solve.baselines import concatenate_rows
from llme_dask.stages.solve.gcca import fit_gcca
from tests.support import write_sources

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")

ROOT = Path(__file__).parents[2]
WIRING = """
from llme_dask.kernels.influence import Influence
from llme_dask.methods.method import Sources
from llme_dask.partitions.vectors import Vectors
from llme_dask.stages.index.cells import index_source
from llme_dask.stages.index.groups import group_landmarks
from llme_dask.stages.index.layout import lay_out
from llme_dask.stages.index.neighbours import SearchOptions, find_neighbours
from llme_dask.stages.index.shard import shard_source
from llme_dask.stages.load.prepare import prepare_source
from llme_dask.stages.load.union import unite
from llme_dask.stages.solve.baselines import concatenate_rows
from llme_dask.stages.solve.eigenvectors import Solved
from llme_dask.stages.solve.gcca import sum_layout_grams
from llme_dask.stages.solve.place import in_union_order

def wired(sources: Sources, search: SearchOptions, solved: Solved, influence: Influence) -> Vectors:
    prepared = [prepare_source(source, centre=True) for source in sources.loaded]
    groups = group_landmarks(sources.union, prepared, landmarks=None)
    layout = lay_out(sources.union, groups, [index_source(each, seed=0) for each in prepared])
    laid_out = [shard_source(source, layout) for source in prepared]
    find_neighbours(laid_out[0], layout, search=search)
    concatenate_rows(sources.union, prepared, factors=sources.weights)
    in_union_order(solved, layout)
    unite(42)  # arg-type
    unite(sources.loaded, nonsense=1)  # call-arg
    find_neighbours(laid_out[0], sources.union, search=search)  # arg-type
    find_neighbours(laid_out[0], layout)  # call-arg
    shard_source(prepared[0])  # call-arg
    find_neighbours(prepared[0], layout, search=search)  # arg-type
    concatenate_rows(sources.union, laid_out, factors=sources.weights)  # arg-type
    sum_layout_grams(layout, prepared, influence)  # arg-type
    return solved  # return-value
"""


def test_mypy_rejects_a_wrong_input_a_missing_one_and_rows_in_the_wrong_order(tmp_path):
    """Each line that ends in a comment must fail so, and the others, and the toy method, must pass."""
    (tmp_path / "wiring.py").write_text(WIRING)
    command = [sys.executable, "-m", "mypy", tmp_path / "wiring.py", "tests/merge/toy.py"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    found = re.findall(r"(\w+\.py):(\d+): error: .*\[([\w-]+)\]$", printed, re.MULTILINE)
    lines = enumerate(WIRING.splitlines(), 1)
    assert found == [("wiring.py", str(number), line.split("# ")[1]) for number, line in lines if "# " in line]


@pytest.mark.parametrize(
    ("options", "unused", "recorded"),
    [
        ({"method": "1ton", "dim": 5}, {"svd_power": 2, "neighbours": 7, "centre": False}, {"method", "dim"}),
        ({"method": "conc"}, {"dim": 5, "seed": 3, "link_strength": 2, "max_texts": 200}, {"method"}),
        ({"method": "gcca", "dim": 5}, {"max_rounds": 3, "encoder_words": 200}, {"method", "dim", "centre"}),
        ({"dim": 5}, {"tolerance": 0.25, "rescale_rows": False, "landmarks": 100, "svd_power": 1}, None),
        ({"method": "lle", "dim": 5}, {"tolerance": 0.02, "neighbours": 1200}, None),
    ],
)
def test_a_version_depends_only_on_the_settings_that_its_method_uses(tmp_path, scheduler, options, unused, recorded):
    sources = write_sources(tmp_path)
    first = llme_dask.run(sources, tmp_path / "out", scheduler=scheduler, **options)
    assert (
        llme_dask.run(sources, tmp_path / "out", scheduler=scheduler, **options, **unused).folder.url
        == first.folder.url
    )
    assert recorded in (None, set(first.manifest["settings"]))


def test_a_setting_that_is_used_makes_a_new_version(tmp_path, scheduler):
    sources = write_sources(tmp_path)
    results = [llme_dask.run(sources, tmp_path / "o", method="svd", svd_power=p, scheduler=scheduler) for p in (0, 1)]
    assert [result.manifest["settings"]["svd_power"] for result in results] == [0, 1]


def test_weights_that_lle_ignores_make_no_new_version(tmp_path, scheduler):
    first, *others = write_sources(tmp_path)
    options = {"out": tmp_path / "out", "method": "lle", "dim": 5, "neighbours": 10, "scheduler": scheduler}
    assert len({llme_dask.run([{"path": first, "weight": w}, *others], **options).folder.url for w in (1, 3)}) == 1


CENTRED = [False]


@method(fixed_dim=sum)
def edited(sources, settings):
    prepared = [prepare_source(source, centre=CENTRED[0]) for source in sources.loaded]
    return concatenate_rows(sources.union, prepared, factors=sources.weights)


@method()
def looks_too_early(sources, settings):
    return sources.union.count or None


@method()
def passes_all_settings(sources, settings):
    return fit_gcca(sources.union, width=settings, ridge=0)


def test_a_change_to_a_methods_calls_makes_a_new_version(tmp_path, scheduler, monkeypatch):
    monkeypatch.setitem(METHODS, "mine", f"{__name__}:edited")
    sources = write_sources(tmp_path)
    before = llme_dask.run(sources, tmp_path / "out", method="mine", scheduler=scheduler)
    monkeypatch.setattr(sys.modules[__name__], "CENTRED", [True])
    assert llme_dask.run(sources, tmp_path / "out", method="mine", scheduler=scheduler).folder.url != before.folder.url


@pytest.mark.parametrize(
    ("name", "advice"), [("looks_too_early", "not exist yet"), ("passes_all_settings", "one by one")]
)
def test_a_slip_in_a_method_is_explained(tmp_path, scheduler, monkeypatch, name, advice):
    monkeypatch.setitem(METHODS, "mine", f"{__name__}:{name}")
    with pytest.raises(TypeError, match=advice):
        llme_dask.run(write_sources(tmp_path), tmp_path / "out", method="mine", scheduler=scheduler)


def test_a_cost_can_take_only_its_stages_parameters():
    with pytest.raises(TypeError, match="takes `matrx`"):
        pipeline_stage("slip", version=1, cost=lambda sizes, matrx: Cost(1, 1, 1, 1))(lambda executor, matrix: None)
