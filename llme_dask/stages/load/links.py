"""Links: the user's pairs of words as rows of the union, in parts that are sorted by word."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import StageExecutor
from llme_dask.errors import LlmeError, TransientError, log
from llme_dask.formats.rows import shown
from llme_dask.formats.tables.links import Link, links_fingerprint, read_links
from llme_dask.kernels.links import Links
from llme_dask.kernels.rows import row_ranges
from llme_dask.result.spelling import find_spellings
from llme_dask.stages.load.union import Union
from llme_dask.store import Folder, Part

PART_LINKS = 500_000
WORDS_AT_ONCE = 1_000_000
_SCHEMA = pa.schema({"first": pa.string(), "second": pa.string(), "weight": pa.float32()})
_ROWS_AT_ONCE = 50_000


class LinkCounts(TypedDict):
    used: int
    unknown: int  # links that name a word that no source has
    ignored: int  # links from a word to itself, or of weight 0
    example: str | None  # an unknown word


class LinkResult(LinkCounts):
    parts: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class StoredLinks:
    key: str
    files: Folder
    parts: Sequence[str]

    def of(self, span: slice) -> Links:
        """The links of these rows of the union, each in both directions."""
        found = []
        for name in self.parts:
            columns = [self.files.array(f"{name}.{field}") for field in Links._fields]
            start, stop = np.searchsorted(columns[0], np.array([span.start, span.stop], np.int32))
            found.append([np.array(column[start:stop]) for column in columns])
        return Links(*map(np.concatenate, zip(*found, strict=True)))


def _cost(sizes: Sizes) -> Cost:
    memory = 60 * MIB + 200 * PART_LINKS + 80 * min(sizes.words, WORDS_AT_ONCE)
    return Cost(memory, 1, 24 * PART_LINKS, 5 + 1e-6 * sizes.words)


@pipeline_stage("links", version=3, cost=_cost)
def load_links(
    executor: StageExecutor,
    location: str,
    fingerprint: str,
    union: Union,
    encoding: str = "utf-8",
    language: str | None = None,
) -> StoredLinks:
    """Read a file of links, and find the rows of its words. `language` decides only how case is matched."""
    with executor.stage(fingerprint, union.key, language, returns=LinkResult) as stage:
        if not stage.done:
            stored = stage.one(_store_pairs, location, encoding, fingerprint, name="pairs")
            files = {part: f"pairs-{part}.parquet" for part in stored["parts"]}
            counts = stage.map(_find_rows, files, union, language)
            stage.discard("pairs")
            stage.result = LinkResult(
                used=sum(each["used"] for each in counts),
                unknown=sum(each["unknown"] for each in counts),
                ignored=sum(each["ignored"] for each in counts),
                example=next(filter(None, (each["example"] for each in counts)), None),
                parts=stored["parts"],
                warnings=stored["warnings"],
            )
    for warning in stage.result["warnings"]:
        log.warning(warning)
    if not stage.result["used"]:
        raise LlmeError(f"{location} joins no two words of the sources: {_describe(stage.result)}")
    executor.progress.note(f"{location}: {_describe(stage.result)}.")
    return StoredLinks(stage.key, stage.files, stage.result["parts"])


def _describe(counts: LinkCounts) -> str:
    text = f"{counts['used']:,} links are used, and {counts['unknown']:,} name unknown words"
    if counts["example"]:
        text += f" such as {shown(counts['example'])}"
    if counts["ignored"]:
        text += f"; {counts['ignored']:,} have weight 0 or name one word twice"
    return text


def _store_pairs(part: Part, location: str, encoding: str, fingerprint: str) -> dict[str, list[str]]:
    warnings: list[str] = []
    tables = _tables_of(read_links(location, encoding, warnings.append))
    names = list[str]()
    while batch := list(islice(tables, max(1, PART_LINKS // _ROWS_AT_ONCE))):
        names.append(f"part-{len(names):05}")
        with part.writing(f"pairs-{names[-1]}.parquet") as path:
            pq.write_table(pa.concat_tables(batch), path)
    if links_fingerprint(location, encoding) != fingerprint:
        raise TransientError(f"{location} changed while it was being read; run again")
    return {"parts": names, "warnings": warnings}


def _tables_of(links: Iterator[Link]) -> Iterator[pa.Table]:
    while rows := list(islice(links, _ROWS_AT_ONCE)):
        columns = list(zip(*rows, strict=True))
        yield pa.table(columns, schema=_SCHEMA)


def _find_rows(part: Part, file: str, union: Union, language: str | None) -> LinkCounts:
    """Store one part's links as rows, in both directions and sorted by their first row."""
    table = pq.read_table(part.work.files.path(file), use_threads=False)
    named = pa.chunked_array([*table["first"].chunks, *table["second"].chunks]).combine_chunks().dictionary_encode()
    rows = _rows_of(named.dictionary, union, language)
    first, second = rows[named.indices.to_numpy()].reshape(2, -1)
    weights = table["weight"].to_numpy()
    known = (first >= 0) & (second >= 0)
    used = known & (first != second) & (weights != 0)
    words = np.concatenate([first[used], second[used]])
    others = np.concatenate([second[used], first[used]])
    links = Links(words, others, np.tile(weights[used], 2))
    order = np.argsort(links.words, kind="stable")
    for field, column in links._asdict().items():
        part.save(f"{part.name}.{field}", column[order])
    example = None if known.all() else named.dictionary[int(rows.argmin())].as_py()
    return LinkCounts(
        used=int(used.sum()), unknown=int((~known).sum()), ignored=int((known & ~used).sum()), example=example
    )


def _rows_of(words: pa.Array, union: Union, language: str | None) -> np.ndarray:
    """Each word's row, or -1. Failing its own spelling, a word takes the first of its closest spellings."""
    spans = row_ranges(union.count, WORDS_AT_ONCE)
    rows = np.full(len(words), -1, np.int32)
    for span in spans:
        places = pc.index_in(union.words(span).cast(pa.string()), words).fill_null(-1).to_numpy()
        found = np.flatnonzero(places >= 0)
        rows[places[found]] = span.start + found
    missing = np.flatnonzero(rows < 0)
    if len(missing):
        for place, spellings in find_spellings(words.take(missing), map(union.words, spans), language):
            rows[missing[place]] = min(spellings.values())
    return rows
