"""How much each source and each word shapes the space. docs/method.md gives the reasons."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from llme_dask.kernels.rows import centred_rows

_TRUSTED_AGREEMENT = 0.1
_LEAST_TRUST = 0.01
_COPY_AGREEMENT = (0.8, 0.95)  # from independent, to the same


def agreement(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation between two sources' cosines, over all pairs of the same words, without forming the pairs."""
    first, second = (centred_rows(rows, rows.mean(axis=0)).astype(np.float64) for rows in (first, second))
    count = len(first)

    def covariance(left: np.ndarray, right: np.ndarray) -> float:
        means = np.prod([(np.square(rows.sum(axis=0)).sum() - count) for rows in (left, right)]) / (count**2 - count)
        return float(np.square(left.T @ right).sum() - count - means)

    spreads = covariance(first, first), covariance(second, second)
    # Identical vectors have no spread, and so agree with nothing.
    return covariance(first, second) / np.sqrt(np.prod(spreads)) if min(spreads) > 1e-6 * count**2 else 0.0


@dataclass(frozen=True)
class Influence:
    """Methods take `present`, (n_words, n_sources) bool."""

    given: tuple[float, ...]  # the user's weights
    trust: tuple[float, ...]  # low for a source that agrees with no other
    copies: tuple[float, ...]  # how many other sources say the same
    encoders: int = 0  # how many of the last sources are encoders

    @classmethod
    def even(cls, sources: int) -> Self:
        return cls((1.0,) * sources, (1.0,) * sources, (0.0,) * sources)

    @classmethod
    def learnt(cls, given: tuple[float, ...], agreements: np.ndarray, shared: np.ndarray, encoders: int = 0) -> Self:
        """From (n_sources, n_sources) `agreements`, NaN where unknown, and counts of `shared` words."""
        best = np.fmax.reduce(agreements, axis=1)
        trust = np.clip(np.nan_to_num(best / _TRUSTED_AGREEMENT, nan=1), _LEAST_TRUST, 1)
        sameness = np.interp(np.nan_to_num(agreements), _COPY_AGREEMENT, (0, 1))
        copies = (sameness * shared).sum(axis=1) / shared.diagonal()
        return cls(given, tuple((trust / trust.max()).round(2).tolist()), tuple(copies.round(2).tolist()), encoders)

    @property
    def votes(self) -> np.ndarray:
        """a: each source's vote, at most 1."""
        votes = np.multiply(self.given, self.trust)
        # The floor keeps the cube of a vote well inside float32.
        return np.maximum(votes / votes.max() / np.add(1, self.copies), 1e-4).astype(np.float32)

    def attestation(self, present: np.ndarray) -> np.ndarray:
        """m: the votes of the sources that have each word.

        An encoder answers for any string, so its vote is spread over the others, in proportion to their own.
        """
        votes = self.votes
        real = len(self.given) - self.encoders
        return present[:, :real] @ votes[:real] * (votes.sum() / votes[:real].sum())

    def importance(self, present: np.ndarray) -> np.ndarray:
        """ω: well-attested words count for more."""
        return self.attestation(present) ** 3

    def shares(self, present: np.ndarray) -> np.ndarray:
        """Each source's part in each word; rows sum to one."""
        return present * self.votes / (present @ self.votes)[:, None]

    def sole_source(self, present: np.ndarray) -> np.ndarray:
        """The one source that really knows each word, or -1 if several do. Copies and noise add no knowledge."""
        trust = present * np.array(self.trust, np.float32)
        evidence = trust @ np.reciprocal(np.add(1, self.copies, dtype=np.float32))
        return np.where(evidence <= 1.05 * trust.max(axis=1), trust.argmax(axis=1), -1)
