"""Lays rows out as the bytes of each export format. Each function streams batches into an open file."""

import json
from collections.abc import Iterable, Iterator, Set
from functools import cache
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.lib import format as npy

from llme_dask.errors import LlmeError
from llme_dask.formats.containers.matrices import MAX_SAFETENSORS_HEADER
from llme_dask.formats.containers.threads import map_ahead
from llme_dask.formats.rows import BLOCK_BYTES, VERSION_KEY, Batch


class Origin(NamedTuple):
    """The version that the rows come from, and its retired words."""

    version: str
    retired: Set[str]


class Table(NamedTuple):
    """What a format with a header must know before its first row, and then the rows."""

    words: list[str]
    dim: int
    dtype: np.dtype
    batches: Iterator[Batch]
    origin: Origin | None


def write_parquet(file: IO[bytes], first: Batch, rest: Iterable[Batch], origin: Origin | None) -> None:
    def arrow(batch: Batch) -> pa.RecordBatch:
        vectors = pa.FixedSizeListArray.from_arrays(batch.vectors.ravel(), batch.vectors.shape[1])
        columns = {"word": pa.array(batch.words, pa.string()), "vector": vectors}
        if origin and origin.retired:
            columns["retired"] = pa.array([word in origin.retired for word in batch.words])
        return pa.record_batch(columns, metadata=origin and {VERSION_KEY: origin.version})

    group = [arrow(first)]
    # Floats gain little from compression, dictionaries or statistics, and each costs time.
    options = {"compression": {"word": "zstd"}, "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(file, group[0].schema, write_batch_size=65_536, **options) as writer:
        for batch in rest:
            if sum(part.nbytes for part in group) >= 4 * BLOCK_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group = []
            group.append(arrow(batch))
        writer.write_table(pa.Table.from_batches(group))


def write_text(file: IO[bytes], table: Table) -> None:
    file.write(b"%d %d\n" % (len(table.words), table.dim))
    for batch, lines in map_ahead(lambda batch: _joined(batch.vectors, " "), table.batches):
        file.write("".join(f"{word} {line}\n" for word, line in zip(batch.words, lines, strict=True)).encode())


def write_projector(file: IO[bytes], table: Table) -> None:
    for _, lines in map_ahead(lambda batch: _joined(batch.vectors, "\t"), table.batches):
        file.write("".join(f"{line}\n" for line in lines).encode())


def write_word2vec(file: IO[bytes], table: Table) -> None:
    file.write(b"%d %d\n" % (len(table.words), table.dim))
    for batch in table.batches:
        file.write(b"".join(b"%b %b\n" % (word.encode(), row.tobytes()) for word, row in zip(*batch, strict=True)))


def write_npy(file: IO[bytes], table: Table) -> None:
    header = {"descr": table.dtype.str, "fortran_order": False, "shape": (len(table.words), table.dim)}
    npy.write_array_header_1_0(file, header)
    file.writelines(batch.vectors.tobytes() for batch in table.batches)


def write_safetensors(file: IO[bytes], table: Table) -> None:
    """The library can only save a tensor that is whole in memory."""
    shape = [len(table.words), table.dim]
    size = table.dtype.itemsize
    tensor = {"dtype": f"F{8 * size}", "shape": shape, "data_offsets": [0, shape[0] * shape[1] * size]}
    facts = {"words": json.dumps(table.words, ensure_ascii=False, separators=(",", ":"))}
    if origin := table.origin:
        retired = [row for row, word in enumerate(table.words) if word in origin.retired]
        facts |= {VERSION_KEY: origin.version, "retired": json.dumps(retired)}
    header = json.dumps({"__metadata__": facts, "embeddings": tensor}, ensure_ascii=False).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > MAX_SAFETENSORS_HEADER:
        raise LlmeError("the words do not fit the 100 MB header of safetensors; write .parquet or .npy, or use --first")
    file.write(len(header).to_bytes(8, "little") + header)
    file.writelines(batch.vectors.tobytes() for batch in table.batches)


def write_word_list(file: IO[bytes], words: list[str]) -> None:
    file.writelines(f"{word}\n".encode() for word in words)


def _joined(vectors: np.ndarray, separator: str) -> list[str]:
    """Each row as text, in the fewest digits that read back as the same values."""
    if vectors.dtype == np.float16:
        texts = _float16_texts().take(vectors.ravel().view(np.uint16))
    else:
        texts = pa.array(vectors.ravel()).cast(pa.string())
    starts = np.arange(0, vectors.size + 1, vectors.shape[1], dtype=np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(starts, texts), separator).to_pylist()


@cache
def _float16_texts() -> pa.Array:
    return pa.array([str(value) for value in np.arange(1 << 16, dtype=np.uint16).view(np.float16)])
