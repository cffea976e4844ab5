"""Solve, the paper's third step: the space that keeps the weights is spanned by an operator's lowest eigenvectors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, REFERENCE_RATE, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor, part_rows
from llme_dask.errors import log
from llme_dask.kernels.compact import compact_rows
from llme_dask.stages.index.groups import LayoutSizes
from llme_dask.stages.index.layout import LaidOut, Layout
from llme_dask.stages.solve.gcca import Gcca, warn_if_short
from llme_dask.stages.solve.iteration import Round, SolveResult, SolverOptions, iterate
from llme_dask.stages.solve.problems import STRIP, AnchoredProblem, PaperProblem, Problem
from llme_dask.stages.weights.matrix import WeightMatrix
from llme_dask.stages.weights.partitions import MatrixSizes
from llme_dask.store import Part, RowParts

_VERSION = 5


@dataclass(frozen=True)
class Solved:
    """Unit rows in 16 bits for the words that the layout solves for, in the layout's order."""

    key: str
    parts: RowParts
    dim: int


def _costs(
    sizes: Sizes, layout: LayoutSizes, matrix: MatrixSizes, block: int, passes: float, rounds: int, anchor_values: float
) -> list[Cost]:
    """The cost at each width of panel. A narrow one reads W' more often, and a wide one outgrows the cache."""
    words = layout.solver_words
    block = min(block, words)
    rayleigh_ritz = rounds * words * block * (6 * block / REFERENCE_RATE + 3e-8)
    costs = []
    for width in range(STRIP, block + STRIP, STRIP):
        anchors = (3 + 60 / width) * anchor_values / REFERENCE_RATE
        one_pass = block * (matrix.solver_entries * (0.25e-9 + 3e-9 / width + 6e-13 * width) + anchors)
        seconds = passes * one_pass + rayleigh_ritz
        memory = width * (8.0 * words + 4 * 16384) + 24 * words + 8 * matrix.rows + 6 * matrix.listed + 60 * MIB
        disk = 2.0 * layout.solved * sizes.merged_dim
        longest = seconds * min(1, width / block)
        costs.append(Cost(memory, task_count(block, width), disk, seconds, longest, panel_width=width))
    return costs


def _paper_costs(sizes: Sizes, layout: LayoutSizes, matrix: MatrixSizes, options: SolverOptions) -> list[Cost]:
    passes = 1.3 * layout.solver_words**0.33
    return _costs(sizes, layout, matrix, PaperProblem.block_width(options.dim), passes, rounds=6, anchor_values=0)


def _anchored_costs(sizes: Sizes, layout: LayoutSizes, matrix: MatrixSizes, options: SolverOptions) -> list[Cost]:
    block = AnchoredProblem.block_width(options.dim)
    values = sizes.values * layout.solver_words / sizes.words
    return _costs(sizes, layout, matrix, block, passes=2, rounds=1, anchor_values=values)


@pipeline_stage("solve", version=_VERSION, cost=_paper_costs)
def lowest_eigenvectors(
    executor: StageExecutor,
    layout: Layout,
    matrix: WeightMatrix,
    sources: Sequence[LaidOut],
    start: Gcca,
    *,
    options: SolverOptions,
) -> Solved:
    """Solve the paper's eigenproblem."""
    return _solve(executor, PaperProblem(layout, matrix, sources, start), options)


@pipeline_stage("solve", version=_VERSION, cost=_anchored_costs)
def anchored_eigenvectors(
    executor: StageExecutor,
    layout: Layout,
    matrix: WeightMatrix,
    sources: Sequence[LaidOut],
    gcca: Gcca,
    *,
    options: SolverOptions,
) -> Solved:
    """Solve the eigenproblem that also holds each word near a linear image of its source vectors."""
    warn_if_short(gcca.rank, options.dim)
    return _solve(executor, AnchoredProblem(layout, matrix, sources, gcca), options)


def _solve(executor: StageExecutor, problem: Problem, options: SolverOptions) -> Solved:
    layout = problem.layout
    with executor.stage(problem.matrix.key, problem.gcca.key, options, returns=SolveResult) as stage:
        parts = RowParts(stage.files, layout.solved_end, min(16384, part_rows(layout.solved_end)))
        if not stage.done:
            last, ritz = iterate(stage, problem, options)
            wanted = problem.wanted(options.dim)
            rotation = (ritz.rotation[:, wanted] * problem.column_scales(ritz.values[wanted])).astype(np.float32)
            stage.map(_write_rows, parts.ranges, last, rotation, layout.sampled_end, detail="writing rows")
            stage.discard("round-")
    if not stage.result["converged"]:
        log.warning(
            f"the eigensolver stopped after {options.max_rounds} rounds at an error of {stage.result['error']:.3g}, "
            f"short of the tolerance {options.tolerance:g}; raise --max-rounds to go further"
        )
    return Solved(stage.key, parts, options.dim)


def _write_rows(part: Part, span: slice, last: Round, rotation: np.ndarray, count: int) -> None:
    # An eigenvector's sign is arbitrary; the same few rows settle it for every partition.
    _, first_rows = next(last.blocks("block", slice(0, min(64, count))))
    skew = ((first_rows @ rotation).astype(np.float64) ** 3).sum(axis=0)
    rotation = rotation * np.where(skew < 0, -1, 1).astype(np.float32)
    blocks = (compact_rows(block @ rotation) for _, block in last.blocks("block", span))
    part.save_blocks(part.name, (span.stop - span.start, rotation.shape[1]), np.int16, blocks)
