"""Word translation: how often a word's first candidate is one that a dictionary gives it."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self, TypeGuard

import numpy as np
import pyarrow as pa

from llme_dask.config.languages import Dictionary
from llme_dask.errors import LlmeError
from llme_dask.evaluation.task import Outcome
from llme_dask.formats.tables.dictionaries import Term, read_dictionary
from llme_dask.formats.tables.dictionary_lookup import rows_of_terms
from llme_dask.result.reader import Result
from llme_dask.result.translation import Candidates, Translator

_CLEARLY_MORE = 1.2


@dataclass(frozen=True)
class Translations:
    source: str
    target: str
    path: str
    meanings: dict[Term, set[Term]]

    @classmethod
    def read(cls, dictionary: Dictionary) -> Self:
        meanings = defaultdict(set)
        for word, meaning in read_dictionary(dictionary):
            meanings[word].add(meaning)
        if not meanings:
            raise LlmeError(f"{dictionary.path} has no pair of a word and its translation")
        return cls(dictionary.source, dictionary.target, dictionary.path, dict(meanings))

    def suits(self, result: Result | None) -> TypeGuard[Result]:
        return result is not None and {self.source, self.target} <= set(result.languages)

    def evaluate(self, result: Result) -> list[Outcome]:
        """The outcomes with spelling and frequency as hints, and from the vectors alone.

        A word is covered if the result has it and one of its translations. Any other counts as wrong.
        """
        source = result.in_language(self.source)
        target = result.in_language(self.target)
        covered = self._covered(source, target)
        if len(self._covered(target, source)) > _CLEARLY_MORE * len(covered):
            raise LlmeError(
                f"{self.path} seems to have {self.target} first and {self.source} second; give it as --dictionary "
                f"{self.target} {self.source}, or name the languages of its columns in a header"
            )
        asked = [spelling for spelling, _ in covered.values()]
        found = dict(zip(covered, Translator(source, target).candidates(asked), strict=True))
        outcomes = []
        for hinted in (True, False):
            right = np.array(
                [word in covered and _is_right(found[word], covered[word][1], hinted) for word in self.meanings]
            )
            outcomes.append(Outcome(float(right.mean()), len(covered) / len(right), right))
        return outcomes

    def _covered(self, source: Result, target: Result) -> dict[Term, tuple[str, set[str]]]:
        """Each covered word's stored spelling, and those of its translations in lower case."""
        words = _stored_spellings(self.meanings.keys(), source)
        translations = _stored_spellings(set().union(*self.meanings.values()), target)
        covered = {}
        for word, spelling in words.items():
            right = {translations[meaning].lower() for meaning in self.meanings[word] if meaning in translations}
            if right:
                covered[word] = (spelling, right)
        return covered


def _is_right(candidates: Candidates, right: set[str], hinted: bool) -> bool:
    return any(word.lower() in right for word, _ in candidates.best(1, hinted=hinted))


def _stored_spellings(terms: Collection[Term], result: Result) -> dict[Term, str]:
    words = [result.words[row] for row in result.common_rows.tolist()]
    found = rows_of_terms(terms, [pa.array(words, pa.string())], str(result.language))
    return {term: words[rows[0]] for term, rows in found.items()}
