"""Place: words that only one source has are placed again, from that source's shared words."""

from collections.abc import Sequence

import numpy as np

from llme_dask.kernels.cells import build_cells
from llme_dask.kernels.linear import ridge_map
from llme_dask.kernels.placement import PLACEMENT_RIDGE, correction
from llme_dask.kernels.recall import tune_reach
from llme_dask.kernels.rows import row_ranges, unit_rows
from llme_dask.kernels.search import nearest_rows
from llme_dask.settings import Settings
from llme_dask.stages.index import Index, read_cells, save_cells
from llme_dask.stages.runner import Runner
from llme_dask.stages.tasks import Facts
from llme_dask.stages.union import Layout
from llme_dask.stages.vectors import Vectors
from llme_dask.store import Folder, Part, RowParts

_FEWEST_SHARED = 50
_BLOCK = 32768


def place(runner: Runner, solved: Vectors, layout: Layout, indexes: Sequence[Index], settings: Settings) -> Vectors:
    k, seed = settings.neighbours, settings.seed
    target = 1.0 if settings.search == "exact" else settings.recall
    with runner.stage("place", solved.key, k, target, seed) as stage:
        parts = RowParts(stage.files, solved.parts.count, solved.parts.size)
        if not stage.done:
            by_size = sorted(range(len(indexes)), key=lambda number: -indexes[number].prepared.loaded.count)
            sources = {f"source-{number}": number for number in by_size}
            fits = stage.map(_fit_placement, sources, solved, layout, indexes, k, target, seed)
            placed = {number: fit for number, fit in zip(by_size, fits, strict=True) if fit}
            stage.map(_place, parts.ranges, solved, layout, indexes, stage.files, placed)
            stage.discard("source-")
            stage.facts = {"placed": sum(fit["alone"] for fit in placed.values())}
            stage.facts["recall"] = min((fit["recall"] for fit in placed.values()), default=None)
    return Vectors(stage.key, parts, solved.dim, layout)


def _fit_placement(
    part: Part, number: int, solved: Vectors, layout: Layout, indexes: Sequence[Index], k: int, target: float, seed: int
) -> Facts | None:
    """Store one source's map, its errors on the shared words, and those words' cells."""
    vectors, rows = indexes[number].prepared.vectors(), layout.rows_of(number)
    is_shared = (layout.lookup() >= 0).sum(axis=1)[rows] > 1
    shared, alone = np.flatnonzero(is_shared), np.flatnonzero(~is_shared)
    if len(shared) < max(_FEWEST_SHARED, vectors.shape[1] // 4) or not len(alone):
        return None
    # In the layout's order, so that each block reads few partitions.
    shared = shared[np.argsort(rows[shared])]
    blocks = [shared[span] for span in row_ranges(len(shared), _BLOCK)]
    gram, cross = np.zeros((vectors.shape[1],) * 2), np.zeros((vectors.shape[1], solved.dim))
    for block in blocks:
        own = vectors[block]
        gram += own.T @ own
        cross += own.T @ solved.parts.take(rows[block])
    linear_map = ridge_map(gram, cross, PLACEMENT_RIDGE)
    errors = (solved.parts.take(rows[block]) - vectors[block] @ linear_map for block in blocks)
    part.save_blocks(f"{part.name}.errors", (len(shared), solved.dim), np.float32, errors)
    error_row = np.full(len(vectors), -1, np.int32)
    error_row[shared] = np.arange(len(shared))
    part.save(f"{part.name}.error_row", error_row)
    part.save(f"{part.name}.map", linear_map)
    cells = build_cells(vectors, shared, indexes[number].cell_of_row())
    save_cells(part, part.name, cells)
    k = min(k, len(shared) - 1)
    tuning = tune_reach(vectors, alone, cells, k, target, seed)
    return {"k": k, "reach": tuning.effort, "recall": tuning.recall, "alone": len(alone)}


def _place(
    part: Part,
    span: slice,
    solved: Vectors,
    layout: Layout,
    indexes: Sequence[Index],
    fits: Folder,
    placed: dict[int, Facts],
) -> None:
    out, lookup = solved.parts.files.array(part.name).copy(), layout.lookup()[span]
    is_alone = (lookup >= 0).sum(axis=1) == 1
    for number, fit in placed.items():
        words = np.flatnonzero(is_alone & (lookup[:, number] >= 0))
        if len(words):
            vectors, rows, prefix = indexes[number].prepared.vectors(), lookup[words, number], f"source-{number}"
            near = nearest_rows(vectors, rows, read_cells(fits, prefix), fit["k"], fit["reach"])
            fixes = correction(vectors, rows, near, fits.array(f"{prefix}.error_row"), fits.array(f"{prefix}.errors"))
            out[words] = unit_rows(vectors[rows] @ fits.array(f"{prefix}.map") + fixes)
    part.save(part.name, out)
