"""One source embedding and the options for reading it."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PrivateAttr, field_validator, model_validator

from llme_dask.config.languages import Language
from llme_dask.config.options import Options
from llme_dask.errors import without_secrets

_EXTENSIONS = r"(\.(gz|bz2|xz|zip|tar|tgz|txt|vec|bin|csv|tsv|parquet|npy|npz|safetensors|kv|model))+$"
Format = Literal[
    "text", "csv", "tsv", "word2vec-binary", "fasttext", "parquet", "npy", "npz", "safetensors", "gensim",
    "spacy", "model",
]  # fmt: skip


def _known_encoding(encoding: str) -> str:
    try:
        "word".encode(encoding)
    except LookupError:
        raise ValueError(f"{encoding!r} is not a text encoding; try utf-8, utf-16, cp1252 or latin-1") from None
    return encoding


Encoding = Annotated[str, AfterValidator(_known_encoding)]


class Source(Options):
    """Where a source is, and how to read it."""

    path: str = Field(description="A file, a folder, a URL or hf://OWNER/MODEL.")
    name: str = Field("", description="The source's name in results and reports; by default its file name.")
    weight: float = Field(1.0, gt=0, allow_inf_nan=False, description="The source's weight in a merge.")
    language: Language | None = Field(None, description="The language of the words, as a code such as en or de.")
    format: Format | None = Field(None, description="The file's format, when it should not be worked out.")
    encoding: Encoding = Field("utf-8", description="The text encoding of the words.")
    member: str | None = Field(None, description="The file to read inside a zip or tar archive.")
    word_list: str | None = Field(None, description="The words of a file that has only numbers, one per line.")
    tensor: str | None = Field(None, description="The tensor or array that holds the vectors.")
    word_column: str | None = Field(None, description="A table's column of words or ids, by name or number.")
    vector_column: str | None = Field(None, description="A table's column of vectors, or its dimensions as FIRST:LAST.")
    values_per_row: int | None = Field(None, ge=1, description="A text file's dimension, if words end in numbers.")
    first: int | None = Field(None, ge=1, description="Keep only the first N words.")
    keep: str | None = Field(None, description="Keep only the words in this file, one per line.")
    lowercase: bool = Field(False, description="Lower-case the words; the first spelling wins.")
    strip_prefix: str | None = Field(None, description="Remove this prefix from the words, such as /c/en/.")
    drop_phrases: bool = Field(False, description="Drop words that hold a space or an underscore between words.")
    allow_truncated: bool = Field(False, description="Accept a file that is shorter than its header says.")
    allow_pickle: bool = Field(False, description="Open a pickle (gensim .kv or .model), which can run code.")
    _language_is_default: bool = PrivateAttr(False)

    @field_validator("path", "keep", "word_list", mode="before")
    @classmethod
    def _path_as_text(cls, value: object) -> object:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("word_column", "vector_column", mode="before")
    @classmethod
    def _number_as_text(cls, value: object) -> object:
        return str(value) if isinstance(value, int) else value

    @model_validator(mode="after")
    def _name_after_file(self) -> Self:
        if not self.name:
            file_name = re.split(r"[/\\]", (self.member or without_secrets(self.path)).rstrip("/\\"))[-1]
            if self.path.startswith(("http://", "https://")) and not self.member:
                file_name = urlsplit(self.path).path.rstrip("/").rpartition("/")[2] or "download"
            object.__setattr__(self, "name", re.sub(_EXTENSIONS, "", file_name, flags=re.IGNORECASE) or file_name)
        return self

    @property
    def has_own_language(self) -> bool:
        """Whether a language was named for this very source, and not by `--language` for all that name none."""
        return self.language is not None and not self._language_is_default

    def with_default_language(self, language: str | None) -> Self:
        """A copy in this language, unless the source has one already."""
        if self.language or not language:
            return self
        source = self.checked(self.model_dump(exclude_unset=True) | {"language": language})
        source._language_is_default = True
        return source

    def without_secrets(self) -> Self:
        """A copy that is safe to store or show: its URLs have no password, token or signature."""
        given = {name: getattr(self, name) for name in ("path", "keep", "word_list")}
        return self.model_copy(update={name: without_secrets(text) for name, text in given.items() if text})


def suffixes_of(file_name: str) -> str:
    """The end of a file's name that says how to read it, such as `.vec.gz`."""
    match = re.search(_EXTENSIONS, file_name, re.IGNORECASE)
    return (match[0] if match else ".json" * file_name.lower().endswith(".json")).lower()


SourceLike = Source | str | os.PathLike[str] | Mapping[str, Any]


def as_source(source: SourceLike) -> Source:
    """Accept a path, or a mapping of `Source` options."""
    if isinstance(source, Source):
        return source
    return Source.checked(source if isinstance(source, Mapping) else {"path": source})
