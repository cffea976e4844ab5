"""The options that bring several languages into one space."""

import os
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, field_validator, model_validator

from llme_dask.config.locations import absolute
from llme_dask.config.options import Options

# A code names a folder, so it is held to the characters of a language tag, in one case.
Language = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,34}$", to_lower=True)]


class Dictionary(Options):
    """A table of words or texts, and their translations."""

    source: Language = Field(description="The language of the words or texts.")
    target: Language = Field(description="The language of their translations.")
    path: Annotated[str, AfterValidator(absolute)] = Field(description="A file or a URL.")

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, given: Any) -> Any:
        if isinstance(given, str) or (isinstance(given, Sequence) and len(given) != 3):
            raise ValueError("expected a list of two languages and a file, such as ['en', 'de', 'en-de.tsv']")
        if isinstance(given, Sequence):
            return dict(zip(cls.model_fields, given, strict=True))
        return given

    @field_validator("path", mode="before")
    @classmethod
    def _path_as_text(cls, path: object) -> object:
        return os.fspath(path) if isinstance(path, os.PathLike) else path

    @model_validator(mode="after")
    def _between_two(self) -> Self:
        if self.source == self.target:
            raise ValueError(f"translations join two languages, not {self.source} to itself; see --links")
        return self


def listed_dictionaries(given: Any) -> Any:
    """One dictionary stands for a list of one."""
    is_list = isinstance(given, list | tuple) and not any(isinstance(item, str) for item in given)
    return given if is_list else [given]


Dictionaries = Annotated[
    list[Dictionary], BeforeValidator(listed_dictionaries, list[str] | list[list[str] | dict[str, str]])
]


class LanguageSettings(Options):
    """What the languages are mapped into one space by."""

    dictionary: Dictionaries = Field([], description="Two languages, and a table of words and their translations.")
    parallel: Dictionaries = Field(
        [], description="Two languages, and a table or TMX file of texts and their translations."
    )
