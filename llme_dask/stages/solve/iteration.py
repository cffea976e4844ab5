"""The distributed eigensolver: rounds of filtering column panels, and of Rayleigh-Ritz on row ranges."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self, TypedDict

import numpy as np

from llme_dask.config.settings import Settings
from llme_dask.engine.executor import Stage
from llme_dask.errors import LlmeError
from llme_dask.kernels import eigen
from llme_dask.kernels.rows import blocks_of
from llme_dask.kernels.sparse_product import aligned_panel
from llme_dask.partitions.blocks import gram_ranges, summed
from llme_dask.stages.solve.problems import Problem
from llme_dask.store import Folder, Part


class SolverOptions(NamedTuple):
    dim: int
    tolerance: float
    max_rounds: int
    seed: int

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.dim, settings.tolerance, settings.max_rounds, settings.seed)


class SolveResult(TypedDict):
    error: float
    residual: float
    converged: bool
    error_by_round: list[float]
    residual_by_round: list[float]
    degrees: list[int]
    largest_eigenvalue: float | None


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


def iterate(stage: Stage[SolveResult], problem: Problem, options: SolverOptions) -> tuple[Round, eigen.Ritz]:
    """Run rounds until the error is within the tolerance, and set the stage's result. Returns the last round."""
    wanted = problem.wanted(options.dim)
    panels = _panels(problem, options.dim, stage.executor.panel_width)
    state = stage.checkpoint()
    if state is None:
        names = problem.prepare_start(stage)
        first = Round(stage.files, 0, panels)
        stage.map(_start_panel, first.parts, problem, names, options.seed, detail="starting")
        state = {"number": 0, "panels": panels, "top": None, "errors": [], "residuals": [], "degrees": []}
    while True:
        current = Round(stage.files, state["number"], state["panels"])
        ritz = _rayleigh_ritz(stage, problem, current, options.tolerance)
        stage.save_checkpoint(state, current.prefix)
        if current.number:
            stage.discard(Round(stage.files, current.number - 1, []).prefix)
        error = eigen.relative_error(ritz, wanted, problem.column_scales(ritz.values[wanted]), state["top"] or 1)
        state["errors"].append(error)
        state["residuals"].append(float(ritz.residuals[wanted].max()))
        if error <= options.tolerance or current.number == options.max_rounds:
            break
        top = stage.one(_bound_spectrum, problem, options.seed, name="bound")["top"]
        chosen = eigen.choose_filter(ritz, wanted.stop - 1, problem.filter_bound(top, ritz), error, options.tolerance)
        following = Round(stage.files, current.number + 1, panels)
        rotation = ritz.rotation.astype(np.float32)
        pairs = {name: (ritz.values[columns], rotation[:, columns].copy()) for name, columns in following.parts.items()}
        detail = f"round {following.number}, to bring the error from {error:.3g} down to {options.tolerance:g}"
        stage.map(_filter_panel, pairs, current, problem, chosen, detail=detail)
        state |= {"number": following.number, "panels": panels, "top": top}
        state["degrees"].append(chosen.degree)
    stage.result = SolveResult(
        error=error,
        residual=state["residuals"][-1],
        converged=error <= options.tolerance,
        error_by_round=state["errors"],
        residual_by_round=state["residuals"],
        degrees=state["degrees"],
        largest_eigenvalue=state["top"],
    )
    return current, ritz


def _panels(problem: Problem, dim: int, panel_width: int) -> list[tuple[int, int]]:
    """The block's columns, cut into one panel for each task. Their width changes only speed and memory."""
    rank = problem.layout.sampled_end
    if problem.matrix.rescaled:
        rank -= 1  # the constant vector is projected out
    width = min(problem.block_width(dim), rank)
    return [(start, min(start + panel_width, width)) for start in range(0, width, panel_width)]


def _rayleigh_ritz(stage: Stage[SolveResult], problem: Problem, current: Round, tolerance: float) -> eigen.Ritz:
    precise = tolerance < problem.default_tolerance  # float32 Gram matrices would hide a smaller error
    spans = gram_ranges(problem.layout.sampled_end, 32)
    ranges = {f"{current.prefix}.gram-{name}": span for name, span in spans.items()}
    stage.map(_sum_panel_grams, ranges, current, problem, precise)
    grams = summed(stage.files, ranges)
    if not np.isfinite(grams).all():
        raise LlmeError("the eigensolver diverged; try another --seed")
    return eigen.rayleigh_ritz(grams)


def _sum_panel_grams(part: Part, span: slice, current: Round, problem: Problem, precise: bool) -> None:
    pairs = zip(current.blocks("block", span), current.blocks("image", span), strict=True)
    grams = (
        eigen.block_grams(block, image, problem.importance(rows), precise=precise)
        for (rows, block), (_, image) in pairs
    )
    part.save(part.name, sum(grams, next(grams)))


def _start_panel(part: Part, columns: slice, problem: Problem, prepared: list[str], seed: int) -> None:
    """Start from the gcca solution, filled up with random columns."""
    operator = problem.operator()
    count = problem.layout.sampled_end
    width = columns.stop - columns.start
    panel = aligned_panel(count, width)
    image = aligned_panel(count, width)
    panel[:] = 0
    image[:] = 0
    missing = width - len(problem.gcca.values()[columns])
    for anchor, linear_map in zip(problem.anchors(), problem.gcca.maps(len(problem.sources)), strict=True):
        anchor.add_image(panel, np.pad(linear_map[:, columns], ((0, 0), (0, missing))))
    panel /= problem.layout.importance()[:, None]
    # A column is constant past the sources' rank, and where their vectors are all the same.
    sample = panel[:: -(-count // 4096)]
    for column in np.flatnonzero(np.ptp(sample, axis=0) <= 1e-4 * np.abs(sample).max(axis=0)).tolist():
        panel[:, column] = np.random.default_rng([seed, columns.start + column]).standard_normal(count, np.float32)
    problem.improve_start(operator, panel, image, columns, part.work.files, prepared)
    operator.deflate(panel)
    operator.apply(panel, image)
    part.save(f"{part.name}.block", panel)
    part.save(f"{part.name}.image", image)


def _bound_spectrum(part: Part, problem: Problem, seed: int) -> dict[str, float]:
    operator = problem.operator()
    preconditioner = problem.preconditioner(operator)
    part.save("round-preconditioner", preconditioner)
    return {"top": eigen.largest_eigenvalue(operator, preconditioner, seed)}


def _filter_panel(
    part: Part, ritz_pairs: tuple[np.ndarray, np.ndarray], before: Round, problem: Problem, chosen: eigen.Filter
) -> None:
    values, rotation = ritz_pairs
    preconditioner = part.work.files.array("round-preconditioner")
    panel = before.rotated("block", rotation, problem.layout.sampled_end)
    image = before.rotated("image", rotation, problem.layout.sampled_end)
    panel, image = eigen.filter_panel(problem.operator(), panel, image, values, preconditioner, chosen)
    part.save(f"{part.name}.block", panel)
    part.save(f"{part.name}.image", image)
