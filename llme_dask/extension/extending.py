"""A whole extension: check it, pass the target through, fit, predict, and write."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from llme_dask import formats
from llme_dask.config.job import Job, choose_sources, named_apart
from llme_dask.config.knowledge import EncoderSettings
from llme_dask.config.locations import Location, absolute
from llme_dask.config.release import Release
from llme_dask.config.resources import CLUSTER_OPTIONS, Resources
from llme_dask.config.settings import Settings
from llme_dask.config.source import Source, SourceLike
from llme_dask.engine.context import JobContext, open_job
from llme_dask.engine.progress import Progress
from llme_dask.errors import LlmeError, log
from llme_dask.extension import stages
from llme_dask.extension.encoding import encode_wanted
from llme_dask.extension.mapper import Mapper
from llme_dask.extension.settings import MapperSettings
from llme_dask.extension.target import TargetNotes
from llme_dask.formats.rows import composed, shown
from llme_dask.formats.tables.word_lists import read_word_list
from llme_dask.merge.loading import load_sources_alone
from llme_dask.merge.sizing import sizes_apart
from llme_dask.partitions.loaded import Loaded
from llme_dask.stages.load.prepare import prepare_source
from llme_dask.stages.load.union import unite
from llme_dask.store.files import writing_file

RECORD_SUFFIX = ".sources.jsonl"


@dataclass(frozen=True)
class Extension:
    """What `extend` did."""

    kept: int
    added: int
    supplied: dict[str, int]  # by source, the new words that it had a share in
    mapper: Mapper

    @property
    def quality(self) -> dict[str, Any]:
        return self.mapper.quality


def extend(target: SourceLike, sources: Iterable[SourceLike], out: Location, **options: Any) -> Extension:
    """Write to the file `out` the target's own vectors, then predicted ones for the words that only `sources` have.

    The target and each source is a path, a URL, or a dict of source options. `options` are those of `llme extend`,
    with underscores; `words` may also be a list.
    """
    return extend_with(Progress(), target, sources, out, **options)


def extend_with(
    progress: Progress,
    target: SourceLike,
    sources: Iterable[SourceLike],
    out: Location,
    *,
    words: Location | Iterable[str] | None = None,
    save_mapper: Location | None = None,
    work: Location | None = None,
    **options: Any,
) -> Extension:
    if isinstance(sources, str | os.PathLike | dict):
        raise LlmeError("sources must be a list, even of one source")
    resources = Resources.checked({name: options.pop(name, None) for name in CLUSTER_OPTIONS})
    encoding = EncoderSettings.taken_from(options)
    settings = MapperSettings.checked(options)
    out = absolute(out)
    if encoding.encoder and words is None:
        raise LlmeError("an encoder has no vocabulary of its own, so list the words to add with --words")
    (own,) = choose_sources([target], [])
    sources = list(sources)
    chosen = choose_sources(sources, []) if sources or not encoding.encoder else ()
    weighted = [source.name for source in (own, *chosen) if source.weight != 1]
    weighted += [encoder.name for encoder in encoding.encoder if encoder.weight != 1]
    if weighted:
        raise LlmeError(f"{weighted[0]} has a weight, but extend weighs each source by how well it predicts")
    encoders = Settings(encoder=named_apart(encoding.encoder, chosen), encoder_words=encoding.encoder_words)
    word_file = words if isinstance(words, str | os.PathLike) else None
    _check_files([own, *chosen], out, absolute(save_mapper) if save_mapper else None, word_file)
    wanted = None if words is None else _read_wanted(words)
    with ExitStack() as stack:
        if not work:
            work = stack.enter_context(tempfile.TemporaryDirectory(prefix="llme-extend-"))
        work = absolute(work)
        context = stack.enter_context(open_job(Job(chosen, work, encoders, Release(), resources), progress))
        # The record takes its name after the vectors have, so a failed run leaves neither.
        record_path = stack.enter_context(writing_file(out + RECORD_SUFFIX))
        record = stack.enter_context(record_path.open("w", encoding="utf-8"))
        spool = stack.enter_context(tempfile.TemporaryFile())
        encoded = encode_wanted(context, own, wanted) if wanted and encoders.encoder else []
        extender = _Extender(context, encoded, settings, spool)
        formats.write_vectors(out, extender.batches(own, wanted, record), fixed_rows=lambda: extender.notes.count)
    if save_mapper:
        extender.outcome.mapper.save(save_mapper)
    return extender.outcome


def _check_files(inputs: list[Source], out: str, mapper_file: str | None, word_file: Location | None) -> None:
    for source in inputs:
        formats.check_readable(source)
    formats.check_writable(out)
    formats.refuse_overwriting([*formats.files_written(out), out + RECORD_SUFFIX, mapper_file], [*inputs, word_file])
    for path in filter(None, (out, out + RECORD_SUFFIX, mapper_file)):
        if os.path.isdir(path):  # noqa: PTH112 - it may be a URL
            raise LlmeError(f"{path} is a folder; name the file to write")


def _read_wanted(words: Location | Iterable[str]) -> set[str]:
    listed = read_word_list(absolute(words), "utf-8") if isinstance(words, str | os.PathLike) else words
    wanted = {composed(word) for word in listed if word.strip()}
    if not wanted:
        raise LlmeError("the list of words to add is empty")
    return wanted


class _Extender:
    """Loads the sources at once. The rest happens as the writer asks for rows, so the target is read only once."""

    outcome: Extension

    def __init__(
        self, context: JobContext, encoded: Sequence[Loaded], settings: MapperSettings, spool: IO[bytes]
    ) -> None:
        self._context = context
        self._settings = settings
        loaded = [*load_sources_alone(context), *encoded]
        self._sizes = sizes_apart(loaded)
        prepared = [prepare_source(source, centre=False) for source in loaded]
        self._union, self._sources = context.run_in_memory((unite(loaded), prepared), self._sizes)
        self._source_words: list[str] = self._union.words().to_pylist()
        self.notes = TargetNotes(self._source_words, spool, settings.seed)

    def batches(self, target: Source, wanted: set[str] | None, record: IO[str]) -> Iterator[formats.Batch]:
        unknown = self._unknown(wanted) if wanted else set()
        for batch in formats.read_batches(target, every_row=True):
            self.notes.note(batch)
            if unknown:
                unknown.difference_update(map(composed, batch.words))
            yield batch
        ids = self._new_ids(wanted, unknown)
        fitted = stages.fit(self.notes, self._union, self._sources, self._settings)
        parts = stages.predict(fitted, self._union, self._sources, self.notes, self._settings, ids)
        fitted, parts = self._context.run_in_memory((fitted, parts), self._sizes)
        mapper = deepcopy(fitted.mapper())  # The work folder may be about to go.
        supplied = np.zeros(len(mapper.sources), int)
        for name, span in parts.ranges.items():
            words = [self._source_words[row] for row in ids[span]]
            shares = parts.files.array(f"{name}.shares")
            record.writelines(_record_lines(words, mapper.sources, shares))
            supplied += (shares > 0).sum(axis=0)
            yield formats.Batch(words, parts.files.array(name))
        by_source = dict(zip(mapper.sources, supplied.tolist(), strict=True))
        self.outcome = Extension(self.notes.count, len(ids), by_source, mapper)

    def _unknown(self, wanted: set[str]) -> set[str]:
        """The wanted words that no source has. One that only has stray spaces around it is mended in `wanted`."""
        unknown = wanted.difference(self._source_words)
        wanted.update(word.strip() for word in unknown)
        return {word.strip() for word in unknown}.difference(self._source_words)

    def _new_ids(self, wanted: set[str] | None, unknown: set[str]) -> np.ndarray:
        ids = np.flatnonzero(~self.notes.taken)
        if wanted:
            ids = ids[np.array([self._source_words[row] in wanted for row in ids], bool)]
        if unknown:
            log.warning(
                f"listed words that no source has were not added: {len(unknown):,}, such as {shown(min(unknown))}"
            )
        if not len(ids):
            log.warning("there is no word to add, so the output has only the target's own words")
        return ids


def _record_lines(words: list[str], names: tuple[str, ...], shares: np.ndarray) -> Iterator[str]:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    patterns, pattern_of_word = np.unique(shares, axis=0, return_inverse=True)
    texts = [
        encode({name: round(share, 3) for name, share in zip(names, pattern, strict=True) if share})
        for pattern in patterns.tolist()
    ]
    for word, pattern in zip(words, pattern_of_word.reshape(-1).tolist(), strict=True):
        yield f'{{"word": {encode(word)}, "sources": {texts[pattern]}}}\n'
