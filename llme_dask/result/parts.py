"""A version's rows, read in place from its mapped files. No file is used before its checksum has matched."""

import mmap
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from llme_dask.errors import LlmeError
from llme_dask.store import Folder, npy_headers
from llme_dask.store.manifest import Manifest
from llme_dask.store.work import folder_of

_BATCH_ROWS = 8192
_CACHED_ROWS = 256
_FEW_ROWS = 100  # so few are quicker taken one by one than sorted into parts


def word_hashes(words: Iterable[str]) -> np.ndarray:
    """The CRC-32 of each word. They are stored beside the words, so that a first lookup reads only one part."""
    return np.array([crc32(word.encode(errors="surrogatepass")) for word in words], "<u4")


def sketch_of(rows: np.ndarray) -> np.ndarray:
    """Round (n, dim) rows to bytes: n records of a `scale` and its `codes`, whose product is near the row."""
    sketch = np.empty(len(rows), [("scale", "<f4"), ("codes", "i1", (rows.shape[1],))])
    for start in range(0, len(rows), _CACHED_ROWS):
        block = rows[start : start + _CACHED_ROWS]
        into = sketch[start : start + _CACHED_ROWS]
        into["scale"] = np.abs(block).max(axis=1, initial=1e-30) / 127
        into["codes"] = np.rint(block / into["scale"][:, None])
    return sketch


class CheckedFile:
    """A file that is mapped at once, so that deleting it disturbs no reader, and is checked on first use."""

    def __init__(self, version: Folder, manifest: Manifest, name: str) -> None:
        self._url = version.url
        self._name = name
        try:
            self._expected = manifest["files"][name]
            with folder_of(version, self._expected).path(name).open("rb") as file:
                self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (KeyError, FileNotFoundError, ValueError):
            raise self._damaged("is missing or empty") from None
        if len(self._mapping) != self._expected["bytes"]:
            raise self._damaged("has the wrong size")

    @cached_property
    def content(self) -> mmap.mmap:
        self.verify()
        return self._mapping

    def verify(self) -> None:
        checksum = xxhash.xxh3_64_hexdigest(self._mapping)
        self.release()
        if checksum != self._expected["xxh3"]:
            raise self._damaged("does not match its checksum")

    def release(self) -> None:
        """Stop counting the pages read so far as this process's memory. They stay in the system's cache."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self._mapping.madvise(mmap.MADV_DONTNEED)

    def array(self) -> np.ndarray:
        """The content of a `.npy` file, read-only."""
        return npy_headers.array_in(self.content)

    def _damaged(self, fault: str) -> LlmeError:
        return LlmeError(f"{self._url} is damaged: {self._name} {fault}; run the merge again to rebuild it")


class _Layout(NamedTuple):
    """Where a part's vectors lie in a buffer."""

    groups: list[np.ndarray]  # each row group's (rows, dim) matrix
    starts: np.ndarray  # the first byte of each group
    windows: np.ndarray  # for each byte, the row that would start there, as one opaque item


class StoredPart:
    """One Parquet part, with its words' hashes and its sketch."""

    def __init__(self, version: Folder, manifest: Manifest, name: str) -> None:
        self._dim = manifest["dim"]
        self._group_rows = manifest["row_group"]
        self.parquet = CheckedFile(version, manifest, f"{name}.parquet")
        self._sketch = CheckedFile(version, manifest, f"{name}.sketch.npy")
        # A copy, since each mapping holds a file open, and a process may open only so many.
        self.hashes = CheckedFile(version, manifest, f"{name}.hashes.npy").array().copy()

    @cached_property
    def words(self) -> pa.Array:
        words = self._open().read(["word"], use_threads=False)["word"].combine_chunks()
        self.parquet.release()
        return words

    @cached_property
    def sketch(self) -> np.ndarray:
        return self._sketch.array()

    @cached_property
    def scales(self) -> np.ndarray:
        return np.ascontiguousarray(self.sketch["scale"])

    def source_counts(self) -> np.ndarray:
        """How many sources have each word."""
        sources = self._open().read(["sources"], use_threads=False)["sources"].combine_chunks()
        return sources.value_lengths().to_numpy()

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """Each row group's vectors, in place."""
        return self._layout.groups

    def take(self, rows: np.ndarray) -> np.ndarray:
        groups, within = np.divmod(rows, self._group_rows)
        taken = self._layout.windows[self._layout.starts[groups] + within * 4 * self._dim]
        return taken.view("<f4").reshape(-1, self._dim)

    def _open(self) -> pq.ParquetFile:
        # Threads that read one ParquetFile crash the process, so each read has its own.
        return pq.ParquetFile(pa.BufferReader(pa.py_buffer(self.parquet.content)))

    @cached_property
    def _layout(self) -> _Layout:
        """A row group's vectors are one plain page, whose values are the last bytes of the column.

        The first and last groups are decoded to confirm that. Format 1 may split rows of more than about 500
        dimensions over pages, and such a part is decoded into memory instead.
        """
        file = self._open()
        size = 4 * self._dim
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        counts = np.array([group.num_rows for group in groups])
        columns = [group.column(file.schema_arrow.names.index("vector")) for group in groups]
        starts = np.array([column.data_page_offset + column.total_compressed_size for column in columns])
        starts -= counts * size
        buffer: mmap.mmap | np.ndarray = self.parquet.content

        def decoded(*numbers: int) -> np.ndarray:
            column = file.read_row_groups(numbers, ["vector"], use_threads=False)["vector"]
            return column.combine_chunks().flatten().to_numpy().view(np.uint8)

        def lies_in_place(number: int) -> bool:
            start = starts[number]
            return bytes(buffer[start : start + counts[number] * size]) == decoded(number).tobytes()

        if not all(map(lies_in_place, {0, len(groups) - 1})):
            buffer = decoded(*range(len(groups)))
            starts = (np.cumsum(counts) - counts) * size
        matrices = [np.ndarray((n, self._dim), "<f4", buffer, start) for n, start in zip(counts, starts, strict=True)]
        windows = np.ndarray(len(buffer) - size + 1, f"V{size}", buffer, strides=(1,))
        return _Layout(matrices, starts, windows)


class StoredRows:
    """All the parts of a version, as one table."""

    def __init__(self, version: Folder, manifest: Manifest) -> None:
        self.dim = manifest["dim"]
        self._group_rows = manifest["row_group"]
        self.parts = [StoredPart(version, manifest, name) for name in manifest["parts"]]
        self.starts = list(accumulate((len(part.hashes) for part in self.parts), initial=0))

    def __len__(self) -> int:
        return self.starts[-1]

    def row(self, row: int) -> np.ndarray:
        part = bisect_right(self.starts, row) - 1
        row -= self.starts[part]
        return self.parts[part].groups[row // self._group_rows][row % self._group_rows].copy()

    def source_counts(self) -> np.ndarray:
        return np.concatenate([part.source_counts() for part in self.parts])

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The (len(rows), dim) vectors."""
        if 0 < len(rows) <= _FEW_ROWS:
            return np.array(list(map(self.row, rows.tolist())))
        vectors = np.empty((len(rows), self.dim), np.float32)
        for part, places, within in self._by_part(rows):
            vectors[places] = part.take(within)
        return vectors

    def take_and_release(self, rows: np.ndarray) -> np.ndarray:
        """As `take`, but leaves no page mapped. The system maps many around each row, which count as memory."""
        vectors = np.empty((len(rows), self.dim), np.float32)
        for part, places, within in self._by_part(rows):
            vectors[places] = part.take(within)
            part.parquet.release()
        return vectors

    def words_at(self, rows: np.ndarray) -> list[str]:
        words = np.empty(len(rows), object)
        for part, places, within in self._by_part(rows):
            words[places] = [part.words[row].as_py() for row in within.tolist()]
        return words.tolist()

    def find(self, words: Iterable[str]) -> dict[str, int]:
        """The rows of these words, and of any others with their hashes."""
        wanted = word_hashes(words)
        rows = np.flatnonzero(np.concatenate([np.isin(part.hashes, wanted, kind="sort") for part in self.parts]))
        return dict(zip(self.words_at(rows), rows.tolist(), strict=True))

    def words(self) -> list[str]:
        words: list[str] = []
        for part in self.parts:
            words += part.words.to_pylist()
        return words

    def batches(self) -> Iterator[tuple[list[str], np.ndarray]]:
        for part in self.parts:
            for start, stop in pairwise([*range(0, len(part.hashes), _BATCH_ROWS), len(part.hashes)]):
                yield part.words[start:stop].to_pylist(), part.take(np.arange(start, stop))
            part.parquet.release()

    def _by_part(self, rows: np.ndarray) -> Iterator[tuple[StoredPart, np.ndarray, np.ndarray]]:
        """Each part that holds some of `rows`, their places in `rows`, and their rows in the part."""
        numbers = np.searchsorted(self.starts, rows, side="right") - 1
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            places = np.flatnonzero(numbers == number)
            yield self.parts[number], places, rows[places] - self.starts[number]


def verify_files(version: Folder, manifest: Manifest) -> None:
    """Read every file of a version, and raise `LlmeError` for the first that is not as it was written."""
    for name in manifest["files"]:
        CheckedFile(version, manifest, name).verify()
