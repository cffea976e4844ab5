"""Sharpen: words that several sources know take on the fine structure of their neighbourhoods."""

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.compact import compact_rows
from llme_dask.kernels.rows import to_float32
from llme_dask.partitions.vectors import add_product
from llme_dask.stages.index.groups import LayoutSizes
from llme_dask.stages.index.layout import Layout
from llme_dask.stages.solve.eigenvectors import Solved
from llme_dask.stages.weights.matrix import WeightMatrix
from llme_dask.stages.weights.partitions import MatrixSizes
from llme_dask.store import Part, RowParts


def _cost(sizes: Sizes, layout: LayoutSizes, matrix: MatrixSizes) -> Cost:
    disk = 2.0 * layout.solved * sizes.merged_dim
    seconds = 3e-10 * matrix.solver_entries * sizes.merged_dim
    return Cost(matrix.product_memory(sizes, layout), task_count(layout.solved, 8192), disk, seconds)


@pipeline_stage("sharpen", version=1, cost=_cost)
def sharpen(executor: StageExecutor, solved: Solved, layout: Layout, matrix: WeightMatrix) -> Solved:
    """The same rows, with those of the landmarks moved."""
    with executor.stage(solved.key, matrix.key) as stage:
        spans = [span for span in matrix.parts.ranges.values() if span.start < layout.solved_end]
        parts = RowParts.cut_as(stage.files, spans)
        if not stage.done:
            stage.map(_sharpen, parts.ranges, solved.parts, layout, matrix)
    return Solved(stage.key, parts, solved.dim)


def _sharpen(part: Part, span: slice, solved: RowParts, layout: Layout, matrix: WeightMatrix) -> None:
    rows = to_float32(solved.read(span))
    if span.start < layout.landmarks_end:
        add_product(rows, *matrix.sharpening(span), solved)
    part.save(part.name, compact_rows(rows))
