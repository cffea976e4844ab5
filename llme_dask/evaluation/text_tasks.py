"""Tasks on texts: classification, rated sentence pairs and retrieval."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from llme_dask.evaluation.classification import TRAINING_ONLY, Vectors, classified_right, nonzero_rows
from llme_dask.evaluation.related_pairs import RelatedPairs
from llme_dask.evaluation.similarity import spearman
from llme_dask.evaluation.task import Outcome, WordTask
from llme_dask.evaluation.word_vectors import WordVectors
from llme_dask.formats.rows import composed
from llme_dask.kernels.rows import row_ranges
from llme_dask.result.text import TextEncoder

_COSINES_AT_ONCE = 2**22


def words_of(text: str) -> list[str]:
    """Cut a text into lower-case runs of letters and digits, with their inner hyphens and apostrophes."""
    text = text if text.isascii() else " ".join(map(composed, text.split()))
    # `\w` alone would cut Hindi at its vowels.
    marks = "" if text.isascii() else "".join(sorted(c for c in set(text) if unicodedata.category(c)[0] == "M"))
    run = rf"\w[\w{marks}]*"
    return re.findall(rf"{run}(?:['-]{run})*", text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


def tfidf(texts: Sequence[str]) -> sparse.csr_array:
    """Give each text a unit row of its words' log counts, times their inverse frequencies among the texts."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    if not any(map(words_of, texts)):
        return sparse.csr_array((len(texts), 1), dtype=np.float32)
    return sparse.csr_array(
        TfidfVectorizer(analyzer=words_of, sublinear_tf=True, dtype=np.float32).fit_transform(texts)
    )


@dataclass(frozen=True)
class TextTask(ABC):
    """A task that is scored from one vector for each of its texts."""

    texts: list[str]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def describe(self) -> str:
        """What the score measures, in a sentence."""

    @abstractmethod
    def score(self, vectors: Vectors) -> tuple[float, np.ndarray]:
        """The score and the answers, as in an `Outcome`, from (n_texts, dim) rows of unit length or zero."""

    def tested(self) -> list[str]:
        return self.texts

    def words(self) -> set[str]:
        return {word for text in self.texts for word in words_of(text)}

    def within(self, known: Set[str]) -> Self:
        """The same task, with only these words left in its texts."""
        return replace(self, texts=[" ".join(word for word in words_of(text) if word in known) for text in self.texts])

    def evaluate_encoder(self, encoder: TextEncoder) -> Outcome:
        return self.evaluate(encoder.encode(self.texts), encoder.vocabulary.row_of.keys())

    def evaluate(self, vectors: Vectors, known: Set[str]) -> Outcome:
        """Score the texts' vectors. Coverage is the share of the tested texts' words that are `known`."""
        covered = [word in known for text in self.tested() for word in words_of(text)]
        score, answers = self.score(vectors)
        return Outcome(score, sum(covered) / max(len(covered), 1), answers)


Task = WordTask | RelatedPairs | TextTask


@dataclass(frozen=True)
class LabelledTexts(TextTask):
    """A text is tested with its fold, by a model that was trained on all the texts outside that fold."""

    labels: list[str]
    folds: list[int]

    def __len__(self) -> int:
        return len(self.tested())

    def describe(self) -> str:
        return _describe_classes(len(self), self.labels)

    def tested(self) -> list[str]:
        return [text for text, fold in zip(self.texts, self.folds, strict=True) if fold != TRAINING_ONLY]

    def score(self, vectors: Vectors) -> tuple[float, np.ndarray]:
        right = classified_right(vectors, self.labels, self.folds)
        return right.mean(), right


@dataclass(frozen=True)
class RatedSentences(TextTask):
    """`texts` holds each pair's first sentence and then its second."""

    ratings: list[float]

    def __len__(self) -> int:
        return len(self.ratings)

    def describe(self) -> str:
        return f"How well cosines rank {len(self):,} rated sentence pairs (Spearman's correlation)."

    def score(self, vectors: Vectors) -> tuple[float, np.ndarray]:
        # Rounding noise must not rank the pairs whose two sentences have the same words.
        cosines = (vectors[::2].astype(np.float64) * vectors[1::2]).sum(axis=1).round(6)
        return spearman(cosines, np.array(self.ratings)), cosines


@dataclass(frozen=True)
class Retrieval(TextTask):
    """`texts` holds the documents and then the queries."""

    labels: list[str]  # for each document
    wanted: list[tuple[str, ...]]  # for each query, the labels of the documents that answer it

    def __len__(self) -> int:
        return len(self.wanted)

    def describe(self) -> str:
        return f"The share of {len(self):,} queries whose nearest of {len(self.labels):,} documents is a right one."

    def tested(self) -> list[str]:
        return self.texts[len(self.labels) :]

    def score(self, vectors: Vectors) -> tuple[float, np.ndarray]:
        documents = vectors[: len(self.labels)].T
        queries = vectors[len(self.labels) :]
        right: list[bool] = []
        for block in row_ranges(len(self), max(1, _COSINES_AT_ONCE // len(self.labels))):
            cosines = queries[block] @ documents
            cosines = cosines if isinstance(cosines, np.ndarray) else cosines.toarray()
            # A query that is as near to every document as to any other has found nothing.
            has_match = cosines.max(axis=1) > cosines.min(axis=1)
            found = zip(cosines.argmax(axis=1), has_match, self.wanted[block], strict=True)
            right += [matched and self.labels[nearest] in wanted for nearest, matched, wanted in found]
        return float(np.mean(right)), np.array(right)


@dataclass(frozen=True)
class LabelledCounts:
    """Labelled texts that come as counts of words, as the paper's do. Each is the plain mean of its words."""

    counts: list[dict[str, float]]
    labels: list[str]
    folds: list[int]

    def __len__(self) -> int:
        return sum(fold != TRAINING_ONLY for fold in self.folds)

    def describe(self) -> str:
        return _describe_classes(len(self), self.labels)

    def words(self) -> set[str]:
        return {word for counts in self.counts for word in counts}

    def within(self, known: Set[str]) -> Self:
        """Drop the other words, and the texts that have none left."""
        cut = [{word: count for word, count in counts.items() if word in known} for counts in self.counts]
        kept = [place for place, counts in enumerate(cut) if counts]
        return type(self)([cut[n] for n in kept], [self.labels[n] for n in kept], [self.folds[n] for n in kept])

    def evaluate(self, lookup: WordVectors) -> Outcome:
        """Classify the means of the texts' known words."""
        text_of_entry = np.repeat(np.arange(len(self.counts)), [len(counts) for counts in self.counts])
        rows = lookup.rows(word for counts in self.counts for word in counts)
        counts = np.array([count for counts in self.counts for count in counts.values()], np.float32)
        found = rows >= 0
        tested = np.array(self.folds)[text_of_entry] != TRAINING_ONLY
        bags = sparse.csr_array(
            (counts[found], (text_of_entry[found], rows[found])), (len(self.counts), len(lookup.vectors))
        )
        lengths = np.where(nonzero_rows(bags), bags.sum(axis=1), 1)
        means = bags @ lookup.vectors / lengths[:, None]
        right = classified_right(means, self.labels, self.folds)
        coverage = counts[found & tested].sum() / max(counts[tested].sum(), 1)
        return Outcome(right.mean(), float(coverage), right)


def _describe_classes(tested: int, labels: list[str]) -> str:
    return f"The share of {tested:,} texts that logistic regression gives the right one of {len(set(labels)):,} labels."
