"""Ranks one language's words as translations of another's."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice
from typing import NamedTuple

import numpy as np

from llme_dask.kernels.rows import row_ranges
from llme_dask.result.words import Neighbours, Words

_CANDIDATES = 30
_COMMON_WORDS = 10_000
_HUB_NEIGHBOURS = 10
_SPELLING_GAIN = 0.15
_CHANCE_LIKENESS = 0.4  # unrelated words are spelt about this much alike
_RARITY_LOSS = 0.05
_RARITY_LOSS_ESTIMATED = 0.02  # where a language's ranks are estimated, and not its sources' own
_COMMONEST = 100  # ranks below this hardly differ
_BLOCK = 1024


class Candidates(NamedTuple):
    """The words nearest to one word of another language."""

    words: list[str]
    csls: np.ndarray  # twice the cosine, less the candidate's mean cosine to the other language's nearest common words
    hints: np.ndarray  # a gain for a like spelling, and a loss for being rarer than the word

    def best(self, n: int, *, hinted: bool = True) -> Neighbours:
        """The `n` best with their scores, in one spelling each."""
        scores = self.csls + self.hints if hinted else self.csls
        spellings = dict[str, tuple[str, float]]()
        for place in np.argsort(-scores, kind="stable"):
            spellings.setdefault(self.words[place].lower(), (self.words[place], float(scores[place])))
        return list(islice(spellings.values(), n))


class Translator:
    """Finds the words of `target` that may translate words of `source`. Both are languages of one version."""

    def __init__(self, source: Words, target: Words) -> None:
        self._source = source
        self._target = target
        self._common = source.take(source.common_rows[:_COMMON_WORDS])
        are_ranked = all(any(each.manifest["overlap"]["frequency_order"]) for each in (source, target))
        self._rarity_loss = _RARITY_LOSS if are_ranked else _RARITY_LOSS_ESTIMATED

    def candidates(self, words: Sequence[str], n: int = 1) -> Iterator[Candidates]:
        """Enough of each word's candidates to choose `n` from. An unknown word's vector is guessed."""
        for span in row_ranges(len(words), _BLOCK):
            queries = np.array([self._source.vector(word) for word in words[span]])
            nearest = self._target.neighbours(queries, max(_CANDIDATES, 3 * n))
            hubness = self._hubness(list({word for near in nearest for word, _ in near}))
            for word, near in zip(words[span], nearest, strict=True):
                others = [other for other, _ in near]
                csls = np.array([2 * cosine - hubness[other] for other, cosine in near])
                yield Candidates(others, csls, self._hints(word, others))

    def _hubness(self, candidates: list[str]) -> dict[str, float]:
        """Each candidate's mean cosine to its nearest among the source language's common words."""
        k = min(_HUB_NEIGHBOURS, len(self._common))
        means = []
        for span in row_ranges(len(candidates), _BLOCK):
            cosines = self._target[candidates[span]] @ self._common.T
            means += np.partition(cosines, -k, axis=1)[:, -k:].mean(axis=1).tolist()
        return dict(zip(candidates, means, strict=True))

    def _hints(self, word: str, others: list[str]) -> np.ndarray:
        likeness = np.array([SequenceMatcher(None, word.lower(), other.lower()).ratio() for other in others])
        (row,) = self._source.rows_of([word])
        rows = self._target.rows_of(others)
        rank = self._source.ranks[row] if row >= 0 else len(self._source)
        log_rank_ratio = np.log((self._target.ranks[rows] + _COMMONEST) / (rank + _COMMONEST))
        gain = _SPELLING_GAIN * np.maximum(likeness - _CHANCE_LIKENESS, 0)
        loss = self._rarity_loss * np.maximum(log_rank_ratio, 0)
        return gain - loss
