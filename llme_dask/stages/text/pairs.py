"""Pairs and translations: a sample of a further language's texts, and the first language's vectors for their meaning.

Like the sample of `--texts`, both are kept only during a run.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llme_dask.config.languages import Dictionary
from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import StageExecutor
from llme_dask.errors import LlmeError, log
from llme_dask.formats.tables.parallel import TextPair, read_oriented, read_parallel
from llme_dask.partitions.words import mapped_words, save_words
from llme_dask.result.reader import Result
from llme_dask.result.text import TextEncoder
from llme_dask.stages.load.encode import TEXTS, text_hashes
from llme_dask.stages.text.sample import (
    LEAST_TEXTS,
    Sample,
    Sampling,
    first_distinct,
    join_samples,
    sample_cost,
    save_lowest,
)
from llme_dask.stages.text.teach import Taught
from llme_dask.stages.text.tokens import MOST_TOKENS, MOST_WORDS
from llme_dask.store import Folder, Part, RowParts
from llme_dask.store.manifest import Manifest
from llme_dask.store.work import content_of

_TRANSLATIONS = "translations"
_BETWEEN_SIDES = "\t"  # no text holds one, as white space is made plain when it is read
_BATCH_PAIRS = 8192
_PART_TEXTS = 16_384
_HALF_OF_HASH = np.uint64(32)


class _Draft(NamedTuple):
    """What a task opens an unfinished result from."""

    folder: Folder
    manifest: Manifest

    def opened(self) -> Result:
        return Result(self.folder, manifest=self.manifest)


class _FileSample(TypedDict):
    pairs: int
    warnings: list[str]


def check_pairs(tables: Sequence[Dictionary], encoding: str) -> None:
    """Read the start of each of a language's files, so that a fault there ends a run before its merge."""
    found: set[frozenset[str]] = set()
    for table in tables:
        pairs = read_parallel(table, encoding, warn=lambda message: None)
        own = first_distinct(frozenset(pair) for pair in pairs)
        if not own:
            raise LlmeError(f"{table.path} has no text with a translation that differs from it")
        found |= own
    if len(found) < LEAST_TEXTS:
        raise LlmeError(
            f"--parallel {tables[0].source} {tables[0].target} holds {len(found)} different pairs, "
            f"and a fit needs at least {LEAST_TEXTS}"
        )


def _pairs_cost(sizes: Sizes) -> Cost:
    one_side = sample_cost(sizes)
    return one_side._replace(task_memory=2 * one_side.task_memory, disk=2 * one_side.disk)


@pipeline_stage("pairs", version=1, cost=_pairs_cost)
def sample_pairs(
    executor: StageExecutor,
    tables: dict[str, Dictionary],
    encoding: str,
    folder: Folder,
    draft: Manifest,
    first: Result,
    *,
    most: int,
) -> Sample:
    """Sample the pairs of these files, which are given by fingerprint. The sample's texts are in `draft`'s language."""
    languages = (_Draft(folder, draft), _Draft(first.folder, first.manifest))
    rows = [content_of(language.manifest["files"]) for language in languages]
    with executor.stage(sorted(tables), most, rows, returns=Sampling) as stage:
        if not stage.done:
            files = {f"file-{number}": tables[fingerprint] for number, fingerprint in enumerate(sorted(tables))}
            samples = dict(zip(files, stage.map(_sample_file, files, encoding, languages, most), strict=True))
            for sample in samples.values():
                for warning in sample["warnings"]:
                    log.warning(warning)
            counts = {name: sample["pairs"] for name, sample in samples.items()}
            stage.result = stage.one(_list_pairs, counts, most, name="list")
            stage.discard("file-")
    return Sample(stage.key, stage.files, stage.result["texts"], stage.result["texts"])


def _sample_file(
    part: Part, table: Dictionary, encoding: str, languages: tuple[_Draft, _Draft], most: int
) -> _FileSample:
    warnings: list[str] = []
    own, first = (language.opened() for language in languages)
    pairs = read_oriented(table, own, first, encoding, warnings.append)
    return {"pairs": save_lowest(part, _hashed_batches(pairs), most), "warnings": warnings}


def _hashed_batches(pairs: Iterator[TextPair]) -> Iterator[tuple[np.ndarray, list[str]]]:
    """A hash starts with that of the text, so that all of a text's translations are held out or fitted together."""
    while batch := list(islice(pairs, _BATCH_PAIRS)):
        of_texts, of_translations = (text_hashes(side) >> _HALF_OF_HASH for side in zip(*batch, strict=True))
        yield (of_texts << _HALF_OF_HASH) | of_translations, list(map(_BETWEEN_SIDES.join, batch))


def _list_pairs(part: Part, counts: dict[str, int], most: int) -> Sampling:
    sides = pc.split_pattern(join_samples(part, counts, most), _BETWEEN_SIDES)
    for place, name in enumerate((TEXTS, _TRANSLATIONS)):
        save_words(part, name, pc.list_element(sides, place).cast(pa.large_string()))
    return {"texts": len(sides), "random_texts": 0}


def _translations_cost(sizes: Sizes) -> Cost:
    words = min(sizes.teacher_words, MOST_WORDS)
    held_rows = 6 * _PART_TEXTS + min(words, MOST_TOKENS)
    memory = 200 * MIB + 400 * words + 100 * sizes.texts + 4.0 * sizes.dim * held_rows
    seconds = 5e-6 * words + 1e-4 * sizes.texts
    return Cost(memory, 1, 4.0 * sizes.dim * sizes.texts, seconds, seconds, lowered_by="--max-texts")


@pipeline_stage("translations", version=1, cost=_translations_cost)
def encode_translations(executor: StageExecutor, sample: Sample, first: Result) -> Taught:
    """Encode the sample's translations with the first language's text model."""
    with executor.stage(sample.key) as stage:
        parts = RowParts(stage.files, sample.count, _PART_TEXTS)
        if not stage.done:
            stage.one(_encode, parts.ranges, sample, _Draft(first.folder, first.manifest))
    return Taught(stage.key, parts, first.dim)


def _encode(part: Part, spans: dict[str, slice], sample: Sample, first: _Draft) -> None:
    result = first.opened()
    encoder = TextEncoder(result.guesser_of(result.common_rows[:MOST_WORDS]), result.text_model)
    translations = mapped_words(sample.files, _TRANSLATIONS)
    for name, span in spans.items():
        part.save(name, encoder.encode(translations[span].to_pylist()))
