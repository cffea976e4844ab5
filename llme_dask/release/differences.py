"""Compares two versions word by word, for `llme diff`."""

from typing import NamedTuple

import numpy as np

from llme_dask.kernels.procrustes import best_rotation, cross_product
from llme_dask.kernels.rows import row_ranges, unit_rows
from llme_dask.result.reader import Result

_BLOCK_ROWS = 16384
_SAMPLED_WORDS = 50_000
_LEAST_GAIN = 0.05  # of the mean cosine, from which two versions count as having different axes


class Differences(NamedTuple):
    came: list[str]
    went: list[str]
    moved: list[tuple[str, float]]  # each with the cosine between its two vectors, lowest first
    unchanged: int  # words whose vectors are the same, bit for bit
    rotated: bool  # the versions have different axes, so the cosines are those after the best rotation


def differences(old: Result, new: Result) -> Differences:
    """A retired word counts as gone."""
    old_rows = _live_rows(old)
    new_rows = _live_rows(new)
    came = [word for word in new_rows if word not in old_rows]
    went = [word for word in old_rows if word not in new_rows]
    kept = [word for word in new_rows if word in old_rows]
    before = np.array([old_rows[word] for word in kept], np.int64)
    after = np.array([new_rows[word] for word in kept], np.int64)

    stride = len(kept) // _SAMPLED_WORDS + 1
    rotation = _needed_rotation(old.take(before[::stride]), new.take(after[::stride]))
    cosines = np.empty(len(kept))
    is_moved = np.ones(len(kept), bool)
    for block in row_ranges(len(kept), _BLOCK_ROWS):
        old_vectors = old.take(before[block])
        new_vectors = new.take(after[block])
        if rotation is None:
            is_moved[block] = (old_vectors != new_vectors).any(axis=1)
        else:
            new_vectors = unit_rows(new_vectors @ rotation)
        cosines[block] = np.vecdot(old_vectors, new_vectors)
    places = np.flatnonzero(is_moved)
    places = places[np.argsort(cosines[places], kind="stable")]
    moved = [(kept[place], round(float(cosines[place]), 6)) for place in places]
    return Differences(came, went, moved, unchanged=len(kept) - len(moved), rotated=rotation is not None)


def _live_rows(result: Result) -> dict[str, int]:
    words = result.words
    return {words[row]: row for row in np.flatnonzero(~result.retired).tolist()}


def _needed_rotation(old: np.ndarray, new: np.ndarray) -> np.ndarray | None:
    """The best rotation of the `new` vectors onto the `old` ones of the same words, unless they are aligned already."""
    if not len(old):
        return None
    cross = cross_product(new, old)
    rotation, agreement = best_rotation(cross)
    if old.shape == new.shape:
        has_same_rows = (old == new).all(axis=1).mean() > 0.5
        if has_same_rows or agreement - np.trace(cross) < _LEAST_GAIN * len(old):
            return None
    return rotation
