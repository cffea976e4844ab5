"""Improves a map between two languages, by contrasting each word with its rivals."""

import numpy as np
from scipy import optimize, sparse, special

_SOFTMAX_SCALE = 20  # multiplies the cosines
_PENALTY = 100  # on the squared change of the map
_STEPS = 15


def contrasted_map(start: np.ndarray, pool: np.ndarray, translations: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """Change a map so that each translation is nearer to its own word than to that word's rivals.

    Parameters
    ----------
    start : (dim, target_dim)
    pool : (n_words, dim) float32
    translations : (n_pairs, target_dim) float32, at unit length
    choices : (n_pairs, 1 + n_rivals)
        Rows of `pool`: each pair's own word, and then its rivals, with -1 for none.
    """
    start = start / (np.linalg.norm(pool @ start, axis=1).mean() or np.float32(1))
    rows = np.maximum(choices, 0)
    starts = np.arange(len(choices) + 1) * choices.shape[1]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = flat.reshape(start.shape).astype(np.float32)
        images = pool @ (start + change)
        lengths = np.sqrt(np.maximum(np.vecdot(images, images), 1e-12))[:, None]
        images /= lengths
        cosines = np.stack([np.vecdot(translations, images[column]) for column in rows.T], axis=1)
        log_probabilities = special.log_softmax(np.where(choices < 0, -np.inf, _SOFTMAX_SCALE * cosines), axis=1)
        slopes = _SOFTMAX_SCALE * np.exp(log_probabilities)
        slopes[:, 0] -= _SOFTMAX_SCALE
        slopes_by_word = sparse.csr_array((slopes.ravel(), rows.ravel(), starts), (len(rows), len(pool)))
        gradients = slopes_by_word.T @ translations
        images *= np.vecdot(gradients, images)[:, None]  # a move along an image changes no cosine
        gradients -= images
        gradients /= lengths
        loss = _PENALTY * float((change**2).sum()) - float(log_probabilities[:, 0].sum())
        return loss, (pool.T @ gradients + 2 * _PENALTY * change).ravel().astype(np.float64)

    limits = {"maxiter": _STEPS, "maxfun": _STEPS}
    found = optimize.minimize(loss_and_gradient, np.zeros(start.size), jac=True, method="L-BFGS-B", options=limits)
    return start + found.x.reshape(start.shape).astype(np.float32)
