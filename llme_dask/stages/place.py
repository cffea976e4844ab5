"""Place: words that only one source knows are placed again, from that source's shared words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from llme_dask.config.settings import Settings
from llme_dask.engine.executor import StageExecutor
from llme_dask.engine.tasks import JsonDict
from llme_dask.kernels.cells import build_cells
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.linear import extended, mapped, ridge_map
from llme_dask.kernels.placement import PLACEMENT_RIDGE, correction
from llme_dask.kernels.recall import tune_reach
from llme_dask.kernels.rows import row_ranges, unit_rows
from llme_dask.kernels.search import nearest_rows
from llme_dask.stages.index import Index, read_cells, save_cells
from llme_dask.stages.union import Layout
from llme_dask.stages.vectors import Vectors
from llme_dask.store import Folder, Part, RowParts

_FEWEST_SHARED = 50
_BLOCK = 32768
# The largest source stays where it is if it shares less than both of these: a map from so few would blur it.
_HOST_SHARE = 0.1
_HOST_WORDS_PER_DIM = 20
_HOST_RIDGE = 1e-4


@dataclass(frozen=True)
class PlacementInputs:
    merged: Vectors
    layout: Layout
    indexes: Sequence[Index]
    influence: Influence

    def vectors(self, source: int) -> np.ndarray:
        return self.indexes[source].prepared.vectors()

    def sole_source(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.influence.sole_source(self.layout.lookup()[rows] >= 0)

    def by_size(self) -> list[int]:
        """The sources, largest first. Those that are not trusted come last."""
        counts = [index.prepared.loaded.count for index in self.indexes]
        return sorted(range(len(counts)), key=lambda number: -counts[number] * self.influence.trust[number])


def place(executor: StageExecutor, inputs: PlacementInputs, settings: Settings) -> Vectors:
    k, seed, merged = settings.neighbours, settings.seed, inputs.merged
    target = 1.0 if settings.search == "exact" else settings.recall
    with executor.stage("place", merged.key, k, target, seed) as stage:
        parts = RowParts(stage.files, merged.parts.count, merged.parts.size)
        if not stage.done:
            host = (stage.one(_fit_host, inputs, name="source-host") or {}).get("host")
            sources = {f"source-{number}": number for number in inputs.by_size() if number != host}
            fits = stage.map(_fit_placement, sources, inputs, host, k, target, seed)
            placed = {number: fit for number, fit in zip(sources.values(), fits, strict=True) if fit}
            stage.map(_place, parts.ranges, inputs, stage.files, placed)
            stage.discard("source-")
            stage.result = {"placed": sum(fit["alone"] for fit in placed.values()), "host": host}
            stage.result["recall"] = min((fit["recall"] for fit in placed.values()), default=None)
    return Vectors(stage.key, parts, merged.dim, inputs.layout)


def _fit_host(part: Part, inputs: PlacementInputs) -> JsonDict | None:
    """If the largest source stays put, store the map that gives its own words their rows."""
    number = inputs.by_size()[0]
    vectors, rows = inputs.vectors(number), inputs.layout.rows_of(number)
    is_shared = inputs.sole_source(rows) < 0
    if is_shared.sum() >= min(_HOST_SHARE * len(rows), _HOST_WORDS_PER_DIM * vectors.shape[1]):
        return None
    alone = np.flatnonzero(~is_shared)
    sample = alone[:: -(-len(alone) // _BLOCK)]
    own = extended(vectors[sample], np.ones(len(sample)))
    gram, cross = ((own.T @ other).astype(np.float64) for other in (own, inputs.merged.parts.take(rows[sample])))
    part.save(f"{part.name}.map", ridge_map(gram, cross, _HOST_RIDGE))
    return {"host": number}


def _landmarks(inputs: PlacementInputs, rows: np.ndarray, host: int | None, fits: Folder) -> np.ndarray:
    """The rows to place words against. With a host, where they would lie among its own words."""
    landmarks = inputs.merged.parts.take(rows)
    if host is not None:
        own = inputs.layout.lookup()[rows, host]
        landmarks[own >= 0] = unit_rows(mapped(inputs.vectors(host)[own[own >= 0]], fits.array("source-host.map")))
    return landmarks


def _fit_placement(
    part: Part, number: int, inputs: PlacementInputs, host: int | None, k: int, target: float, seed: int
) -> JsonDict | None:
    """Store one source's map, its errors on the shared words, and those words' cells."""
    vectors, rows, dim = inputs.vectors(number), inputs.layout.rows_of(number), inputs.merged.dim
    sole = inputs.sole_source(rows)
    shared, alone = np.flatnonzero(sole < 0), np.flatnonzero(sole == number)
    if len(shared) < max(_FEWEST_SHARED, vectors.shape[1] // 4) or not len(alone):
        return None
    # In the layout's order, so that each block reads few partitions.
    shared = shared[np.argsort(rows[shared])]
    blocks = [shared[span] for span in row_ranges(len(shared), _BLOCK)]
    gram, cross = np.zeros((vectors.shape[1],) * 2), np.zeros((vectors.shape[1], dim))
    for block in blocks:
        own = vectors[block]
        gram += own.T @ own
        cross += own.T @ _landmarks(inputs, rows[block], host, part.work.files)
    linear_map = ridge_map(gram, cross, PLACEMENT_RIDGE)
    errors = (_landmarks(inputs, rows[block], host, part.work.files) - vectors[block] @ linear_map for block in blocks)
    part.save_blocks(f"{part.name}.errors", (len(shared), dim), np.float32, errors)
    error_row = np.full(len(vectors), -1, np.int32)
    error_row[shared] = np.arange(len(shared))
    part.save(f"{part.name}.error_row", error_row)
    part.save(f"{part.name}.map", linear_map)
    cells = build_cells(vectors, shared, inputs.indexes[number].cells_of_row())
    save_cells(part, part.name, cells)
    k = min(k, len(shared) - 1)
    tuning = tune_reach(vectors, alone, cells, k, target, seed)
    return {"k": k, "reach": tuning.effort, "recall": tuning.recall, "alone": len(alone)}


def _place(part: Part, span: slice, inputs: PlacementInputs, fits: Folder, placed: dict[int, JsonDict]) -> None:
    out, sole = inputs.merged.parts.files.array(part.name).copy(), inputs.sole_source(span)
    for number, fit in placed.items():
        words = np.flatnonzero(sole == number)
        if len(words):
            vectors, rows, prefix = (
                inputs.vectors(number),
                inputs.layout.lookup()[span][words, number],
                f"source-{number}",
            )
            near = nearest_rows(vectors, rows, read_cells(fits, prefix), fit["k"], fit["reach"])
            fixes = correction(vectors, rows, near, fits.array(f"{prefix}.error_row"), fits.array(f"{prefix}.errors"))
            out[words] = unit_rows(vectors[rows] @ fits.array(f"{prefix}.map") + fixes)
    part.save(part.name, out)
