"""Fit: a mapper, in this process, on a bounded number of words. Predict: the new words, by partition on Dask."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import StageExecutor, part_rows
from llme_dask.errors import LlmeError
from llme_dask.extension.combining import combine
from llme_dask.extension.fitting import Pairs, SourceFit, fit_network, fit_source, split_words
from llme_dask.extension.mapper import BLOCK_ROWS, Mapper
from llme_dask.extension.settings import FEWEST_SHARED, MapperSettings
from llme_dask.extension.target import TargetNotes
from llme_dask.stages.load.prepare import Prepared
from llme_dask.stages.load.union import Union
from llme_dask.store import Folder, Part, RowParts, key_of

_FEWEST_PART_ROWS = 4096


@dataclass(frozen=True)
class Fitted:
    key: str
    files: Folder
    names: list[str]

    def mapper(self) -> Mapper:
        """Its large arrays are mapped, so a worker's threads share one copy."""
        return Mapper.from_arrays({name: self.files.array(name) for name in self.names})


@pipeline_stage("mapper", version=1, cost=lambda sizes: Cost(MIB, 1, 0, 0))  # it runs on the client
def fit(
    executor: StageExecutor, target: TargetNotes, union: Union, sources: Sequence[Prepared], settings: MapperSettings
) -> Fitted:
    names = [source.loaded.name for source in sources]
    lookup = union.lookup()
    shared = [np.flatnonzero(target.is_shared & (rows >= 0)) for rows in lookup.T]
    for source, ids in zip(sources, shared, strict=True):
        _require_enough(source, len(ids))
    with executor.stage(target.fingerprint, union.key, names, settings.model_dump()) as stage:
        if not stage.done:
            fits = {}
            with threadpool_limits(executor.cluster.resources.workers, "blas"):
                for name, source, rows, ids in zip(names, sources, lookup.T, shared, strict=True):
                    ids = ids[split_words(target.draws[ids], settings.max_shared)]
                    pairs = Pairs(ids, source.take(rows[ids]), target.vectors_of(ids))
                    fits[name] = _fit_one(executor, name, pairs, settings)
                mapper = combine(fits, target.sample(), spread=settings.spread)
            for name, ids in zip(names, shared, strict=True):
                mapper.quality["sources"][name]["shared_words"] = len(ids)
            part = Part(stage.work, "mapper")
            arrays = mapper.to_arrays()
            for name, array in arrays.items():
                part.save(name, array)
            stage.written = part.written
            stage.result = {"arrays": list(arrays)}
    return Fitted(stage.key, stage.files, stage.result["arrays"])


def _require_enough(source: Prepared, shared: int) -> None:
    needed = max(FEWEST_SHARED, source.loaded.dim // 4)
    if shared < needed:
        raise LlmeError(
            f"{source.loaded.name} shares only {shared:,} of its {source.loaded.count:,} words with the target, and a "
            f"map needs at least {needed:,}; if they only spell words differently, see --lowercase and --strip-prefix"
        )


def _fit_one(executor: StageExecutor, name: str, pairs: Pairs, settings: MapperSettings) -> SourceFit:
    if settings.mapper in ("ridge", "local"):
        return fit_source(pairs, settings, None)
    # Under the stage's own title, so that the bar goes when the stage ends.
    show = partial(
        executor.progress.update, executor.title, total=settings.max_epochs, detail=f"training the network for {name}"
    )
    show(0)
    network, _ = fit_network(pairs, settings, show)
    return fit_source(pairs, settings, network)


def _predict_cost(sizes: Sizes, union: Union, target: TargetNotes, settings: MapperSettings) -> Cost:
    """A task maps each source's anchors and their errors, and packs the anchors in cells."""
    shared = np.minimum((union.lookup()[target.is_shared] >= 0).sum(axis=0), settings.max_shared)
    dims = np.array(sizes.dims)
    rows = _rows_per_part(union.count, target.dim)
    anchors = 0 if settings.mapper in ("ridge", "network") else float(shared @ (7 * dims + 4 * target.dim))
    block = 16 * BLOCK_ROWS * (dims.max() + target.dim + settings.hidden_units)
    return Cost(80 * MIB + anchors + block + 4 * rows * target.dim, -(-union.count // rows), 0, 0)


def _rows_per_part(count: int, dim: int) -> int:
    return max(_FEWEST_PART_ROWS, part_rows(count, dim // 4 + 1))


@pipeline_stage("predict", version=1, cost=_predict_cost)
def predict(
    executor: StageExecutor,
    fitted: Fitted,
    union: Union,
    sources: Sequence[Prepared],
    target: TargetNotes,
    settings: MapperSettings,
    ids: np.ndarray,
) -> RowParts:
    """Write the vectors of the union's rows `ids`, and beside each part the sources' shares in them."""
    dim = target.dim
    chosen = key_of(np.packbits(np.isin(np.arange(union.count), ids)).tobytes().hex())
    with executor.stage(fitted.key, chosen) as stage:
        parts = RowParts(stage.files, len(ids), _rows_per_part(len(ids), dim))
        if not stage.done:
            stage.map(_predict, {name: ids[span] for name, span in parts.ranges.items()}, fitted, union, sources)
            stage.result = {"words": len(ids)}
    return parts


def _predict(part: Part, ids: np.ndarray, fitted: Fitted, union: Union, sources: Sequence[Prepared]) -> None:
    vectors, shares = fitted.mapper().predict_rows(sources, union.lookup()[ids])
    part.save(part.name, vectors)
    part.save(f"{part.name}.shares", shares)
