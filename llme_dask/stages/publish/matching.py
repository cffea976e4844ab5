"""Reads the previous version, and matches its words with the union's."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from llme_dask.engine.executor import Stage
from llme_dask.partitions.words import word_ranges
from llme_dask.result.parts import CheckedFile, StoredPart
from llme_dask.stages.load.union import Union
from llme_dask.store import Folder, Part
from llme_dask.store.manifest import Manifest, WordChanges
from llme_dask.store.work import folder_of

_EXAMPLES = 10


@dataclass(frozen=True)
class Previous:
    """A published version, read a part at a time."""

    files: Folder
    manifest: Manifest
    count: int
    dim: int
    ranges: dict[str, slice]

    @classmethod
    def of(cls, version: Folder, manifest: Manifest) -> Self:
        counts = {name: len(CheckedFile(version, manifest, f"{name}.hashes.npy").array()) for name in manifest["parts"]}
        slim = manifest | {"stages": [], "languages": {}}  # it travels with every task
        return cls(version, slim, sum(counts.values()), manifest["dim"], consecutive_ranges(counts))

    def column(self, part: str, name: str) -> pa.ChunkedArray:
        file_name = f"{part}.parquet"
        with pq.ParquetFile(folder_of(self.files, self.manifest["files"][file_name]).path(file_name)) as file:
            return file.read([name], use_threads=False)[name]

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The vectors of these rows."""
        taken = np.empty((len(rows), self.dim), np.float32)
        for name, places, within in _by_part(self.ranges, rows):
            taken[places] = StoredPart(self.files, self.manifest, name).take(within)
        return taken

    def words_at(self, rows: np.ndarray) -> pa.Array:
        """The spellings of ascending rows."""
        return _joined(self.column(name, "word").take(within) for name, _, within in _by_part(self.ranges, rows))


def consecutive_ranges(counts: dict[str, int]) -> dict[str, slice]:
    """The rows of each named part, given how many each has."""
    ranges = {}
    start = 0
    for name, count in counts.items():
        ranges[name] = slice(start, start + count)
        start += count
    return ranges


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
    return stage.one(_match, union, previous, keep_rows, name="rows")


def _find_in_union(words: pa.Array, union: Union) -> np.ndarray:
    """Each word's row in the union, or -1. No row is given twice."""
    found = pc.index_in(words, union.words()).fill_null(-1).to_numpy().copy()
    # An earlier version may spell a letter with its accent apart. If it has both spellings, the composed one goes on.
    missing = np.flatnonzero(found < 0)
    missing = missing[~pc.string_is_ascii(words.take(missing)).to_numpy(zero_copy_only=False)]
    if len(missing):
        composed = [unicodedata.normalize("NFC", word) for word in words.take(missing).to_pylist()]
        places = pc.index_in(union.words(), pa.array(composed, pa.large_string())).fill_null(-1).to_numpy().copy()
        places[found[found >= 0]] = -1
        rows = np.flatnonzero(places >= 0)
        found[missing[places[rows]]] = rows
    return found


def _rows_besides(count: int, rows: np.ndarray) -> np.ndarray:
    """Those of `count` rows that are not among `rows`."""
    return np.delete(np.arange(count, dtype=np.int32), rows[rows >= 0])


def _match(part: Part, union: Union, previous: Previous, keep_rows: bool) -> WordChanges:
    found = _find_in_union(_joined(previous.column(name, "word") for name in previous.ranges), union)
    source_counts = [pc.list_value_length(previous.column(name, "sources")).to_numpy() for name in previous.ranges]
    was_live = np.concatenate(source_counts) > 0
    kept = np.flatnonzero(was_live & (found >= 0))
    lost = np.flatnonzero(was_live & (found < 0))
    gained = _rows_besides(union.count, found[kept])
    part.save("kept", np.stack([kept, found[kept]]).astype(np.int32))
    if keep_rows:
        part.save("union_row", np.concatenate([found, _rows_besides(union.count, found)]))
    else:
        part.save("union_row", np.arange(union.count, dtype=np.int32))
    return {
        "kept": len(kept),
        "gained": len(gained),
        "lost": len(lost),
        "retired": int((found < 0).sum()) if keep_rows else 0,
        "gained_examples": union_words(union, gained[:_EXAMPLES]).to_pylist(),
        "lost_examples": previous.words_at(lost[:_EXAMPLES]).to_pylist(),
    }
