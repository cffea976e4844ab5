"""Load: any source, streamed to Parquet."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from llme_dask import formats
from llme_dask.config.source import Source
from llme_dask.engine.executor import StageExecutor
from llme_dask.engine.tasks import JsonDict
from llme_dask.errors import LlmeError, log
from llme_dask.store import Folder, Part

_FILE = "source.parquet"
# Compression and dictionaries gain nothing on floats, and cost most of the time.
PARQUET_OPTIONS = {"compression": "none", "use_dictionary": False, "write_statistics": False}


@dataclass(frozen=True)
class Loaded:
    name: str
    key: str
    files: Folder
    count: int
    dim: int

    @property
    def shards(self) -> list[slice]:
        """The source's rows in each shard. A task reads one shard at a time."""
        return [slice(0, self.count)]

    def words(self, shard: int) -> pa.ChunkedArray:
        return pq.read_table(self.files.path(_FILE), columns=["word"], use_threads=False)["word"]

    def blocks(self, shard: int) -> Iterator[np.ndarray]:
        """A shard's float32 vectors as they were read, a block of rows at a time."""
        with pq.ParquetFile(self.files.path(_FILE)) as file:
            for group in range(file.num_row_groups):
                for chunk in file.read_row_group(group, ["vector"], use_threads=False)["vector"].chunks:
                    yield chunk.flatten().to_numpy().reshape(-1, self.dim)


def load_source(executor: StageExecutor, source: Source, fingerprint: str) -> Loaded:
    with executor.stage("load", fingerprint, source=source.name) as stage:
        if not stage.done:
            stage.result = stage.one(_load, source, fingerprint)
    for warning in stage.result["warnings"]:
        log.warning(warning)
    return Loaded(source.name, stage.key, stage.files, stage.result["words"], stage.result["dim"])


def vector_column(vectors: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), vectors.shape[1])


def _load(part: Part, source: Source, fingerprint: str) -> JsonDict:
    warnings: list[str] = []
    batches = formats.read_batches(source, warnings.append)
    tables = (
        pa.table({"word": pa.array(words, pa.string()), "vector": vector_column(rows)}) for words, rows in batches
    )
    first, count = next(tables), 0
    with part.writing(_FILE) as path:
        with pq.ParquetWriter(path, first.schema, **PARQUET_OPTIONS) as writer:
            for table in chain([first], tables):
                writer.write_table(table)
                count += len(table)
        if formats.fingerprint(source) != fingerprint:
            raise LlmeError(f"{source.name} changed while it was being read; run again when it is complete")
    pa.default_memory_pool().release_unused()
    return {"words": count, "dim": first["vector"].type.list_size, "warnings": warnings}
