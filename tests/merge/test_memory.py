"""The plan's memory figures hold on a real worker, mapped pages included."""

import numpy as np

import llme_dask
from llme_dask.config.settings import Settings
from llme_dask.merge.costs import WORKER_MEMORY, Sizes
from llme_dask.merge.planning import Capacity, make_plan
from tests.support import make_tables, write_sources


def test_no_stage_passes_its_planned_memory(tmp_path, scheduler):
    options, tables = {"dim": 64, "neighbours": 10}, make_tables(40_000, (600, 40), share=0.8)
    sources = write_sources(tmp_path, tables, ".parquet")
    # The first run also compiles, which a worker does once and the plan leaves room for.
    narrow = write_sources(tmp_path / "narrow", [(words, np.array(rows[:, :40])) for words, rows in tables], ".parquet")
    llme_dask.run(narrow, tmp_path / "warm", scheduler=scheduler, **options)
    manifest = llme_dask.run(sources, tmp_path / "out", workers=1, **options).manifest
    counts, dims = zip(*(rows.shape for _, rows in tables), strict=True)
    sizes = Sizes(counts, dims, manifest["words"], tuple(manifest["overlap"]["only"]))
    costs = make_plan(sizes, Settings(**options), Capacity(2**34, 1)).costs
    planned = {cost.stage: WORKER_MEMORY + cost.task_memory for cost in costs}
    peaks = [(stage["stage"], stage["peak_memory"]) for stage in manifest["stages"]]
    assert [(stage, peak >> 20) for stage, peak in peaks if peak > planned[stage]] == []
    assert min(peak for _, peak in peaks) > 0
