"""The two eigenproblems of locally linear meta-embedding. docs/method.md states both."""

from dataclasses import dataclass

STRIP = 16  # panels are whole strips, so that rows fill cache lines
_FEWEST_SPARE = 20


@dataclass(frozen=True)
class Variant:
    balance: float  # μ: how much the sources' own vectors count beside the neighbours
    tolerance: float
    spare_share: float  # the solver's columns beyond the wanted ones, which speed the last of those up

    @property
    def anchored(self) -> bool:
        return self.balance > 0

    def block_width(self, dim: int, words: int) -> int:
        """How many columns the solver carries."""
        width = dim + max(_FEWEST_SPARE, int(self.spare_share * dim))
        return min(width + -width % STRIP, words)


# The error bound is far above the true error for the anchored problem, and near it for the paper's, whose eigenvalues
# crowd together.
ANCHORED = Variant(balance=12.0, tolerance=0.25, spare_share=0)
PAPER = Variant(balance=0.0, tolerance=0.02, spare_share=0.25)
