"""Words on disk: storing their spellings, and the hashes by which they are matched."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import xxhash

from llme_dask.kernels.rows import row_ranges
from llme_dask.store import Folder, Part

_WORDS_PER_PART = 1 << 17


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
