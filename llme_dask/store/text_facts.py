"""What a manifest says of a version's text model."""

from typing import TypedDict


class FitFacts(TypedDict):
    """An agreement is the share of a held-out text's nearest others, by the encoder, that the model finds too."""

    texts: int
    held_out: int
    own: list[float]  # the agreement on the users' texts, before and after
    random: list[float]  # the same on random texts
    used: bool


class ParallelFacts(TypedDict):
    """How a further language's model was fitted to the first language's vectors for its texts' translations."""

    pairs: int
    left_out: int  # as they seem misaligned, or have no known word
    held_out: int
    found: list[float]  # the share of held-out texts whose nearest translation is their own, before and after
    used: bool


class TextFacts(TypedDict, total=False):
    dim: int
    mean_cosine: float | None  # between a text's vectors in this version and in the one that it follows
    search_change: float  # the share by which this version's queries change the score of a trial search in that one
    fit: FitFacts
    parallel: ParallelFacts


def is_fitted(facts: TextFacts) -> bool:
    """Whether the stored model is a fitted one, which cannot be made again from the words' vectors."""
    fit = facts.get("fit") or facts.get("parallel")
    return fit is not None and fit["used"]
