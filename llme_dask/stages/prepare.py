"""Prepare: a source's rows at unit length, centred if asked, in one mappable array."""

from dataclasses import dataclass

import numpy as np

from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.rows import centred_rows, unit_rows
from llme_dask.stages.load import Loaded
from llme_dask.store import Folder, Part


@dataclass(frozen=True)
class Prepared:
    loaded: Loaded
    key: str
    files: Folder

    def vectors(self) -> np.ndarray:
        return self.files.array("vectors")


def prepare_source(executor: StageExecutor, loaded: Loaded, centre: bool) -> Prepared:
    with executor.stage("prepare", loaded.key, centre, source=loaded.name) as stage:
        if not stage.done:
            stage.one(_prepare, loaded, centre)
    return Prepared(loaded, stage.key, stage.files)


def _prepare(part: Part, loaded: Loaded, centre: bool) -> None:
    shards = range(len(loaded.shards))
    blocks = (unit_rows(block) for shard in shards for block in loaded.blocks(shard))
    if centre:
        mean = np.sum([block.sum(axis=0, dtype=np.float64) for block in blocks], axis=0) / loaded.count
        blocks = (centred_rows(unit_rows(block), mean) for shard in shards for block in loaded.blocks(shard))
    part.save_blocks("vectors", (loaded.count, loaded.dim), np.float32, blocks)
