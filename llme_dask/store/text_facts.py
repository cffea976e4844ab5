"""What a manifest says of a version's text model."""

from typing import TypedDict


class FitFacts(TypedDict):
    """An agreement is the share of a held-out text's nearest others, by the encoder, that the model finds too."""

    texts: int
    held_out: int
    own: list[float]  # the agreement on the users' texts, before and after
    random: list[float]  # the same on random texts
    used: bool


class TextFacts(TypedDict, total=False):
    dim: int
    mean_cosine: float | None  # between a text's vectors in this version and in the one that it follows
    search_change: float  # the share by which this version's queries change the score of a trial search in that one
    fit: FitFacts
