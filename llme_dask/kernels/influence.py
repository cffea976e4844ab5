"""How much each source and each word shapes the space. docs/method.md gives the reasons."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from llme_dask.kernels.rows import centred_rows

LEAST_AGREEMENT = 0.05  # real sources reach about twice this or more, and scrambled ones about 0
_TRUSTED_AGREEMENT = 0.1
_LEAST_TRUST = 0.01
_COPY_AGREEMENT = (0.8, 0.95)  # from independent, to the same


def agreement(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation between two sources' cosines, over all pairs of the same words, without forming the pairs."""
    first = centred_rows(first, first.mean(axis=0)).astype(np.float64)
    second = centred_rows(second, second.mean(axis=0)).astype(np.float64)
    first_variance = _cosine_covariance(first, first)
    second_variance = _cosine_covariance(second, second)
    if min(first_variance, second_variance) <= 1e-6 * len(first) ** 2:
        return 0.0  # a source whose vectors are all the same agrees with nothing
    return _cosine_covariance(first, second) / np.sqrt(first_variance * second_variance)


def _cosine_covariance(left: np.ndarray, right: np.ndarray) -> float:
    """Of two tables of unit rows, summed over all pairs of different rows. A row's cosine with itself is 1."""
    count = len(left)
    left_sum = np.square(left.sum(axis=0)).sum() - count
    right_sum = np.square(right.sum(axis=0)).sum() - count
    sum_of_products = np.square(left.T @ right).sum() - count
    return float(sum_of_products - left_sum * right_sum / (count**2 - count))


def unresolved_conflicts(agreements: np.ndarray) -> list[tuple[int, int]]:
    """The pairs of sources that agree on nothing, and of which the other sources outvote neither.

    A source is outvoted if it agrees with no other, while one that it was compared with has independent support.
    `agreements` is (n_sources, n_sources), with NaN on the diagonal and for the pairs that were not compared.
    """
    compared = ~np.isnan(agreements)
    agreeing = agreements >= LEAST_AGREEMENT
    _, groups = connected_components(agreeing)
    is_supported = (agreeing & (agreements < _COPY_AGREEMENT[1])).any(axis=1)
    is_outvoted = ~agreeing.any(axis=1) & compared[:, is_supported].any(axis=1)
    conflicts = compared & (groups[:, None] != groups) & ~is_outvoted[:, None] & ~is_outvoted
    return [(int(first), int(second)) for first, second in np.argwhere(np.triu(conflicts))]


@dataclass(frozen=True)
class Influence:
    """Each source's say in the merge. Methods take `present`, (n_words, n_sources) bool: which source has a word."""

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
        relative_trust = trust / trust.max()
        return cls(given, tuple(relative_trust.round(2).tolist()), tuple(copies.round(2).tolist()), encoders)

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
        tables = len(self.given) - self.encoders
        return present[:, :tables] @ votes[:tables] * (votes.sum() / votes[:tables].sum())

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
