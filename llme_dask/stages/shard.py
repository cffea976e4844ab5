"""Shard: a source's rows shuffled into the layout's order, so that a partition's own rows lie together."""

from llme_dask.engine.executor import StageExecutor
from llme_dask.stages.layout import Layout
from llme_dask.stages.prepare import Prepared
from llme_dask.store import Part, RowParts

SHARD_VALUES = 1 << 23


def shard_source(executor: StageExecutor, prepared: Prepared, layout: Layout, number: int) -> Prepared:
    """Source `number` again, with the row numbers that `layout.lookup()` gives."""
    loaded = prepared.loaded
    with executor.stage("shard", prepared.key, layout.key, number, source=loaded.name) as stage:
        parts = RowParts(stage.files, loaded.count, max(1, min(65536, SHARD_VALUES // loaded.dim)))
        if not stage.done:
            stage.map(_shard, parts.ranges, prepared, layout, number)
    return Prepared(loaded, stage.key, parts)


def _shard(part: Part, span: slice, prepared: Prepared, layout: Layout, number: int) -> None:
    part.save(part.name, prepared.parts.take(layout.origin(number)[span]))
