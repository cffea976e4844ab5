"""Solve: the lowest eigenvectors, by rounds of filtering column panels and Rayleigh-Ritz on row ranges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

import numpy as np

from llme_dask.config.settings import Settings
from llme_dask.engine.costs import MIB, REFERENCE_RATE, Cost, Sizes, task_count
from llme_dask.engine.executor import Stage, StageExecutor, part_rows
from llme_dask.engine.kinds import stage_kind
from llme_dask.errors import LlmeError, log
from llme_dask.kernels import eigen
from llme_dask.kernels.compact import compact_rows
from llme_dask.kernels.operator import Anchor, Operator
from llme_dask.kernels.rows import blocks_of
from llme_dask.kernels.sparse_product import aligned_panel
from llme_dask.kernels.variant import Variant
from llme_dask.partitions.blocks import gram_ranges, summed
from llme_dask.partitions.layout import Layout
from llme_dask.partitions.prepared import Prepared
from llme_dask.partitions.vectors import Vectors
from llme_dask.stages.solve.gcca import Gcca, warn_if_short
from llme_dask.stages.weights.matrix import MatrixSizes, WeightMatrix
from llme_dask.store import Folder, Part, RowParts

_COLUMN_POWER = 0.85
HELD_BYTES = 32 << 20
_LOAD_TASKS = 8


class SolveResult(TypedDict):
    error: float
    residual: float
    converged: bool
    error_by_round: list[float]
    residual_by_round: list[float]
    degrees: list[int]
    largest_eigenvalue: float | None


@dataclass(frozen=True)
class Problem:
    """Where the operator's parts are."""

    layout: Layout
    matrix: WeightMatrix
    sources: Sequence[Prepared]  # in the layout's order
    gcca: Gcca
    variant: Variant
    tolerance: float

    def importance(self, span: slice = slice(None)) -> np.ndarray:
        stored = self.layout.importance()[span]
        return np.array(stored) if self.variant.anchored else np.ones_like(stored)

    def operator(self) -> Operator:
        layout = self.layout
        anchors = [
            Anchor(
                partial(source.parts.each, slice(0, count)), layout.rows_of(n), layout.pull(n), self.gcca.whitener(n)
            )
            for n, (source, count) in enumerate(zip(self.sources, layout.anchoring, strict=True))
        ]
        # Mapping small files again for every pass would cost more than the pass.
        held = list(self.matrix.partitions()) if 8 * self.matrix.entries <= HELD_BYTES else None
        partitions = held.copy if held else self.matrix.partitions
        return Operator(partitions, self.importance(), anchors, self.variant.balance, self.matrix.rescaled)


@dataclass(frozen=True)
class Round:
    """One round's block and its image under the operator, as a file of each per column panel."""

    files: Folder
    number: int
    panels: list[tuple[int, int]]

    @property
    def prefix(self) -> str:
        return f"round-{self.number:03}"

    @property
    def parts(self) -> dict[str, slice]:
        return {f"{self.prefix}.columns-{start:04}-{stop:04}": slice(start, stop) for start, stop in self.panels}

    def blocks(self, kind: str, span: slice) -> Iterator[tuple[slice, np.ndarray]]:
        """A range of rows across all panels, a block at a time."""
        for rows in blocks_of(span):
            # Mapped anew for each block, so that pages already read stop counting as memory.
            own = slice(rows.start - span.start, rows.stop - span.start)
            yield rows, np.hstack([self.files.rows(f"{name}.{kind}", span)[own] for name in self.parts])

    def rotated(self, kind: str, rotation: np.ndarray, count: int) -> np.ndarray:
        panel = aligned_panel(count, rotation.shape[1])
        for span, block in self.blocks(kind, slice(0, count)):
            np.matmul(block, rotation, out=panel[span])
        return panel


def _cost(sizes: Sizes, settings: Settings, variant: Variant, panel_width: int) -> Cost:
    matrix = MatrixSizes.of(sizes, settings.neighbours, variant)
    words = sizes.words
    block = variant.block_width(settings.dim, words)
    (passes, rounds) = (2, 1) if variant.anchored else (1.3 * words**0.33, 6)
    anchors = variant.anchored * (3 + 60 / panel_width) * sizes.values / REFERENCE_RATE
    # A narrow panel reads W' more often, and a wide one outgrows the cache.
    one_pass = block * (matrix.entries * (0.25e-9 + 3e-9 / panel_width + 6e-13 * panel_width) + anchors)
    seconds = passes * one_pass + rounds * words * block * (6 * block / REFERENCE_RATE + 3e-8)
    memory = panel_width * (8.0 * words + 4 * 16384) + 24 * words + 8 * sizes.rows + 6 * matrix.listed + 60 * MIB
    disk = 2.0 * (words - matrix.placed) * settings.dim
    longest = seconds * min(1, panel_width / block)
    return Cost(memory, task_count(block, panel_width), disk, seconds, longest, in_waves=True)


@stage_kind("solve", version=3, cost=_cost, gives="vectors")
def solve(
    executor: StageExecutor,
    layout: Layout,
    matrix: WeightMatrix,
    prepared: Sequence[Prepared],
    gcca: Gcca,
    variant: Variant,
    settings: Settings,
    panel_width: int,
) -> Vectors:
    """Find the lowest eigenvectors over the whole union, and write the unit rows of the layout's solved words.

    `panel_width` changes only speed and memory.
    """
    problem = Problem(layout, matrix, prepared, gcca, variant, settings.tolerance or variant.tolerance)
    if variant.anchored:
        warn_if_short(gcca.rank, settings.dim)
    own = (variant.balance, settings.dim, problem.tolerance, settings.max_rounds, settings.seed)
    with executor.stage(matrix.key, gcca.key, *own, returns=SolveResult) as stage:
        parts = RowParts(stage.files, layout.solved, min(16384, part_rows(layout.solved)))
        if not stage.done:
            last, ritz = _iterate(stage, problem, settings, panel_width)
            wanted, scales = _wanted(problem, settings, ritz)
            rotation = (ritz.rotation[:, wanted] * scales).astype(np.float32)
            stage.map(_write_rows, parts.ranges, last, rotation, problem.layout.counted, detail="writing rows")
            stage.discard("round-")
    if not stage.result["converged"]:
        log.warning(
            f"the eigensolver stopped after {settings.max_rounds} rounds at an error of {stage.result['error']:.3g}, "
            f"short of the tolerance {problem.tolerance:g}; raise --max-rounds to go further"
        )
    return Vectors(stage.key, parts, settings.dim)


def _wanted(problem: Problem, settings: Settings, ritz: eigen.Ritz) -> tuple[slice, np.ndarray]:
    """The result's eigenvectors and their scales. The first is dropped, unless the constant one already is."""
    wanted = slice(0, settings.dim) if problem.matrix.rescaled else slice(1, settings.dim + 1)
    return wanted, np.maximum(1 - ritz.values[wanted], 1e-6) ** (_COLUMN_POWER * problem.variant.anchored)


def _iterate(
    stage: Stage[SolveResult], problem: Problem, settings: Settings, panel_width: int
) -> tuple[Round, eigen.Ritz]:
    count = problem.layout.counted
    tolerance = problem.tolerance
    width = problem.variant.block_width(settings.dim, count - problem.matrix.rescaled)
    precise = tolerance < problem.variant.tolerance  # float32 Gram matrices would hide a smaller error
    panels = [(start, min(start + panel_width, width)) for start in range(0, width, panel_width)]
    state = stage.checkpoint()
    if state is None:
        first = Round(stage.files, 0, panels)
        leaning = _placed_partitions(problem)
        stage.map(_sum_load, leaning, problem)
        stage.map(_start_panel, first.parts, problem, list(leaning), settings.seed, detail="start")
        state = {"number": 0, "panels": panels, "top": None, "errors": [], "residuals": [], "degrees": []}
    while True:
        current = Round(stage.files, state["number"], state["panels"])
        ranges = {f"{current.prefix}.gram-{name}": span for name, span in gram_ranges(count, 32).items()}
        stage.map(_sum_panel_grams, ranges, current, problem, precise)
        stage.save_checkpoint(state, current.prefix)
        if current.number:
            stage.discard(Round(stage.files, current.number - 1, []).prefix)
        grams = summed(stage.files, ranges)
        if not np.isfinite(grams).all():
            raise LlmeError("the eigensolver diverged; try another --seed")
        ritz = eigen.rayleigh_ritz(grams)
        wanted, scales = _wanted(problem, settings, ritz)
        error = eigen.relative_error(ritz, wanted, scales, state["top"] or 1)
        residual = ritz.residuals[wanted].max()
        errors = [*state["errors"], error]
        residuals = [*state["residuals"], float(residual)]
        if error <= tolerance or current.number == settings.max_rounds:
            stage.result = SolveResult(
                error=error,
                residual=residuals[-1],
                converged=error <= tolerance,
                error_by_round=errors,
                residual_by_round=residuals,
                degrees=state["degrees"],
                largest_eigenvalue=state["top"],
            )
            return current, ritz
        top = stage.one(_bound_spectrum, problem, settings.seed, name="bound")["top"]
        # Preconditioning may raise the bound by as much as a column's own value.
        bound = top + (0 if problem.variant.anchored else ritz.values[-1])
        chosen = eigen.choose_filter(ritz, wanted.stop - 1, bound, error, tolerance)
        following = Round(stage.files, current.number + 1, panels)
        rotation = ritz.rotation.astype(np.float32)
        pairs = {name: (ritz.values[columns], rotation[:, columns].copy()) for name, columns in following.parts.items()}
        detail = f"round {following.number}, from error {error:.3g}"
        stage.map(_filter_panel, pairs, current, problem, chosen, detail=detail)
        state = {
            "number": following.number,
            "panels": panels,
            "top": top,
            "degrees": [*state["degrees"], chosen.degree],
        }
        state |= {"errors": errors, "residuals": residuals}


def _bound_spectrum(part: Part, problem: Problem, seed: int) -> dict[str, float]:
    operator = problem.operator()
    part.save("round-stiffness", stiffness := operator.stiffness())
    return {"top": eigen.largest_eigenvalue(operator, stiffness, seed)}


def _placed_partitions(problem: Problem) -> dict[str, list[str]]:
    """The partitions of W' that hold counted placed words, in a few groups."""
    layout = problem.layout
    ranges = problem.matrix.parts.ranges
    names = [name for name, span in ranges.items() if layout.solved <= span.start < layout.counted]
    return {f"round-load-{group}": names[group::_LOAD_TASKS] for group in range(min(_LOAD_TASKS, len(names)))}


def _sum_load(part: Part, names: list[str], problem: Problem) -> None:
    """For each shared word, the placed words' weights on it, relative to its own importance."""
    importance = problem.layout.importance()
    load = np.zeros(problem.layout.shared)
    for span, each in problem.matrix.partitions(names):
        each.add_column_sums(load, importance[span][each.rows] * each.values)
    part.save(part.name, (load / importance[: len(load)]).astype(np.float32))


def _start_panel(part: Part, columns: slice, problem: Problem, loads: list[str], seed: int) -> None:
    """Start from the gcca solution, filled up with random columns. The anchored problem takes one step from there."""
    operator = problem.operator()
    count = problem.layout.counted
    width = columns.stop - columns.start
    panel, image = (aligned_panel(count, width) for _ in range(2))
    panel[:] = image[:] = 0
    missing = (0, width - len(agreements := problem.gcca.values()[columns]))
    for anchor, linear_map in zip(operator.anchors, problem.gcca.maps(len(problem.sources)), strict=True):
        anchor.add_image(panel, np.pad(linear_map[:, columns], ((0, 0), missing)))
    panel /= problem.layout.importance()[:, None]
    # A column is constant past the sources' rank, and where their vectors are all the same.
    sample = panel[:: -(-count // 4096)]
    for column in np.flatnonzero(np.ptp(sample, axis=0) <= 1e-4 * np.abs(sample).max(axis=0)).tolist():
        panel[:, column] = np.random.default_rng([seed, columns.start + column]).standard_normal(count, np.float32)
    if problem.variant.anchored:
        load = np.zeros(count, np.float32)
        if loads:
            load[: problem.layout.shared] = np.maximum(summed(part.work.files, loads), 0)
        # Random columns are given an agreement that keeps them from shrinking to nothing.
        operator.correct(panel, image, np.pad(agreements, missing, constant_values=1), load)
    elif columns.start == 0 and not problem.matrix.rescaled:
        panel[:, 0] += panel[:, 0].std()  # gcca is centred, but the paper's first eigenvector is nearly constant
    operator.deflate(panel)
    operator.apply(panel, image)
    part.save(f"{part.name}.block", panel)
    part.save(f"{part.name}.image", image)


def _filter_panel(
    part: Part, pairs: tuple[np.ndarray, np.ndarray], before: Round, problem: Problem, chosen: eigen.Filter
) -> None:
    (values, rotation) = pairs
    stiffness = part.work.files.array("round-stiffness")
    panel, image = (before.rotated(kind, rotation, problem.layout.counted) for kind in ("block", "image"))
    panel, image = eigen.filter_panel(problem.operator(), panel, image, values, stiffness, chosen)
    part.save(f"{part.name}.block", panel)
    part.save(f"{part.name}.image", image)


def _sum_panel_grams(part: Part, span: slice, current: Round, problem: Problem, precise: bool) -> None:
    pairs = zip(current.blocks("block", span), current.blocks("image", span), strict=True)
    grams = (
        eigen.block_grams(block, image, problem.importance(rows), precise=precise)
        for (rows, block), (_, image) in pairs
    )
    part.save(part.name, sum(grams, next(grams)))


def _write_rows(part: Part, span: slice, last: Round, rotation: np.ndarray, count: int) -> None:
    # An eigenvector's sign is arbitrary; the same few rows settle it for every partition.
    sample = (next(last.blocks("block", slice(0, min(64, count))))[1] @ rotation).astype(np.float64)
    rotation = rotation * np.where((sample**3).sum(axis=0) < 0, -1, 1).astype(np.float32)
    blocks = (compact_rows(block @ rotation) for _, block in last.blocks("block", span))
    part.save_blocks(part.name, (span.stop - span.start, rotation.shape[1]), np.int16, blocks)
