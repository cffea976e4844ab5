"""Sharpen: words that several sources know take on the fine structure of their neighbourhoods."""

import numpy as np

from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.rows import unit_rows
from llme_dask.kernels.sharpening import add_block_product, contrast, gains
from llme_dask.stages.union import Layout
from llme_dask.stages.vectors import Vectors
from llme_dask.stages.weights import WeightMatrix
from llme_dask.store import Part, RowParts


def sharpen(
    executor: StageExecutor, solved: Vectors, layout: Layout, matrix: WeightMatrix, influence: Influence
) -> Vectors:
    with executor.stage("sharpen", solved.key, matrix.key, repr(influence)) as stage:
        parts = RowParts(stage.files, layout.count, matrix.raw.parts.size)
        if not stage.done:
            stage.map(_sharpen, parts.ranges, solved, layout, matrix, influence)
    return Vectors(stage.key, parts, solved.dim, layout)


def _sharpen(
    part: Part, span: slice, solved: Vectors, layout: Layout, matrix: WeightMatrix, influence: Influence
) -> None:
    rows, present = solved.parts.take(np.arange(span.start, span.stop)), layout.lookup()[span] >= 0
    words = np.flatnonzero(influence.sole_source(present) < 0)
    if len(words):
        raw = matrix.raw.read(part.name)
        gain = gains(influence.attestation(present) / influence.votes.sum())
        values = contrast(raw, matrix.files.array(part.name), gain)
        moved, cursors, stops = rows[words], raw.starts[words], raw.starts[words + 1]
        for name, block in solved.parts.ranges.items():
            add_block_product(cursors, stops, raw.columns, values, block.start, solved.parts.files.array(name), moved)
        rows[words] = unit_rows(moved)
    part.save(part.name, rows)
