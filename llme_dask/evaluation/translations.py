"""Word translation: how often a word's first candidate is one that a dictionary gives it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self, TypeGuard

import numpy as np

from llme_dask.config.languages import Dictionary
from llme_dask.errors import LlmeError
from llme_dask.evaluation.task import Outcome
from llme_dask.formats.tables.links import read_links
from llme_dask.result.reader import Result
from llme_dask.result.translation import Translator


@dataclass(frozen=True)
class Translations:
    source: str
    target: str
    meanings: dict[str, set[str]]  # in lower case, since case is ignored in judging

    @classmethod
    def read(cls, dictionary: Dictionary) -> Self:
        meanings = defaultdict(set)
        for word, meaning, weight in read_links(dictionary.path):
            if weight > 0:
                meanings[word].add(meaning.lower())
        if not meanings:
            raise LlmeError(f"{dictionary.path} has no pair of a word and its translation")
        return cls(dictionary.source, dictionary.target, dict(meanings))

    def suits(self, result: Result | None) -> TypeGuard[Result]:
        return result is not None and {self.source, self.target} <= set(result.languages)

    def evaluate(self, result: Result) -> list[Outcome]:
        """The outcomes with spelling and frequency as hints, and from the vectors alone.

        A word is covered if the result has it and one of its translations. Any other counts as wrong.
        """
        source = result.in_language(self.source)
        target = result.in_language(self.target)
        offered = set(map(str.lower, target.words))
        asked = self._spellings(source)
        covered = [word for word in asked if self.meanings[word] & offered]
        found = dict(
            zip(covered, Translator(source, target).candidates([asked[word] for word in covered]), strict=True)
        )

        def is_right(word: str, hinted: bool) -> bool:
            best = found[word].best(1, hinted=hinted) if word in found else []
            return any(other.lower() in self.meanings[word] for other, _ in best)

        answers = [np.array([is_right(word, hinted) for word in self.meanings]) for hinted in (True, False)]
        return [Outcome(float(each.mean()), len(covered) / len(each), each) for each in answers]

    def _spellings(self, source: Result) -> dict[str, str]:
        """The stored spelling of each known word. A dictionary all in lower case means the commonest, as in a run."""
        is_cased = any(word != word.lower() for word in self.meanings)
        commonest = {word.lower(): word for word in map(source.words.__getitem__, source.common_rows[::-1].tolist())}
        found = {word: word if is_cased and word in source else commonest.get(word.lower()) for word in self.meanings}
        return {word: spelling for word, spelling in found.items() if spelling}
