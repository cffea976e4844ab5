"""The plan's memory figures hold on a real worker, mapped pages included."""

import ctypes
import json
import platform
import re
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest

import llme_dask
from llme_dask.config.source import as_source
from llme_dask.engine.costs import MIB, WORKER_MEMORY
from llme_dask.engine.plan import Plan
from llme_dask.engine.progress import Progress
from llme_dask.engine.tasks import run_task
from llme_dask.engine.workers import Cluster
from llme_dask.merge.searching import write_neighbours
from llme_dask.result.text import TextEncoder
from llme_dask.stages.publish import version as publish
from tests.knowledge.miniature import write_lesson
from tests.support import make_tables, write_sources

pytestmark = pytest.mark.slow

OPTIONS = {"dim": 64, "neighbours": 10}
needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it reads Linux's own figures of memory")


@pytest.fixture(scope="module")
def wide_sources(tmp_path_factory):
    return write_sources(tmp_path_factory.mktemp("wide"), make_tables(40_000, (600, 40), share=0.8), ".parquet")


@pytest.fixture
def planned(monkeypatch):
    """The memory that the last plan gave one task of each stage."""
    memory = {}
    limits = Plan.limits

    def noting_limits(plan):
        memory.update({stage: cost.task_memory for stage, cost in plan.costs.items()})
        return limits(plan)

    monkeypatch.setattr(Plan, "limits", noting_limits)
    return memory


def merge(sources, out, **resources):
    llme_dask.run(sources, out, tolerance=0.9, **OPTIONS | resources)
    llme_dask.run(sources, out, align=True, max_rounds=1, **OPTIONS | resources)


def texts(sources, out, **resources):
    lesson = write_lesson(Path(sources[0]).parent, [f"w{row}" for row in range(5000)], 20_000, 96)
    llme_dask.run(sources, out, method="gcca", max_texts=20_000, encoder_words=5000, **lesson | OPTIONS | resources)


def baselines(sources, out, **resources):
    for method in ("gcca", "svd", "1ton+"):
        llme_dask.run(sources, out, method=method, **OPTIONS | resources)


def landmarks(sources, out, **resources):
    llme_dask.run(sources, out, method="lle", landmarks=2000, **OPTIONS | resources)


def search(sources, out, **resources):
    write_neighbours(as_source(sources[0]), f"{out}.parquet", str(out), Progress(), neighbours=10, **resources)


def extend(sources, out, **resources):
    llme_dask.extend(sources[1], sources[:1], f"{out}.parquet", mapper="local", work=out, **resources)


@pytest.mark.parametrize(
    ("job", "last"),
    [
        (merge, "align"),
        (texts, "fit"),
        (baselines, "svd"),
        (landmarks, "placing-weights"),
        (search, "neighbours"),
        (extend, "predict"),
    ],
)
def test_no_stage_passes_its_planned_memory(tmp_path, wide_sources, planned, job, last):
    def overruns(out):
        job(wide_sources, out, workers=1)
        receipts = out.glob("work/*/*/done.json")
        peaks = [(path.parts[-3], json.loads(path.read_text())["costs"]["peak_memory"]) for path in receipts]
        if job is merge:
            peaks += [(each["stage"], each["peak_memory"]) for each in llme_dask.load(out).manifest["stages"]]
        on_workers = [(stage, peak) for stage, peak in peaks if peak]
        assert last in dict(on_workers)
        return [(stage, peak >> 20) for stage, peak in on_workers if peak > WORKER_MEMORY + planned[stage]]

    # A first run may also compile, and the freed memory that a worker keeps varies by some tens of megabytes.
    if overruns(tmp_path / "first"):
        assert overruns(tmp_path / "again") == []


def status_bytes(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def growth_of_memory(task):
    """Run a task here. Returns its receipt, and the most that it added to this process's resident memory."""
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)  # or the task would reuse freed memory, unseen
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    before = status_bytes("VmRSS")
    receipt = run_task(task)
    return receipt, status_bytes("VmHWM") - before


@needs_glibc
def test_memory_grows_with_the_words_no_faster_than_planned(tmp_path, monkeypatch, planned):
    """Narrow sources leave only what a task holds for every word. The smaller ones already fill a partition."""
    measured = Counter()
    one_at_a_time = threading.Lock()

    def run_here(cluster, tasks, *_):
        for task in tasks:
            with one_at_a_time:
                receipt, growth = growth_of_memory(task)
                measured[task.stage[0]] = max(measured[task.stage[0]], growth)
            yield task.name, receipt

    def needs(words):
        rng = np.random.default_rng(0)
        spellings = [f"w{row:07}" for row in range(words)]
        vectors = rng.standard_normal((words, 4), np.float32)
        shared = words // 20
        tables = [(spellings[: words // 2 + shared], vectors[: words // 2 + shared])]
        tables.append((spellings[words // 2 :], vectors[words // 2 :]))
        folder = tmp_path / str(words)
        measured.clear()
        llme_dask.run(write_sources(folder, tables, ".parquet"), folder / "out", dim=3, neighbours=4, recall=0.5)
        return dict(measured), dict(planned)

    monkeypatch.setattr(Cluster, "run", run_here)
    needs(60_000)  # loads the kernels
    few_measured, few_planned = needs(140_000)
    many_measured, many_planned = needs(560_000)
    assert many_measured.keys() >= {"union", "layout", "solve", "ranks", "publish", "text"}
    del many_measured["load"]  # it runs before the sizes are known, so its tasks have fixed limits
    excess = {
        stage: many_measured[stage] - few_measured[stage] - (many_planned[stage] - few_planned[stage])
        for stage in many_measured
    }
    assert {stage: size // MIB for stage, size in excess.items() if size > 8 * MIB} == {}


@needs_glibc
def test_making_a_text_model_leaves_no_rows_in_memory(tmp_path, scheduler, monkeypatch):
    monkeypatch.setattr(publish, "PUBLISHED_PART_ROWS", 500)
    sources = write_sources(tmp_path, make_tables(2000, (200, 100)), ".parquet")
    result = llme_dask.run(sources, tmp_path / "out", method="conc", scheduler=scheduler)
    TextEncoder(result.guesser_of(result.common_rows))
    maps = [each for each in psutil.Process().memory_maps() if each.path.startswith(result.folder.url)]
    assert [each.rss for each in maps if each.path.endswith(".parquet")] == [0, 0, 0, 0]
