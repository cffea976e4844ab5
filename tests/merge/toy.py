"""A whole method in one file: each word takes its vector from the first source that has it."""

import numpy as np

from llme_dask.config.settings import Settings
from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import StageExecutor, part_rows
from llme_dask.methods.method import Sources, method
from llme_dask.partitions.row_maps import source_blocks
from llme_dask.partitions.vectors import Vectors
from llme_dask.stages.load.prepare import Prepared, prepare_source
from llme_dask.stages.load.union import Union
from llme_dask.store import Part, RowParts


@method(fixed_dim=max, weighted=False)
def first(sources: Sources, settings: Settings) -> Vectors:
    """The method calls its stages, and passes their results on."""
    prepared = [prepare_source(source, centre=settings.centre) for source in sources.loaded]
    return pick_first(sources.union, prepared)


def _cost(sizes: Sizes) -> Cost:
    """What `llme plan` shows for the stage, and what the run is held to."""
    return Cost(task_memory=200 * MIB, tasks=8, disk=4 * sizes.words * sizes.merged_dim, seconds=1)


@pipeline_stage("pick", version=1, cost=_cost)
def pick_first(executor: StageExecutor, union: Union, prepared: list[Prepared]) -> Vectors:
    """The stage names what its files depend on, and cuts its work into one task for each range of words."""
    dim = max(source.loaded.dim for source in prepared)
    with executor.stage(union.key, [source.key for source in prepared]) as stage:
        parts = RowParts(stage.files, union.count, part_rows(union.count))
        if not stage.done:
            stage.map(_pick_range, parts.ranges, union, prepared, dim)
    return Vectors(stage.key, parts, dim)


def _pick_range(part: Part, span: slice, union: Union, prepared: list[Prepared], dim: int) -> None:
    """The task runs on a worker. Narrow sources are padded with zeros."""
    picked = []
    for present, blocks in source_blocks(union, prepared, span):
        rows = np.zeros((len(present), dim), np.float32)
        first_source = present.argmax(axis=1)
        for number, block in enumerate(blocks):
            is_first = first_source == number
            rows[is_first, : block.shape[1]] = block[is_first[present[:, number]]]
        picked.append(rows)
    part.save(part.name, np.concatenate(picked))
