"""A result's guesser and text encoder."""

from typing import TYPE_CHECKING

import numpy as np

from llme_dask.result.guess import Guesser
from llme_dask.result.text import TextEncoder, TextModel
from llme_dask.result.vocabulary import Vocabulary

if TYPE_CHECKING:
    from llme_dask.result.reader import Result

ARRAYS = tuple(f"text-{field}" for field in TextModel._fields)  # a version's files, without `.npy`


def guesser_of(result: "Result", rows: np.ndarray | None = None) -> Guesser:
    """It knows these rows, which are commonest first; by default all but the retired."""
    if rows is None:
        return Guesser(Vocabulary(result.words, result.take, result.ranks, result.common_rows, result.language))
    words = np.empty(len(result), object)
    words[rows] = result.words_at(rows)
    return Guesser(Vocabulary(words.tolist(), result.take, result.ranks, rows, result.language))


def text_model_of(result: "Result") -> TextModel | None:
    """None for a version of format 1, which stores none."""
    arrays = [array for array in map(result.array, ARRAYS) if array is not None]
    return TextModel(*arrays) if arrays else None


def text_encoder_of(result: "Result") -> TextEncoder:
    return TextEncoder(result.guesser, text_model_of(result))
