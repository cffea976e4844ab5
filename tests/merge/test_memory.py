"""The plan's memory figures hold on a real worker, mapped pages included."""

import json
from pathlib import Path

import numpy as np
import pytest

import llme_dask
from llme_dask.config.source import as_source
from llme_dask.engine.costs import WORKER_MEMORY
from llme_dask.engine.plan import Plan
from llme_dask.engine.progress import Progress
from llme_dask.merge.searching import write_neighbours
from tests.knowledge.miniature import write_lesson
from tests.support import make_tables, write_sources

OPTIONS = {"dim": 64, "neighbours": 10}


def merge(sources, out, **resources):
    llme_dask.run(sources, out, **OPTIONS | resources)
    llme_dask.run(sources, out, align=True, max_rounds=7, **OPTIONS | resources)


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
def test_no_stage_passes_its_planned_memory(tmp_path, scheduler, monkeypatch, job, last):
    tables, planned, limits = make_tables(40_000, (600, 40), share=0.8), {}, Plan.limits
    # The first run also compiles, which a worker does once and the plan leaves room for.
    narrow = write_sources(tmp_path / "narrow", [(words, np.array(rows[:, :40])) for words, rows in tables], ".parquet")
    job(narrow, tmp_path / "warm", scheduler=scheduler)

    def noting_limits(plan):
        planned.update({stage: cost.task_memory for stage, cost in plan.costs.items()})
        return limits(plan)

    monkeypatch.setattr(Plan, "limits", noting_limits)
    job(write_sources(tmp_path, tables, ".parquet"), tmp_path / "out", workers=1)
    receipts = tmp_path.glob("out/work/*/*/done.json")
    peaks = [(path.parts[-3], json.loads(path.read_text())["costs"]["peak_memory"]) for path in receipts]
    peaks += (
        [(s["stage"], s["peak_memory"]) for s in llme_dask.load(tmp_path / "out").manifest["stages"]]
        if job is merge
        else []
    )
    on_workers = [(stage, peak) for stage, peak in peaks if peak]
    assert last in dict(on_workers)
    assert [(stage, peak >> 20) for stage, peak in on_workers if peak > WORKER_MEMORY + planned[stage]] == []
