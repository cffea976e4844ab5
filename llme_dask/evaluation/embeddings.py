"""An embedding to score: a source file or a merged result, opened only when it is needed."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np

from llme_dask import formats
from llme_dask.config.source import Source
from llme_dask.errors import LlmeError, log
from llme_dask.formats.readers.folders import open_result
from llme_dask.result import reader as result
from llme_dask.result.text import TextEncoder
from llme_dask.store import key_of
from llme_dask.store.manifest import Manifest


@dataclass(frozen=True)
class Embedding:
    source: Source

    @property
    def name(self) -> str:
        return self.source.name

    @cached_property
    def merged(self) -> result.Result | None:
        """Loaded once, so that a version published meanwhile cannot change the row."""
        return open_result(self.source)

    @property
    def manifest(self) -> Manifest:
        if self.merged is None:
            raise LlmeError(f"{self.source.path} holds no finished result")
        return self.merged.manifest

    @property
    def _whole(self) -> result.Result | None:
        """The result, unless reading options such as --lowercase have to be applied to it."""
        not_reading = {"path", "name", "weight", "language"}
        reading_options = self.source.model_dump(exclude_defaults=True, exclude=not_reading)
        return None if reading_options else self.merged

    @cached_property
    def fingerprint(self) -> str:
        # A result goes by its files' checksums, so two builds that give the same vectors share their scores.
        return formats.fingerprint(self.source) if self._whole is None else key_of(self.manifest["files"])

    def check(self) -> None:
        if self._whole is None:
            formats.check_readable(self.source)

    def batches(self, warn: Callable[[str], None] = log.warning) -> Iterator[tuple[list[str], np.ndarray]]:
        return formats.read_batches(self.source, warn, compose=True) if self._whole is None else self._whole.batches()

    def text_encoder(self) -> TextEncoder:
        """Build the encoder that `llme encode` would use. A file's whole table is then in memory."""
        if self._whole is None:
            words, vectors = zip(*self.batches(), strict=True)
            return TextEncoder.from_table(list(chain.from_iterable(words)), np.concatenate(vectors))
        return copy.copy(self._whole).text_encoder  # a result would keep it, and a study has many results

    def leading_words(self, count: int | None = None) -> list[str]:
        """The first `count` words, or all."""
        return list(islice(chain.from_iterable(words for words, _ in self.batches(log.debug)), count))
