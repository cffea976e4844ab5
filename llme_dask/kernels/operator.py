"""The operator whose lowest eigenvectors are the meta-embedding. docs/method.md derives it.

It acts on P, not on Y = Ω^½ P, so it is symmetric in the inner product that Ω weights.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from llme_dask.kernels.rows import blocks_of, row_ranges, step_of
from llme_dask.kernels.sparse_product import (
    ByColumn,
    add_local_term,
    add_rows,
    blend_rows,
    copy_scaled,
    take_rows,
)

_BLOCK = 512
_HUB_SQUARES = 0.3  # a word is a hub if the squares of the weights on it sum to more; a few in a hundred are
_HUB_SHARE = 0.03


class Anchor(NamedTuple):
    """One source's term: it holds the words that it has near a linear image of their vectors."""

    shards: Callable[[], Iterable[tuple[slice, np.ndarray]]]  # each one's source rows, and their vectors
    rows: np.ndarray  # (n_source_words,) their union rows
    weights: np.ndarray  # (n_source_words,) the diagonal of D
    whitener: np.ndarray  # (dim + 1, dim)

    def fit(self, panel: np.ndarray) -> np.ndarray:
        """The (dim + 1, width) ridge map from this source to the panel."""
        moments = np.zeros((len(self.whitener), panel.shape[1]))
        for span, vectors in self._blocks():
            moments += vectors.T @ take_rows(panel, self.rows[span], self.weights[span])
        return self.whitener @ (self.whitener.T @ moments)

    def add_image(self, total: np.ndarray, linear_map: np.ndarray) -> None:
        """Add D times the source's image under a (dim + 1, width) map to `total`."""
        linear_map = linear_map.astype(np.float32)
        for span, vectors in self._blocks():
            add_rows(total, self.rows[span], self.weights[span], vectors @ linear_map)

    def _blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Float32 rows with a final 1, in one buffer that stays in the cache."""
        buffer = np.ones((_BLOCK, len(self.whitener)), np.float32)
        for rows, stored in self.shards():
            for span in blocks_of(rows, _BLOCK):
                block = stored[span.start - rows.start : span.stop - rows.start]
                copy_scaled(block, step_of(stored), buffer)
                yield span, buffer[: len(block)]


@dataclass(frozen=True)
class Operator:
    partitions: Callable[[], Iterable[tuple[slice, ByColumn]]]  # of W'
    importance: np.ndarray  # (n_words,) the diagonal of Ω
    anchors: Sequence[Anchor]
    balance: float  # μ; 0 gives the paper's (I - W')ᵀ(I - W')
    rescaled: bool  # the rows of W' sum to one

    def apply(
        self, panel: np.ndarray, total: np.ndarray, *, scale: float = 1, shift: float = 0, keep: float = 0
    ) -> None:
        """Set `total` to `scale * (H - shift) panel + keep * total`, in place."""
        mu = self.balance
        weights = self.importance
        kept = weights * np.float32(keep * (1 + mu) / scale)
        diagonal = weights * np.float32(mu - shift * (1 + mu))
        blend_rows(total, kept, panel, diagonal)
        self._add_local_term(panel, total)
        for anchor in self.anchors:
            anchor.add_image(total, -mu * anchor.fit(panel))
        total *= (np.float32(scale / (1 + mu)) / weights)[:, None]

    def apply_unanchored(self, vector: np.ndarray) -> np.ndarray:
        """`H vector` less the anchors' term, for one (n_words,) column. That term only lowers eigenvalues."""
        total = np.zeros(len(vector), np.float32)
        self._add_local_term(vector[:, None], total[:, None])
        return (total / self.importance + self.balance * vector) / (1 + self.balance)

    def hub_preconditioner(self) -> np.ndarray:
        """(n_words,) a diagonal that is above 1 only for hubs, the words that very many others are rebuilt from.

        They alone give the paper's operator its largest eigenvalues.
        """
        squares = np.zeros(len(self.importance), np.float32)
        for _, partition in self.partitions():
            partition.add_column_sums(squares, partition.values**2)
        least_of_hub = _HUB_SQUARES
        if not self.rescaled:  # its weights are larger throughout, and the solver stalls if most words count as hubs
            least_of_hub = max(least_of_hub, float(np.quantile(squares, 1 - _HUB_SHARE)))
        return np.maximum(1, (1 + 2 * squares) / (1 + 2 * least_of_hub))

    def jacobi_step(self, panel: np.ndarray, total: np.ndarray, agreements: np.ndarray, incoming: np.ndarray) -> None:
        """Move eigenvectors of the anchors' term toward those of H, by one Jacobi step. `total` is overwritten.

        With the local term `L`, and `agreements` (width,) as their eigenvalues, a column `y` becomes
        `y - L y / (1 + incoming + μ agreement)`. `incoming` (n_words,) sums the weights that other words put on each,
        which raise the diagonal of `L`; without it the step would overshoot.
        """
        total[:] = 0
        self._add_local_term(panel, total)
        anchoring = (self.balance * agreements).astype(np.float32)
        for span in row_ranges(len(panel), _BLOCK):
            panel[span] -= total[span] / (self.importance[span, None] * (1 + incoming[span, None] + anchoring))

    def deflate(self, panel: np.ndarray) -> None:
        """Project out the constant vector, if it is an eigenvector. It says nothing."""
        if self.rescaled:
            sums = sum(
                (self.importance[span] @ panel[span]).astype(np.float64) for span in row_ranges(len(panel), _BLOCK)
            )
            panel -= (sums / self.importance.sum(dtype=np.float64)).astype(np.float32)

    def _add_local_term(self, panel: np.ndarray, total: np.ndarray) -> None:
        for partition in self.partitions():
            add_local_term(*partition, self.importance, panel, total)
