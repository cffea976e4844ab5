"""Matches the previous version's words with the union's, by 128-bit hashes, so that no task holds all the spellings."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from llme_dask.engine.executor import Stage
from llme_dask.partitions.words import hash_column, spelling_hashes, word_ranges
from llme_dask.stages.load.union import Union
from llme_dask.store import Folder, Part
from llme_dask.store.manifest import Manifest, WordChanges

_EXAMPLES = 10
_DESCRIPTION = np.dtype([("hash", "V16"), ("composed", "?"), ("live", "?")])


@dataclass(frozen=True)
class Previous:
    """A published version, read a part at a time."""

    files: Folder
    count: int
    dim: int
    ranges: dict[str, slice]

    @classmethod
    def of(cls, version: Folder, manifest: Manifest) -> Self:
        counts = [len(version.array(f"{name}.hashes")) for name in manifest["parts"]]
        spans = (slice(stop - count, stop) for count, stop in zip(counts, accumulate(counts), strict=True))
        return cls(version, sum(counts), manifest["dim"], dict(zip(manifest["parts"], spans, strict=True)))

    def column(self, part: str, name: str) -> pa.ChunkedArray:
        with pq.ParquetFile(self.files.path(f"{part}.parquet")) as file:
            return file.read([name], use_threads=False)[name]

    def take(self, rows: np.ndarray) -> np.ndarray:
        taken = np.empty((len(rows), self.dim), np.float32)
        for name, places, within in _by_part(self.ranges, rows):
            column = self.column(name, "vector").take(within)
            taken[places] = column.combine_chunks().flatten().to_numpy().reshape(-1, self.dim)
        return taken

    def words_at(self, rows: np.ndarray) -> pa.Array:
        """The spellings of ascending rows."""
        return _joined(self.column(name, "word").take(within) for name, _, within in _by_part(self.ranges, rows))


def union_words(union: Union, rows: np.ndarray) -> pa.Array:
    """The spellings of ascending rows."""
    ranges = word_ranges(union.count)
    return _joined(union.words(ranges[name]).take(within) for name, _, within in _by_part(ranges, rows))


def _by_part(ranges: dict[str, slice], rows: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each part that holds some of `rows`, their places in `rows`, and their rows in the part."""
    for name, span in ranges.items():
        if len(places := np.flatnonzero((rows >= span.start) & (rows < span.stop))):
            yield name, places, rows[places] - span.start


def _joined(columns: Iterable[pa.ChunkedArray]) -> pa.Array:
    chunks = [chunk for column in columns for chunk in column.cast(pa.large_string()).chunks]
    return pa.chunked_array(chunks, pa.large_string()).combine_chunks()


def match_rows(stage: Stage[Any], union: Union, previous: Previous, keep_rows: bool) -> WordChanges:
    """Write `kept`, the old and new rows of the words that both have, and `union_row`, the new version's order."""
    old = {f"hashes-{name}": (_describe_old, previous, name) for name in previous.ranges}
    new = {f"hashes-{name}": (_describe_new, union, span) for name, span in word_ranges(union.count).items()}
    stage.tasks(old | new)
    return stage.one(_match, list(old), list(new), union, previous, keep_rows, name="rows")


def _describe_old(part: Part, previous: Previous, name: str) -> None:
    _describe(part, previous.column(name, "word"), pc.list_value_length(previous.column(name, "sources")).to_numpy())


def _describe_new(part: Part, union: Union, span: slice) -> None:
    _describe(part, union.words(span), True)


def _describe(part: Part, column: pa.ChunkedArray, live: np.ndarray | bool) -> None:
    """An earlier version may spell a letter with its accent apart, so the composed spelling is hashed."""
    words = column.to_pylist()
    described = np.empty(len(column), _DESCRIPTION)
    composed = [unicodedata.normalize("NFC", word) for word in words]
    described["hash"] = spelling_hashes(map(str.encode, composed))
    described["composed"] = list(map(str.__eq__, words, composed))
    described["live"] = live
    part.save(part.name, described)


def _match(part: Part, old: list[str], new: list[str], union: Union, previous: Previous, keep: bool) -> WordChanges:
    def field(parts: list[str], name: str) -> np.ndarray:
        return np.concatenate([part.work.files.array(each)[name].copy() for each in parts])

    matched = pc.index_in(hash_column(field(old, "hash")), hash_column(field(new, "hash"))).fill_null(-1).to_numpy()
    # Of two old spellings of one word, the composed one goes on.
    order = np.argsort(~field(old, "composed"), kind="stable")
    found = np.full(len(matched), -1, np.int32)
    chosen = order[np.unique(matched[order], return_index=True)[1]]
    found[chosen] = matched[chosen]
    was_live = field(old, "live")
    rows = np.arange(union.count, dtype=np.int32)
    kept = np.flatnonzero(was_live & (found >= 0))
    lost = np.flatnonzero(was_live & (found < 0))
    gained = np.setdiff1d(rows, found[kept])
    part.save("kept", np.stack([kept, found[kept]]).astype(np.int32))
    part.save("union_row", np.concatenate([found, np.setdiff1d(rows, found)]) if keep else rows)
    return {
        "kept": len(kept),
        "gained": len(gained),
        "lost": len(lost),
        "retired": int((found < 0).sum()) if keep else 0,
        "gained_examples": union_words(union, gained[:_EXAMPLES]).to_pylist(),
        "lost_examples": previous.words_at(lost[:_EXAMPLES]).to_pylist(),
    }
