"""Sharpen: words that several sources know take on the fine structure of their neighbourhoods."""

from dataclasses import replace

from llme_dask.config.settings import Settings
from llme_dask.engine.costs import Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.engine.kinds import stage_kind
from llme_dask.kernels.compact import compact_rows
from llme_dask.kernels.rows import to_float32
from llme_dask.kernels.variant import Variant
from llme_dask.partitions.layout import Layout
from llme_dask.partitions.vectors import Vectors, add_product
from llme_dask.stages.weights.matrix import MatrixSizes, WeightMatrix
from llme_dask.store import Part, RowParts


def _cost(sizes: Sizes, settings: Settings, variant: Variant) -> Cost:
    k = settings.neighbours
    dim = settings.dim
    matrix = MatrixSizes.of(sizes, k, variant)
    solved = sizes.words - matrix.placed
    seconds = 3e-10 * (matrix.entries - k * matrix.placed) * dim
    return Cost(matrix.product_memory(sizes, dim), task_count(solved, 8192), 2.0 * solved * dim, seconds)


@stage_kind("sharpen", version=1, cost=_cost, gives="vectors")
def sharpen(executor: StageExecutor, vectors: Vectors, layout: Layout, matrix: WeightMatrix) -> Vectors:
    """The layout's solved rows, with the shared ones moved."""
    with executor.stage(vectors.key, matrix.key) as stage:
        spans = [span for span in matrix.parts.ranges.values() if span.start < layout.solved]
        parts = RowParts.cut_as(stage.files, spans)
        if not stage.done:
            stage.map(_sharpen, parts.ranges, vectors.parts, layout, matrix)
    return replace(vectors, key=stage.key, parts=parts)


def _sharpen(part: Part, span: slice, solved: RowParts, layout: Layout, matrix: WeightMatrix) -> None:
    rows = to_float32(solved.read(span))
    if span.start < layout.shared:
        add_product(rows, *matrix.moves(span), solved)
    part.save(part.name, compact_rows(rows))
