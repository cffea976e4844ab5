"""Prepare: a source's rows at unit length, centred if asked, in shards that can be mapped."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import Stage, StageExecutor
from llme_dask.errors import log
from llme_dask.kernels.compact import compact_centred_rows, compact_rows, unit_sum
from llme_dask.kernels.identity import row_ids
from llme_dask.kernels.rows import centred_rows, unit_rows
from llme_dask.partitions.loaded import Loaded
from llme_dask.partitions.source_rows import SourceRows
from llme_dask.store import Part, RowParts

_MOST_DRIFT = 0.03


@dataclass(frozen=True)
class Prepared(SourceRows):
    """A source's rows in its own order."""

    def ids(self) -> np.ndarray:
        """For compact rows: an id each, which stays for as long as the row hardly moves."""
        return np.concatenate([self.parts.files.array(f"{name}.ids") for name in self.parts.ranges])


def _cost(sizes: Sizes, compact: bool) -> Cost:
    stored = sizes.values * (2 if compact else 4)
    return Cost(150 * MIB, sizes.shards, stored, 7e-9 * stored)


@pipeline_stage("prepare", version=2, cost=_cost, each_source=True)
def prepare_source(executor: StageExecutor, loaded: Loaded, *, centre: bool, compact: bool = False) -> Prepared:
    """Scale and centre a source, a shard per task. `compact` rows are stored in 16 bits, as the search needs."""
    with executor.stage(loaded.key, centre, compact) as stage:
        parts = RowParts.cut_as(stage.files, loaded.shards)
        if not stage.done:
            shards = {name: number for number, name in enumerate(parts.ranges)}
            mean = None
            if centre:
                sums = stage.map(_sum_rows, {f"sum-{name}": number for name, number in shards.items()}, loaded)
                mean = np.sum([each["sum"] for each in sums], axis=0) / loaded.count
                if loaded.count > 1 and mean @ mean > 1 - 1e-6:
                    log.warning(f"{loaded.name} gives every word the same vector, so it says nothing about them")
            salt = _salt(stage, mean) if compact and mean is not None else 0
            stage.map(_prepare, shards, loaded, mean, compact, salt)
    return Prepared(loaded, stage.key, parts)


def _salt(stage: Stage[Any], mean: np.ndarray) -> int:
    """What the rows' ids are salted with. It changes once the mean has moved enough to change neighbours."""
    if earlier := stage.earlier(len(mean)):
        first = earlier.files.array("first-mean")
        # Centred rows return to unit length, which magnifies a move where they are short.
        if np.linalg.norm(mean - first) <= _MOST_DRIFT * max(1 - mean @ mean, 0) ** 0.5:
            mean = np.array(first)
    return stage.one(_store_first_mean, mean, name="first-mean")["salt"]


def _store_first_mean(part: Part, mean: np.ndarray) -> dict[str, int]:
    part.save(part.name, mean)
    return {"salt": xxhash.xxh32_intdigest(mean.tobytes())}


def _sum_rows(part: Part, shard: int, loaded: Loaded) -> dict[str, list[float]]:
    return {"sum": np.sum([unit_sum(block) for block in loaded.blocks(shard)], axis=0).tolist()}


def _prepare(part: Part, shard: int, loaded: Loaded, mean: np.ndarray | None, compact: bool, salt: int) -> None:
    words = iter(loaded.words(shard).cast(pa.large_binary()).to_pylist() if compact else ())
    ids = []

    def prepared(block: np.ndarray) -> np.ndarray:
        if not compact:
            return unit_rows(block) if mean is None else centred_rows(unit_rows(block), mean)
        ids.append(row_ids(words, block, salt))
        return compact_rows(block) if mean is None else compact_centred_rows(block, mean)

    span = loaded.shards[shard]
    kind = np.int16 if compact else np.float32
    part.save_blocks(part.name, (span.stop - span.start, loaded.dim), kind, map(prepared, loaded.blocks(shard)))
    if compact:
        part.save(f"{part.name}.ids", np.concatenate(ids))
