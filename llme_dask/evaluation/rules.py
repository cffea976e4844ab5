"""The options of an evaluation."""

from typing import Literal

from pydantic import Field

from llme_dask.config.options import Options


class Rules(Options):
    """How rows are scored. The same rules apply to every row."""

    case: Literal["fold", "lower", "exact"] = Field(
        "fold",
        description="fold: ignore case, and prefer a row's lower-case spelling. "
        "lower: use only that spelling. exact: take words as written.",
    )
    shared: bool = Field(False, description="Keep only the items and analogy candidates that every row covers.")
    covered_by: str | None = Field(None, description="Keep only the items that this row, or vector file, covers.")
    candidates: int = Field(
        50_000, ge=0, description="Answer analogies among this many of one row's first words, and the questions' own."
    )
    candidates_from: str | None = Field(
        None, description="The row, or vector file, that gives the candidates; by default the first source."
    )

    def spell(self, word: str) -> str:
        return word if self.case == "exact" else word.lower()
