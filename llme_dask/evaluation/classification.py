"""Classifies vectors by logistic regression, for the tasks of labelled texts."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

Vectors: TypeAlias = np.ndarray | sparse.csr_array
FOLDS = 5
TRAINING_ONLY = -1
# Rows this long balance the weights against the intercepts, which saves the solver two thirds of its steps.
_ROW_LENGTH = 10
_INVERSE_PENALTIES = tuple(plain / _ROW_LENGTH**2 for plain in (0.01, 0.1, 1, 10, 100))
# Above this many texts times labels, one fold is enough to choose the penalty.
_SMALL_TASK = 50_000


def nonzero_rows(vectors: Vectors) -> np.ndarray:
    return np.asarray(abs(vectors).sum(axis=1)) > 0


def classified_right(vectors: Vectors, labels: Sequence[str], folds: Sequence[int]) -> np.ndarray:
    """For each tested text, whether a model trained on the texts outside its fold gives it its label.

    `vectors` is (n_texts, dim). A text whose vector is zero is wrong, and is not trained on.
    """
    classes = np.unique(labels, return_inverse=True)[1]
    fold_of = np.array(folds)
    usable = nonzero_rows(vectors)
    tested = fold_of != TRAINING_ONLY
    right = np.zeros(len(fold_of), bool)
    inverse_penalty = None
    for fold in np.unique(fold_of[tested]):
        train = usable & (fold_of != fold)
        test = usable & (fold_of == fold)
        trained_classes = np.unique(classes[train])
        if len(trained_classes) < 2 or not test.any():
            right[test] = np.isin(classes[test], trained_classes)
            continue
        scaled = _standardised(vectors, train)
        model = _model()
        with threadpool_limits(1):  # the products are so small that more threads mostly wait
            if inverse_penalty is None:
                inverse_penalty = _best_inverse_penalty(scaled[train], classes[train])
            model.set_params(C=inverse_penalty).fit(scaled[train], classes[train])
        right[test] = model.predict(scaled[test]) == classes[test]
    return right[tested]


def _model() -> Any:
    from sklearn.linear_model import LogisticRegression  # takes a second to import, and few tasks need it

    return LogisticRegression(max_iter=1000, tol=2e-4)


def _standardised(vectors: Vectors, train: np.ndarray) -> Vectors:
    """Apply one shift and one scale to all columns, so that the penalties suit any embedding, however rotated."""
    if not isinstance(vectors, np.ndarray):
        return _ROW_LENGTH * vectors  # sparse unit rows are nearly orthogonal, and so have about that mean and scale
    spread = np.sqrt(vectors[train].var(axis=0).sum()) or 1
    return (vectors - vectors[train].mean(axis=0)) * (_ROW_LENGTH / spread)


def _best_inverse_penalty(vectors: Vectors, classes: np.ndarray) -> float:
    """Choose scikit-learn's `C` by cross-validation."""
    from sklearn.model_selection import GridSearchCV, StratifiedKFold

    sizes = np.unique(classes, return_counts=True)[1]
    if sizes.min() < 2:
        return 1 / _ROW_LENGTH**2
    splits = list(StratifiedKFold(min(FOLDS, sizes.min())).split(classes, classes))
    used = splits if len(classes) * len(sizes) <= _SMALL_TASK else splits[:1]
    search = GridSearchCV(_model(), {"C": _INVERSE_PENALTIES}, cv=used, refit=False)
    return search.fit(vectors, classes).best_params_["C"]
