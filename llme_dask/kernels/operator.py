"""The operator whose lowest eigenvectors are the meta-embedding. docs/method.md derives it.

It acts on P, not on Y = Ω^½ P, so it is symmetric in the inner product that Ω weights.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from llme_dask.kernels.linear import mapped
from llme_dask.kernels.rows import row_ranges
from llme_dask.kernels.sparse_product import add_local_term, add_rows, blend_rows, take_rows

_BLOCK = 2048


class Anchor(NamedTuple):
    """One source's pull on the words that it has."""

    vectors: np.ndarray  # (n_source_words, dim)
    rows: np.ndarray  # (n_source_words,) their union rows
    pull: np.ndarray  # (n_words,) the diagonal of D, by union row
    whitener: np.ndarray  # (dim + 1, dim)

    def fit(self, panel: np.ndarray) -> np.ndarray:
        """The (dim + 1, width) ridge map from this source to the panel."""
        moments = np.zeros((len(self.whitener), panel.shape[1]))
        for span in row_ranges(len(self.rows), _BLOCK):
            pulled = take_rows(panel, self.rows[span], self.pull)
            moments[:-1] += self.vectors[span].T @ pulled
            moments[-1] += np.ones(len(pulled), np.float32) @ pulled
        return self.whitener @ (self.whitener.T @ moments)

    def add_image(self, total: np.ndarray, linear_map: np.ndarray) -> None:
        linear_map = linear_map.astype(np.float32)
        for span in row_ranges(len(self.rows), _BLOCK):
            add_rows(total, self.rows[span], self.pull, mapped(self.vectors[span], linear_map))


@dataclass(frozen=True)
class Operator:
    partitions: Callable[[], Iterable[tuple[int, np.ndarray, np.ndarray, np.ndarray]]]  # of W'
    importance: np.ndarray  # (n_words,) the diagonal of Ω
    anchors: Sequence[Anchor]
    balance: float  # μ; 0 gives the paper's (I - W')ᵀ(I - W')

    def apply(
        self, panel: np.ndarray, total: np.ndarray, *, scale: float = 1, shift: float = 0, keep: float = 0
    ) -> None:
        """Set `total` to `scale * (H - shift) panel + keep * total`, in place."""
        mu, weights = self.balance, self.importance
        blend_rows(
            total, weights * np.float32(keep * (1 + mu) / scale), panel, weights * np.float32(mu - shift * (1 + mu))
        )
        for partition in self.partitions():
            add_local_term(*partition, weights, panel, total)
        for anchor in self.anchors if mu else ():
            anchor.add_image(total, -mu * anchor.fit(panel))
        total *= (np.float32(scale / (1 + mu)) / weights)[:, None]

    def deflate(self, panel: np.ndarray) -> None:
        """Project out the constant vector, which the anchored operator keeps but which says nothing."""
        if self.balance:
            sums = sum(
                (self.importance[span] @ panel[span]).astype(np.float64) for span in row_ranges(len(panel), _BLOCK)
            )
            panel -= (sums / self.importance.sum(dtype=np.float64)).astype(np.float32)
