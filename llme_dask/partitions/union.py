"""The union on disk: its words, and the maps between its rows and each source's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from llme_dask.engine.tasks import JsonDict
from llme_dask.kernels.rows import row_ranges
from llme_dask.store import Folder, Part

_WORDS_PER_PART = 1 << 18


@dataclass(frozen=True)
class RowMaps:
    """The union's words in some order."""

    key: str
    files: Folder
    count: int

    def lookup(self) -> np.ndarray:
        """(count, n_sources): each word's row in each source, or -1."""
        return self.files.array("lookup")

    def rows_of(self, source: int) -> np.ndarray:
        """The union row of each of a source's rows."""
        return self.files.array(f"rows-{source}")


@dataclass(frozen=True)
class Union(RowMaps):
    """The order that is published."""

    overlap: JsonDict
    spellings: Folder

    def words(self, span: slice = slice(None)) -> pa.ChunkedArray:
        """The spellings of a range of rows. They are mapped, and only the parts that hold them are opened."""
        start, stop, _ = span.indices(self.count)
        chunks = []
        for name, rows in word_ranges(self.count).items():
            if rows.start < stop and start < rows.stop:
                chunks += mapped_words(self.spellings, name)[max(start - rows.start, 0) : stop - rows.start].chunks
        return pa.chunked_array(chunks, pa.large_string())


def word_ranges(count: int) -> dict[str, slice]:
    return {f"words-{number:05}": span for number, span in enumerate(row_ranges(count, _WORDS_PER_PART))}


def spelling_hashes(spellings: Iterable[bytes]) -> np.ndarray:
    """A 128-bit hash of each, by which words are matched."""
    return np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, spellings)), "V16")


def hash_column(hashes: np.ndarray) -> pa.Array:
    """The same hashes as Arrow's lookups take them, without a copy."""
    return pa.Array.from_buffers(pa.binary(16), len(hashes), [None, pa.py_buffer(hashes.view(np.uint8))])


def save_words(part: Part, name: str, words: pa.Array) -> None:
    table = pa.table({"word": words})
    with part.writing(f"{name}.arrow") as path, pa.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table)


def mapped_words(files: Folder, name: str) -> pa.ChunkedArray:
    return pa.ipc.open_file(pa.memory_map(str(files.path(f"{name}.arrow")))).read_all()["word"]


def save_maps(part: Part, lookup: np.ndarray, counts: Sequence[int]) -> None:
    """Store what `RowMaps` reads. `counts` are the sources' sizes."""
    part.save("lookup", lookup)
    for number, count in enumerate(counts):
        rows = np.full(count, -1, np.int32)
        present = np.flatnonzero(lookup[:, number] >= 0)
        rows[lookup[present, number]] = present
        part.save(f"rows-{number}", rows)
