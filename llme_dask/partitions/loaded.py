"""A loaded source on disk: how its shards are written and read."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from llme_dask.formats.rows import Rows, rows_per_block
from llme_dask.store import Folder, Part

SHARD_BYTES = 32 << 20
SHARD_ROWS = 65_536
PLACEHOLDERS = "placeholders"  # starts the names of the files that list such rows
_AS_IT_IS = {"compression": "none", "use_dictionary": False, "write_statistics": False}


@dataclass(frozen=True)
class Loaded(ABC):
    """A source's `count` unique words and their vectors. A task reads one shard at a time."""

    name: str
    key: str
    files: Folder
    count: int
    dim: int

    @property
    @abstractmethod
    def shards(self) -> list[slice]:
        """The source's rows in each shard: consecutive, and never empty."""

    @abstractmethod
    def words(self, shard: int) -> pa.ChunkedArray:
        """A shard's words."""

    @abstractmethod
    def blocks(self, shard: int) -> Iterator[np.ndarray]:
        """A shard's float32 vectors as they were read, in blocks of shape (rows, dim)."""

    def placeholder_hashes(self) -> Iterable[np.ndarray]:
        """The 128-bit hashes, in blocks, of the words that it lacks because their vector is a placeholder."""
        return ()


class Shard(NamedTuple):
    name: str
    rows: int
    skipped: int = 0  # how many of its rows have the word of an earlier row, or a placeholder vector


@dataclass(frozen=True)
class Sharded(Loaded):
    """Shards as they were `stored`, less the rows that the files `repeats` list by their place among all stored."""

    stored: tuple[Shard, ...]
    repeats: tuple[str, ...]

    @property
    def shards(self) -> list[slice]:
        sizes = (shard.rows - shard.skipped for shard in self._filled)
        return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    def words(self, shard: int) -> pa.ChunkedArray:
        stored = self._filled[shard]
        words = self._word_table(stored)["word"]
        return words.filter(self.is_kept(stored)) if stored.skipped else words

    def blocks(self, shard: int) -> Iterator[np.ndarray]:
        stored = self._filled[shard]
        done = 0
        is_kept = self.is_kept(stored)
        with pq.ParquetFile(self.files.path(f"{stored.name}.vectors.parquet")) as file:
            for group in range(file.num_row_groups):
                for chunk in file.read_row_group(group, use_threads=False)["vector"].chunks:
                    block = np.ndarray((len(chunk), self.dim), np.float32, chunk.buffers()[1])
                    kept = is_kept[done : done + len(block)]
                    done = done + len(block)
                    if kept.any():
                        yield block if kept.all() else block[kept]

    def placeholder_hashes(self) -> Iterator[np.ndarray]:
        only = replace(self, repeats=tuple(name for name in self.repeats if name.startswith(PLACEHOLDERS)))
        for shard in self.stored:
            if not (is_kept := only.is_kept(shard)).all():
                yield self.files.array(f"{shard.name}.hashes", shared=False)[~is_kept, :2].ravel().view("V16")

    def row_hashes(self) -> np.ndarray:
        """A 64-bit hash of each row's word and vector together."""
        blocks = []
        for shard in self._filled:
            hashes = self.files.array(f"{shard.name}.hashes", shared=False)[self.is_kept(shard)]
            blocks.append(hashes[:, 0] ^ hashes[:, 2])
        return np.concatenate(blocks)

    def stored_row(self, row: int) -> int:
        """The place among all stored rows of one of the source's rows."""
        stored, span = next(pair for pair in zip(self._filled, self.shards, strict=True) if row < pair[1].stop)
        return self._starts[stored.name] + int(np.flatnonzero(self.is_kept(stored))[row - span.start])

    def first_skipped(self, name: str) -> tuple[str, int]:
        """The first skipped word of the named shard, and its place in its piece of the file."""
        stored = next(shard for shard in self.stored if shard.name == name)
        (row,) = self._word_table(stored).slice(self.is_kept(stored).argmin(), 1).to_pylist()
        return row["word"], row["place"]

    @cached_property
    def _filled(self) -> list[Shard]:
        return [shard for shard in self.stored if shard.skipped < shard.rows]

    @cached_property
    def _starts(self) -> dict[str, int]:
        starts = accumulate((shard.rows for shard in self.stored), initial=0)
        return {shard.name: start for shard, start in zip(self.stored, starts, strict=False)}

    def _word_table(self, shard: Shard) -> pa.Table:
        with pq.ParquetFile(self.files.path(f"{shard.name}.words.parquet")) as file:
            return file.read(use_threads=False)

    def is_kept(self, shard: Shard) -> np.ndarray:
        is_kept = np.ones(shard.rows, bool)
        start = self._starts[shard.name]
        for name in self.repeats if shard.skipped else ():
            rows = self.files.array(name, shared=False)
            low, high = np.searchsorted(rows, [start, start + shard.rows])
            is_kept[rows[low:high] - start] = False
        return is_kept


def shard_rows(dim: int) -> int:
    """The most rows that a shard holds. It depends on the data alone."""
    return max(1, min(SHARD_ROWS, SHARD_BYTES // (4 * dim)))


def write_shards(part: Part, blocks: Iterable[Rows]) -> list[Shard]:
    """Stream rows into as many shards as they need. A shard is three files: vectors, words, and hashes of both."""
    shards = []
    for number, numbered in groupby(_cut_at_shards(blocks), lambda pair: pair[0]):
        name = f"{part.name}-{number:05}"
        writer = None
        words: list[str] = []
        places: list[int] = []
        copies: list[int] = []
        with part.writing(f"{name}.vectors.parquet") as path, ExitStack() as stack:
            for _, rows in numbered:
                # As one value of bytes, a vector is copied; as a list, each of its numbers would be encoded.
                kind = pa.binary(4 * rows.vectors.shape[1])
                values = pa.py_buffer(rows.vectors)
                table = pa.table({"vector": pa.Array.from_buffers(kind, len(rows.words), [None, values])})
                writer = writer or stack.enter_context(pq.ParquetWriter(path, table.schema, **_AS_IT_IS))
                writer.write_table(table, rows_per_block(rows.vectors.shape[1]))
                words += rows.words
                places += rows.places
                copies += map(xxhash.xxh3_64_intdigest, rows.vectors)
        with part.writing(f"{name}.words.parquet") as path:
            pq.write_table(pa.table({"word": pa.array(words, pa.string()), "place": places}), path, **_AS_IT_IS)
        hashes = b"".join(map(xxhash.xxh3_128_digest, map(str.encode, words)))
        part.save(f"{name}.hashes", np.c_[np.frombuffer(hashes, "<u8").reshape(-1, 2), np.array(copies, "<u8")])
        shards.append(Shard(name, len(words)))
    return shards


def _cut_at_shards(blocks: Iterable[Rows]) -> Iterator[tuple[int, Rows]]:
    """Yield each block with the number of its shard, in two or more parts if it crosses a boundary."""
    done = 0
    for rows in blocks:
        size = shard_rows(rows.vectors.shape[1])
        start = 0
        while start < len(rows.words):
            span = slice(start, min(len(rows.words), start + size - done % size))
            yield done // size, Rows(rows.words[span], rows.vectors[span], rows.places[span])
            start, done = span.stop, done + span.stop - start
