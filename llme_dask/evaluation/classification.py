"""Classification: of word pairs by their offsets (DiffVec), and of short texts by their centroids."""

from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from llme_dask.evaluation.task import Outcome, WordPairs
from llme_dask.evaluation.word_vectors import WordVectors, unit
from llme_dask.kernels.procrustes import nearest_others

FOLDS = 5
TRAINING_ONLY = -1
_INVERSE_PENALTIES = (0.01, 0.1, 1.0, 10.0, 100.0)


class LabelledPairs(WordPairs[str]):
    def evaluate(self, lookup: WordVectors) -> Outcome:
        """Each pair takes the label of the other pair whose offset has the highest cosine with its own."""
        rows = lookup.rows_of(self.pairs, 2)
        covered = (rows >= 0).all(axis=1)
        right = np.zeros(len(rows), bool)
        if covered.sum() > 1:
            offsets = unit(lookup.vectors[rows[covered, 1]] - lookup.vectors[rows[covered, 0]])
            labels = np.array(self.truths)[covered]
            right[covered] = labels[nearest_others(offsets, 1)[:, 0]] == labels
        return Outcome(right.mean(), covered.mean(), right)


class Text(NamedTuple):
    """A text is tested with its fold, by a model that was trained on all the texts outside that fold."""

    label: str
    counts: dict[str, float]
    fold: int


@dataclass(frozen=True)
class LabelledTexts:
    texts: list[Text]

    def __len__(self) -> int:
        return sum(text.fold != TRAINING_ONLY for text in self.texts)

    def words(self) -> set[str]:
        return {word for text in self.texts for word in text.counts}

    def within(self, known: Set[str]) -> Self:
        """Drop the other words, and the texts that have none left."""
        kept = (text._replace(counts={w: n for w, n in text.counts.items() if w in known}) for text in self.texts)
        return type(self)([text for text in kept if text.counts])

    def evaluate(self, lookup: WordVectors) -> Outcome:
        """Missing words are left out of a centroid, and a text with no known word is wrong."""
        owners = np.repeat(np.arange(len(self.texts)), [len(text.counts) for text in self.texts])
        rows = lookup.rows(word for text in self.texts for word in text.counts)
        counts = np.array([count for text in self.texts for count in text.counts.values()], np.float32)
        found = rows >= 0
        bags = sparse.csr_array((counts[found], (owners[found], rows[found])), (len(self.texts), len(lookup.vectors)))
        lengths = bags.sum(axis=1)
        usable = lengths > 0
        centroids = bags @ lookup.vectors / np.where(usable, lengths, 1)[:, None]
        labels = np.unique([text.label for text in self.texts], return_inverse=True)[1]
        folds = np.array([text.fold for text in self.texts])
        tested = folds != TRAINING_ONLY
        right = np.zeros(len(folds), bool)
        for fold in np.unique(folds[tested]):
            train, test = usable & (folds != fold), usable & (folds == fold)
            if train.any() and test.any():
                right[test] = _classify(centroids[train], labels[train], centroids[test]) == labels[test]
        coverage = counts[found & tested[owners]].sum() / max(counts[tested[owners]].sum(), 1)
        return Outcome(right[tested].mean(), float(coverage), right[tested])


def _classify(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Logistic regression, its L2 penalty chosen by cross-validation on the training texts."""
    from sklearn.linear_model import LogisticRegression  # takes a second to import, and few tasks need it
    from sklearn.model_selection import GridSearchCV

    classes, sizes = np.unique(labels, return_counts=True)
    if len(classes) == 1:
        return np.full(len(test), classes[0])
    # One shift and one scale for all columns: the grid then suits any embedding, and rotations change nothing.
    centre = train.mean(axis=0)
    spread = np.sqrt(train.var(axis=0).sum()) or 1
    model = LogisticRegression(max_iter=1000)
    if sizes.min() > 1:
        model = GridSearchCV(model, {"C": _INVERSE_PENALTIES}, cv=min(FOLDS, sizes.min()))
    return model.fit((train - centre) / spread, labels).predict((test - centre) / spread)
