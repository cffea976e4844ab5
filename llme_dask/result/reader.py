"""Opens a published version. Imports neither Dask nor Prefect."""

import os
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np

from llme_dask.config.locations import Location, absolute
from llme_dask.errors import LlmeError
from llme_dask.result.text import ARRAYS, TextEncoder, TextModel
from llme_dask.result.translation import Translator
from llme_dask.result.words import Neighbours, Word, Words, as_word
from llme_dask.store import Folder
from llme_dask.store.manifest import Manifest, language_folders, read_manifest, version_of
from llme_dask.store.output import find_version, output_of
from llme_dask.store.versions import find_by_id


def is_result(path: Location) -> bool:
    """Whether `path` is an output folder with a published version, or one of its versions."""
    location = Folder(absolute(path))
    if os.fspath(path).startswith(("hf://", "http://", "https://")) or not location.filesystem.isdir(location.url):
        return False
    return find_version(location) is not None


def load(
    path: Location, *, version: str | None = None, language: str | None = None, case_fallback: bool = False
) -> "Result":
    """Open the latest version in an output folder, or one version's own folder.

    `version` chooses another by its id, or the start of it, and `language` another than its first. With
    `case_fallback`, an unknown word is also tried in lower case, capitalised and in upper case.
    """
    result = Result(version_at(path, version), case_fallback=case_fallback)
    return result.in_language(language) if language else result


def version_at(path: Location, wanted: str | None = None) -> Folder:
    location = Folder(absolute(path))
    version = find_version(location) if wanted is None else find_by_id(location, wanted)
    if version is None:
        raise LlmeError(f"{path} holds no finished result")
    return version


class Result(Words):
    """A merged embedding. Vectors stay on disk until they are asked for. Threads may share it, and it pickles."""

    def __init__(self, version: Folder, *, case_fallback: bool = False, manifest: Manifest | None = None) -> None:
        """`manifest` stands in for the stored one, while the version is still being written."""
        super().__init__(version, manifest or read_manifest(version), case_fallback)
        self._version_folder = version_of(version)
        self.version: str = self._version_folder.name
        self.rotation = self.array("rotation")
        self._draft = manifest
        self._translators: dict[str, Translator] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Result, case_fallback=self._case_fallback, manifest=self._draft), (self.folder,)

    def __repr__(self) -> str:
        words = f"{self.language} words" if self.language else "words"
        return f"<llme result {self.version}: {len(self):,} {words} x {self.dim}>"

    @property
    def is_latest(self) -> bool:
        """Whether this is still its output folder's latest version. Each use looks again."""
        output = output_of(self._version_folder)
        return output is None or output.latest() == output.version(self.version)

    @property
    def languages(self) -> list[str]:
        """The languages of this version, the first one first; none if its sources named none."""
        return list(filter(None, self._language_folders))

    def in_language(self, language: str) -> "Result":
        """The same version's words of another language, in the same space."""
        folder = self._language_folders.get(language.lower())
        if folder is None:
            known = ", ".join(self.languages) or "none, as its sources named none"
            raise LlmeError(f"{self._version_folder.url} has no language {language!r}; it has {known}")
        return self if folder == self.folder else Result(folder, case_fallback=self._case_fallback)

    @cached_property
    def _language_folders(self) -> dict[str | None, Folder]:
        first = self.manifest if self._version_folder == self.folder else read_manifest(self._version_folder)
        return language_folders(self._version_folder, first)

    def translate(self, word: Word, language: str, n: int = 5) -> Neighbours:
        """The word's `n` likeliest translations into another of the version's languages, with their scores."""
        if language not in self._translators:
            self._translators[language] = Translator(self, self.in_language(language))
        (candidates,) = self._translators[language].candidates([as_word(word)], n)
        return candidates.best(n)

    def encode(self, texts: str | Iterable[str]) -> np.ndarray:
        """A float32 unit row for each raw text, or one vector for one string; zeros for a text with nothing known.

        Compare these rows with each other. They do not lie in the space of the words' own vectors.
        """
        return self.text_encoder.encode_one(texts) if isinstance(texts, str) else self.text_encoder.encode(texts)

    @cached_property
    def text_encoder(self) -> TextEncoder:
        """What `encode` uses. It is internal."""
        return TextEncoder(self.guesser, self.text_model)

    @property
    def text_model(self) -> TextModel | None:
        """The stored text model, or None for a version of format 1, which stores none. It is internal."""
        arrays = [array for array in map(self.array, ARRAYS) if array is not None]
        return TextModel(*arrays) if arrays else None
