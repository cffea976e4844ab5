"""How much each word shapes the space, and how a word's sources share it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Influence:
    """Methods take `present`, (n_words, n_sources) bool."""

    source_weights: tuple[float, ...]

    def importance(self, present: np.ndarray) -> np.ndarray:
        """ω: well-attested words count for more."""
        return present.sum(axis=1, dtype=np.float32) ** 2

    def shares(self, present: np.ndarray) -> np.ndarray:
        """Each source's part in each word; rows sum to one."""
        weights = present * np.float32(self.source_weights)
        return weights / weights.sum(axis=1, keepdims=True)
