"""Analogy tasks: open questions (Google's), graded pairs (SemEval-2012 task 2) and labelled pairs (DiffVec)."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from llme_dask.evaluation.task import Outcome, WordPairs
from llme_dask.evaluation.word_vectors import WordVectors, unit
from llme_dask.kernels.procrustes import nearest_others

Pair = tuple[str, str]
# Sizes at which the sums below stay in the processor's cache.
_CANDIDATES_AT_ONCE = 2048
_QUESTIONS_AT_ONCE = 32
_MOST_COSINES = 2**24


@dataclass(frozen=True)
class Analogies:
    """Each question reads "a is to b as c is to d". Its words are always candidates."""

    questions: list[tuple[str, ...]]
    candidates: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.questions)

    def describe(self) -> str:
        return f"The share of {len(self):,} questions, such as man is to king as woman is to what, answered rightly."

    def words(self) -> set[str]:
        return {word for question in self.questions for word in question}.union(self.candidates)

    def among(self, candidates: Iterable[str]) -> Self:
        return replace(self, candidates=sorted(candidates))

    def within(self, known: Set[str]) -> Self:
        return replace(self, questions=[question for question in self.questions if set(question) <= known])

    def evaluate(self, lookup: WordVectors) -> Outcome:
        rows = lookup.rows_of(self.questions, 4)
        covered = (rows >= 0).all(axis=1)
        candidates = lookup.rows(sorted(self.words()))
        right = np.zeros(len(rows), bool)
        if covered.any():
            answers = cos_add(lookup.vectors, rows[covered, :3], candidates[candidates >= 0])
            right[covered] = answers == rows[covered, 3]
        return Outcome(right.mean(), covered.mean(), right)


def cos_add(vectors: np.ndarray, questions: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """For each row (a, b, c) of `questions`, the candidate nearest to b - a + c that is none of the three.

    Questions share few words, so each word's cosines are computed once and then only added. At the size of
    Google's set, that takes a third of the time of `exact_neighbours`.
    """
    asked, places = np.unique(questions.ravel(), return_inverse=True)
    a, b, c = places.reshape(-1, 3).T
    asked_vectors = vectors[asked]
    best = np.full(len(questions), -np.inf, np.float32)
    answers = np.full(len(questions), -1)
    width = max(1, min(_CANDIDATES_AT_ONCE, _MOST_COSINES // len(asked)))
    for first in range(0, len(candidates), width):
        offered = candidates[first : first + width]
        plus = asked_vectors @ vectors[offered].T
        minus = -plus
        itself = asked[:, None] == offered
        plus[itself] = -np.inf
        minus[itself] = -np.inf
        for start in range(0, len(questions), _QUESTIONS_AT_ONCE):
            block = slice(start, start + _QUESTIONS_AT_ONCE)
            sums = minus[a[block]]
            sums += plus[b[block]]
            sums += plus[c[block]]
            winners = sums.argmax(axis=1)
            tops = sums[np.arange(len(sums)), winners]
            better = tops > best[block]
            best[block][better] = tops[better]
            answers[block][better] = offered[winners[better]]
    return answers


class LabelledPairs(WordPairs[str]):
    def describe(self) -> str:
        return f"The share of {len(self):,} word pairs whose offset is nearest to that of a pair in the same relation."

    def evaluate(self, lookup: WordVectors) -> Outcome:
        """Give each pair the label of the other pair whose offset has the highest cosine with its own."""
        rows = lookup.rows_of(self.pairs, 2)
        covered = (rows >= 0).all(axis=1)
        right = np.zeros(len(rows), bool)
        if covered.sum() > 1:
            offsets = unit(lookup.vectors[rows[covered, 1]] - lookup.vectors[rows[covered, 0]])
            labels = np.array(self.truths)[covered]
            right[covered] = labels[nearest_others(offsets, 1)[:, 0]] == labels
        return Outcome(right.mean(), covered.mean(), right)


class MaxDiff(NamedTuple):
    """Four pairs, and the places of the one or more that most raters found the least and the most typical."""

    pairs: tuple[Pair, ...]
    least: tuple[int, ...]
    most: tuple[int, ...]

    def words(self) -> list[str]:
        return [word for pair in self.pairs for word in pair]


class Relation(NamedTuple):
    paradigms: list[Pair]
    questions: list[MaxDiff]


@dataclass(frozen=True)
class GradedRelations:
    relations: list[Relation]

    def __len__(self) -> int:
        return 2 * sum(len(relation.questions) for relation in self.relations)

    def describe(self) -> str:
        return f"The share of {len(self):,} picks of a relation's most or least typical pair that raters agree with."

    def words(self) -> set[str]:
        pairs = [pair for relation in self.relations for pair in relation.paradigms]
        pairs += [pair for relation in self.relations for question in relation.questions for pair in question.pairs]
        return {word for pair in pairs for word in pair}

    def within(self, known: Set[str]) -> Self:
        kept = (
            Relation(
                [pair for pair in paradigms if set(pair) <= known],
                [question for question in questions if set(question.words()) <= known],
            )
            for paradigms, questions in self.relations
        )
        return type(self)([relation for relation in kept if relation.paradigms and relation.questions])

    def evaluate(self, lookup: WordVectors) -> Outcome:
        right, covered = zip(*(_answer(relation, lookup) for relation in self.relations), strict=True)
        score = float(np.mean([answers.mean() for answers in right]))
        return Outcome(score, np.concatenate(covered).mean(), np.concatenate(right).ravel())


def _answer(relation: Relation, lookup: WordVectors) -> tuple[np.ndarray, np.ndarray]:
    """Whether each question's least and most typical pair were picked, and whether it was covered."""
    paradigms = lookup.rows_of(relation.paradigms, 2)
    paradigms = paradigms[(paradigms >= 0).all(axis=1)]
    rows = lookup.rows_of((question.words() for question in relation.questions), 8)
    covered = (rows.min(axis=1) >= 0) & (len(paradigms) > 0)
    pairs, places = np.unique(rows.reshape(-1, 2), axis=0, return_inverse=True)
    c, d = lookup.vectors[pairs.T]
    typical = np.zeros(len(pairs))
    for a, b in lookup.vectors[paradigms]:
        typical += np.einsum("pd,pd->p", unit(b - a + c), d)
    right = [
        (scores.argmin() in question.least, scores.argmax() in question.most)
        for question, scores in zip(relation.questions, typical[places.reshape(-1, 4)], strict=True)
    ]
    return np.array(right) & covered[:, None], covered
