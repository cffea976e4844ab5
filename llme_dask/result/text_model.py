"""A result's guesser and text encoder."""

from typing import TYPE_CHECKING

import numpy as np

from llme_dask.result.guess import Guesser
from llme_dask.result.text import TextEncoder, TextModel
from llme_dask.result.vocabulary import Vocabulary
from llme_dask.store.text_facts import TextFacts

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


def text_lines(facts: TextFacts) -> list[str]:
    """What `llme run` and `llme inspect` say of the text model."""
    lines = []
    if fit := facts.get("fit"):
        (before, after) = fit["own"]
        (random_before, random_after) = fit["random"]
        outcome = "fitted on" if fit["used"] else "not changed, as no gain came from"
        lines += [
            f"  Text model: {outcome} {fit['texts']:,} texts",
            f"  Agreement with the encoder: {before:.0%} before the fit and {after:.0%} after, on {fit['held_out']:,} "
            f"held-out texts; {random_before:.0%} and {random_after:.0%} on random words",
        ]
    if (cosine := facts.get("mean_cosine")) is not None:
        lines.append(f"  Drift of texts: a text's mean cosine to its old vector is {cosine:.3f}")
    if (step := facts.get("step", 1)) < 0.9:
        lines.append(
            f"  For stored vectors' sake, common words made {step:.0%} of their change; --no-align makes it all"
        )
    return lines
