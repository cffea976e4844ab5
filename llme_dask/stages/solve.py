"""Solve: the lowest eigenvectors, by rounds of filtering column panels and Rayleigh-Ritz on row ranges."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from llme_dask.config.settings import Settings
from llme_dask.engine.executor import Stage, StageExecutor, part_rows
from llme_dask.engine.tasks import JsonDict
from llme_dask.errors import LlmeError, log
from llme_dask.kernels import eigen
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.operator import Anchor, Operator
from llme_dask.kernels.rows import unit_rows
from llme_dask.kernels.sparse_product import aligned_panel
from llme_dask.stages.blocks import blocks_of, gram_ranges, summed
from llme_dask.stages.gcca import Gcca
from llme_dask.stages.prepare import Prepared
from llme_dask.stages.union import Layout
from llme_dask.stages.vectors import Vectors
from llme_dask.stages.weights import WeightMatrix
from llme_dask.store import Folder, Part, RowParts

BALANCE = 12.0
ANCHOR_RIDGE = 0.3
_COLUMN_POWER = 0.85
STRIP = 16  # panels are whole strips, so that rows fill cache lines
_FLOAT32_RESIDUAL = 0.01  # a smaller residual is lost in float32 Gram matrices


@dataclass(frozen=True)
class Problem:
    """Where the operator's parts are. A `balance` of 0 is the paper's problem."""

    layout: Layout
    matrix: WeightMatrix
    sources: Sequence[Prepared]
    gcca: Gcca
    influence: Influence
    balance: float

    def importance(self, span: slice = slice(None)) -> np.ndarray:
        present = self.layout.lookup()[span] >= 0
        return self.influence.importance(present) if self.balance else np.ones(len(present), np.float32)

    def operator(self, *, anchored: bool = True) -> Operator:
        importance, anchors = self.importance(), []
        if anchored:
            shares = self.influence.shares(self.layout.lookup() >= 0)
            anchors = [
                Anchor(source.vectors(), self.layout.rows_of(n), importance * shares[:, n], self.gcca.whitener(n))
                for n, source in enumerate(self.sources)
            ]
        return Operator(self.matrix.partitions, importance, anchors, self.balance)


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

    def rows(self, kind: str, span: slice) -> np.ndarray:
        # Mapped anew for each block, so that pages already read stop counting as memory.
        return np.hstack([self.files.array(f"{name}.{kind}", shared=False)[span] for name in self.parts])

    def rotated(self, kind: str, rotation: np.ndarray, count: int) -> np.ndarray:
        panel = aligned_panel(count, rotation.shape[1])
        for span in blocks_of(slice(0, count)):
            np.matmul(self.rows(kind, span), rotation, out=panel[span])
        return panel


def block_width(settings: Settings, words: int) -> int:
    """The wanted columns and about twenty spare ones, which speed the last wanted ones up."""
    spare = settings.dim + 20
    return min(spare + -spare % STRIP, words - (settings.method == "anchored"))


def solve(executor: StageExecutor, problem: Problem, settings: Settings, panel_width: int) -> Vectors:
    """Returns unit rows in the layout's order. `panel_width` changes only speed and memory."""
    own = (problem.balance, settings.dim, settings.tolerance, settings.max_rounds, settings.seed)
    with executor.stage("solve", problem.matrix.key, problem.gcca.key, *own) as stage:
        parts = RowParts(stage.files, problem.layout.count, part_rows(problem.layout.count))
        if not stage.done:
            last, ritz = _iterate(stage, problem, settings, panel_width)
            wanted = _wanted(problem, settings)
            scales = np.maximum(1 - ritz.values[wanted], 1e-6) ** _COLUMN_POWER if problem.balance else 1
            rotation = ritz.rotation[:, wanted] * scales
            stage.map(_write_rows, parts.ranges, last, rotation.astype(np.float32), detail="writing rows")
            stage.discard("round-")
    if not stage.result["converged"]:
        log.warning(
            f"the eigensolver stopped after {settings.max_rounds} rounds at residual {stage.result['residual']:.3g}, "
            f"short of the tolerance {settings.tolerance:g}; raise --max-rounds to go further"
        )
    return Vectors(stage.key, parts, settings.dim, problem.layout)


def _wanted(problem: Problem, settings: Settings) -> slice:
    """The paper drops the first eigenvector; the anchored problem has projected it out."""
    return slice(0, settings.dim) if problem.balance else slice(1, settings.dim + 1)


def _iterate(stage: Stage, problem: Problem, settings: Settings, panel_width: int) -> tuple[Round, eigen.Ritz]:
    width, precise = block_width(settings, problem.layout.count), settings.tolerance < _FLOAT32_RESIDUAL
    panels = [(start, min(start + panel_width, width)) for start in range(0, width, panel_width)]
    state = stage.checkpoint()
    if state is None:
        first = Round(stage.files, 0, panels)
        calls = {name: (_start_panel, columns, problem, settings.seed) for name, columns in first.parts.items()}
        top = stage.tasks({"bound": (_bound_spectrum, problem, settings.seed)} | calls, "start")[0]["top"]
        state = {"number": 0, "panels": panels, "top": top, "residuals": [], "degrees": []}
    while True:
        current = Round(stage.files, state["number"], state["panels"])
        ranges = {f"{current.prefix}.gram-{name}": span for name, span in gram_ranges(problem.layout.count).items()}
        stage.map(_sum_panel_grams, ranges, current, problem, precise)
        stage.save_checkpoint(state, current.prefix)
        if current.number:
            stage.discard(Round(stage.files, current.number - 1, []).prefix)
        grams = summed(stage.files, ranges)
        if not np.isfinite(grams).all():
            raise LlmeError("the eigensolver diverged; try another --seed")
        ritz = eigen.rayleigh_ritz(grams)
        residual = float(ritz.residuals[: _wanted(problem, settings).stop].max())
        residuals = [*state["residuals"], residual]
        # The start knows nothing of the neighbours, so it is always filtered once.
        converged = residual <= settings.tolerance and current.number > 0
        if converged or current.number == settings.max_rounds:
            stage.result = {"residual": residual, "converged": converged, "residual_by_round": residuals}
            stage.result |= {"degrees": state["degrees"], "largest_eigenvalue": state["top"]}
            return current, ritz
        chosen = eigen.choose_filter(ritz, state["top"], gain=min(max(1.5 * residual / settings.tolerance, 3), 30))
        following = Round(stage.files, current.number + 1, panels)
        rotations = {name: ritz.rotation[:, columns].astype(np.float32) for name, columns in following.parts.items()}
        detail = f"round {following.number}, from residual {residual:.3g}"
        stage.map(_filter_panel, rotations, current, problem, chosen, detail=detail)
        state = state | {"number": following.number, "panels": panels, "residuals": residuals}
        state["degrees"] = [*state["degrees"], chosen.degree]


def _bound_spectrum(part: Part, problem: Problem, seed: int) -> JsonDict:
    # The anchors only lower eigenvalues, so a bound without them holds, and is cheaper.
    return {"top": eigen.largest_eigenvalue(problem.operator(anchored=False), seed)}


def _start_panel(part: Part, columns: slice, problem: Problem, seed: int) -> None:
    """The gcca solution, filled up with random columns."""
    operator, count = problem.operator(), problem.layout.count
    panel, image = (aligned_panel(count, columns.stop - columns.start) for _ in range(2))
    panel[:] = image[:] = 0
    for anchor, linear_map in zip(operator.anchors, problem.gcca.maps(len(problem.sources)), strict=True):
        known = linear_map[:, columns]
        anchor.add_image(panel, np.pad(known, ((0, 0), (0, panel.shape[1] - known.shape[1]))))
    panel /= operator.importance[:, None]
    for column in range(max(columns.start, problem.gcca.rank), columns.stop):
        panel[:, column - columns.start] = np.random.default_rng([seed, column]).standard_normal(count, np.float32)
    if not problem.balance and columns.start == 0:
        panel[:, 0] += panel[:, 0].std()  # gcca is centred, but the paper's first eigenvector is nearly constant
    operator.deflate(panel)
    operator.apply(panel, image)
    part.save(f"{part.name}.block", panel)
    part.save(f"{part.name}.image", image)


def _filter_panel(part: Part, rotation: np.ndarray, before: Round, problem: Problem, chosen: eigen.Filter) -> None:
    panel, image = (before.rotated(kind, rotation, problem.layout.count) for kind in ("block", "image"))
    panel, image = eigen.filter_panel(problem.operator(), panel, image, chosen)
    part.save(f"{part.name}.block", panel)
    part.save(f"{part.name}.image", image)


def _sum_panel_grams(part: Part, span: slice, current: Round, problem: Problem, precise: bool) -> None:
    grams = (
        eigen.block_grams(current.rows("block", r), current.rows("image", r), problem.importance(r), precise=precise)
        for r in blocks_of(span)
    )
    part.save(part.name, sum(grams, next(grams)))


def _write_rows(part: Part, span: slice, last: Round, rotation: np.ndarray) -> None:
    # An eigenvector's sign is arbitrary; the same few rows settle it for every partition.
    sample = (last.rows("block", slice(0, 64)) @ rotation).astype(np.float64)
    rotation = rotation * np.where((sample**3).sum(axis=0) < 0, -1, 1).astype(np.float32)
    blocks = (unit_rows(last.rows("block", rows) @ rotation) for rows in blocks_of(span))
    part.save_blocks(part.name, (span.stop - span.start, rotation.shape[1]), np.float32, blocks)
