"""The two eigenproblems of locally linear meta-embedding, which one solver serves. docs/method.md states both."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from llme_dask.config.settings import ANCHORED_TOLERANCE, LLE_TOLERANCE
from llme_dask.engine.executor import Stage
from llme_dask.kernels.eigen import Ritz
from llme_dask.kernels.operator import Anchor, Operator
from llme_dask.partitions.blocks import summed
from llme_dask.stages.index.layout import LaidOut, Layout
from llme_dask.stages.solve.gcca import Gcca
from llme_dask.stages.weights.matrix import WeightMatrix
from llme_dask.store import Folder, Part

STRIP = 16  # panels are whole strips of columns, so that rows fill cache lines
HELD_BYTES = 32 << 20
_FEWEST_SPARE = 20
_BALANCE = 12.0  # μ: how much the sources' own vectors count beside the neighbours
_COLUMN_POWER = 0.85
_SUMMING_TASKS = 8


@dataclass(frozen=True)
class Problem(ABC):
    """An operator's stored parts, and all that the solver does differently for it."""

    layout: Layout
    matrix: WeightMatrix
    sources: Sequence[LaidOut]
    gcca: Gcca  # the solver starts from it

    default_tolerance: ClassVar[float]
    spare_share: ClassVar[float]  # of columns beyond the wanted ones, which speed the last of those up

    @classmethod
    def block_width(cls, dim: int) -> int:
        """How many columns the solver carries, if there are as many words."""
        width = dim + max(_FEWEST_SPARE, int(cls.spare_share * dim))
        return width + -width % STRIP

    def wanted(self, dim: int) -> slice:
        """The result's eigenvectors. The first is dropped, unless the constant one is projected out already."""
        return slice(0, dim) if self.matrix.rescaled else slice(1, dim + 1)

    def anchors(self) -> list[Anchor]:
        layout = self.layout
        return [
            Anchor(
                shards=partial(source.parts.each, slice(0, layout.solver_rows[number])),
                rows=layout.rows_of(number),
                weights=layout.anchor_weights(number),
                whitener=self.gcca.whitener(number),
            )
            for number, source in enumerate(self.sources)
        ]

    def _operator(self, anchors: Sequence[Anchor], balance: float) -> Operator:
        partitions: Any = self.matrix.partitions
        if 8 * self.matrix.entries <= HELD_BYTES:  # mapping small files for every pass would cost more than the pass
            partitions = list(self.matrix.partitions()).copy
        return Operator(partitions, self.importance(), anchors, balance, self.matrix.rescaled)

    @abstractmethod
    def operator(self) -> Operator: ...

    @abstractmethod
    def importance(self, span: slice = slice(None)) -> np.ndarray:
        """The diagonal of Ω."""

    @abstractmethod
    def column_scales(self, eigenvalues: np.ndarray) -> np.ndarray:
        """What the eigenvectors are multiplied by."""

    @abstractmethod
    def preconditioner(self, operator: Operator) -> np.ndarray:
        """A number of at least 1 for each word, by which the filter divides its residual."""

    @abstractmethod
    def filter_bound(self, largest_eigenvalue: float, ritz: Ritz) -> float:
        """The highest eigenvalue that the filter must expect."""

    def prepare_start(self, stage: Stage[Any]) -> list[str]:
        """Store what `improve_start` needs, and return those files' names."""
        return []

    @abstractmethod
    def improve_start(
        self,
        operator: Operator,
        panel: np.ndarray,
        scratch: np.ndarray,
        columns: slice,
        files: Folder,
        names: list[str],
    ) -> None:
        """Move these `columns` of the gcca solution nearer to the eigenvectors, in place."""


class PaperProblem(Problem):
    """The lowest eigenvectors of (I - W')ᵀ(I - W')."""

    default_tolerance = LLE_TOLERANCE
    spare_share = 0.25  # its eigenvalues crowd together

    def operator(self) -> Operator:
        return self._operator(anchors=[], balance=0.0)

    def importance(self, span: slice = slice(None)) -> np.ndarray:
        return np.ones_like(self.layout.importance()[span])

    def column_scales(self, eigenvalues: np.ndarray) -> np.ndarray:
        return np.ones_like(eigenvalues)

    def preconditioner(self, operator: Operator) -> np.ndarray:
        return operator.hub_preconditioner()

    def filter_bound(self, largest_eigenvalue: float, ritz: Ritz) -> float:
        # Preconditioning may raise the bound by as much as a column's own value.
        return largest_eigenvalue + ritz.values[-1]

    def improve_start(
        self,
        operator: Operator,
        panel: np.ndarray,
        scratch: np.ndarray,
        columns: slice,
        files: Folder,
        names: list[str],
    ) -> None:
        if columns.start == 0 and not self.matrix.rescaled:
            panel[:, 0] += panel[:, 0].std()  # gcca is centred, but the first eigenvector is nearly constant


class AnchoredProblem(Problem):
    """The same, weighted by importance, with each word also held near a linear image of its source vectors."""

    default_tolerance = ANCHORED_TOLERANCE
    spare_share = 0.0

    def operator(self) -> Operator:
        return self._operator(self.anchors(), _BALANCE)

    def importance(self, span: slice = slice(None)) -> np.ndarray:
        return np.array(self.layout.importance()[span])

    def column_scales(self, eigenvalues: np.ndarray) -> np.ndarray:
        return np.maximum(1 - eigenvalues, 1e-6) ** _COLUMN_POWER

    def preconditioner(self, operator: Operator) -> np.ndarray:
        return np.ones(self.layout.sampled_end, np.float32)  # this operator is too near to I to gain from one

    def filter_bound(self, largest_eigenvalue: float, ritz: Ritz) -> float:
        return largest_eigenvalue

    def prepare_start(self, stage: Stage[Any]) -> list[str]:
        """Sum the weights that the sampled words put on each landmark."""
        layout = self.layout
        ranges = self.matrix.parts.ranges
        names = [name for name, span in ranges.items() if span.start >= layout.solved_end]
        n_tasks = min(_SUMMING_TASKS, len(names))
        groups = {f"round-incoming-{task}": names[task::_SUMMING_TASKS] for task in range(n_tasks)}
        stage.map(_sum_incoming_weights, groups, layout, self.matrix)
        return list(groups)

    def improve_start(
        self,
        operator: Operator,
        panel: np.ndarray,
        scratch: np.ndarray,
        columns: slice,
        files: Folder,
        names: list[str],
    ) -> None:
        """gcca solves the anchors' term exactly, and one Jacobi step brings in the neighbours' term."""
        incoming = np.zeros(len(panel), np.float32)
        if names:
            incoming[: self.layout.landmarks_end] = np.maximum(summed(files, names), 0)
        # Random columns are given an agreement that keeps them from shrinking to nothing.
        agreements = np.ones(panel.shape[1])
        known = self.gcca.values()[columns]
        agreements[: len(known)] = known
        operator.jacobi_step(panel, scratch, agreements, incoming)


def _sum_incoming_weights(part: Part, names: list[str], layout: Layout, matrix: WeightMatrix) -> None:
    """Relative to each landmark's own importance."""
    importance = layout.importance()
    incoming = np.zeros(layout.landmarks_end)
    for span, partition in matrix.partitions(names):
        partition.add_column_sums(incoming, importance[span][partition.rows] * partition.values)
    part.save(part.name, (incoming / importance[: len(incoming)]).astype(np.float32))
