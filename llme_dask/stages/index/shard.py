"""Shard: a source's rows shuffled into the layout's order, so that similar words lie together."""

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import StageExecutor
from llme_dask.partitions.shuffle import shuffle
from llme_dask.partitions.source_rows import SHARD_VALUES
from llme_dask.stages.index.layout import LaidOut, Layout
from llme_dask.stages.load.prepare import Prepared
from llme_dask.store import Part, RowParts


def _cost(sizes: Sizes) -> Cost:
    return Cost(90 * MIB, sizes.shards, 2 * sizes.values, 8e-9 * sizes.values)


@pipeline_stage("shard", version=2, cost=_cost, each_source=True)
def shard_source(executor: StageExecutor, prepared: Prepared, layout: Layout) -> LaidOut:
    """The same source, with the row numbers that `layout.lookup()` gives."""
    loaded = prepared.loaded
    number = layout.names.index(loaded.name)
    with executor.stage(prepared.key, layout.orders[number], temporary=True) as stage:
        parts = RowParts(stage.files, loaded.count, max(1, min(65536, SHARD_VALUES // loaded.dim)))
        if not stage.done:
            shuffle(stage, _prepared_rows, prepared.parts.ranges, prepared, layout, number, into=parts)
    return LaidOut(loaded, stage.key, parts, number)


def _prepared_rows(
    part: Part, span: slice, prepared: Prepared, layout: Layout, number: int
) -> tuple[np.ndarray, np.ndarray]:
    ((_, rows),) = prepared.parts.each(span)
    return rows, layout.destination(number)[span]
