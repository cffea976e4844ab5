"""Fits the linear map that takes one language's words to their translations. docs/languages.md gives the method."""

import numpy as np
from scipy import linalg

from llme_dask.kernels.linear import mapped
from llme_dask.kernels.rows import unit_rows
from llme_dask.kernels.search import exact_neighbours

_RIDGE = 0.05


def starting_map(words: np.ndarray, translations: np.ndarray) -> np.ndarray:
    """The (dim, target_dim) ridge regression from words to their translations, whitened with no turn of the axes.

    Row i of `words`, (n_pairs, dim), means row i of `translations`, (n_pairs, target_dim).
    """
    values, axes = linalg.eigh(_ridged_gram(translations))
    whitened = words.T @ translations @ (axes / np.sqrt(values)) @ axes.T
    return linalg.solve(_ridged_gram(words), whitened, assume_a="pos").astype(np.float32)


def rough_precision(words: np.ndarray, translations: np.ndarray) -> float:
    """The share of every fifth pair that a map from the other pairs gets right, choosing only among `words`."""
    words = words - words.mean(axis=0)
    is_tested = np.arange(len(words)) % 5 == 0
    images = unit_rows(words @ starting_map(words[~is_tested], translations[~is_tested]))
    cosines = translations[is_tested] @ images.T
    own = cosines[np.arange(len(cosines)), np.flatnonzero(is_tested)]
    return float(np.mean(own >= cosines.max(axis=1) - 1e-6))


def _ridged_gram(rows: np.ndarray) -> np.ndarray:
    gram = (rows.T @ rows).astype(np.float64)
    return gram + _RIDGE * (np.trace(gram) / len(gram) or 1.0) * np.eye(len(gram))


def centring_map(centre: np.ndarray, linear_map: np.ndarray) -> np.ndarray:
    """The (dim + 1, target_dim) map that subtracts `centre` first."""
    return np.vstack([linear_map, -centre @ linear_map]).astype(np.float32)


def unit_images(vectors: np.ndarray, affine_map: np.ndarray) -> np.ndarray:
    """Map rows and scale them to unit length. Zero rows stay zero."""
    images = mapped(vectors, affine_map)
    images[~vectors.any(axis=1)] = 0
    return unit_rows(images)


def nearest_among(queries: np.ndarray, vectors: np.ndarray, k: int) -> np.ndarray:
    """(n_queries, k): the rows of `vectors` with the highest product with each query, or all if there are fewer."""
    return exact_neighbours(queries, np.full(len(queries), -1, np.int32), vectors, min(k, len(vectors)))
