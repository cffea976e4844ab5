"""Load: any source, streamed to Parquet."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from llme_dask import formats
from llme_dask.errors import LlmeError, log
from llme_dask.source import Source
from llme_dask.stages.runner import Runner
from llme_dask.stages.tasks import Facts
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

    def words(self) -> pa.ChunkedArray:
        return pq.read_table(self.files.path(_FILE), columns=["word"], use_threads=False)["word"]

    def blocks(self) -> Iterator[np.ndarray]:
        """The vectors as they were read, a block of rows at a time."""
        with pq.ParquetFile(self.files.path(_FILE)) as file:
            for group in range(file.num_row_groups):
                for chunk in file.read_row_group(group, ["vector"], use_threads=False)["vector"].chunks:
                    yield chunk.flatten().to_numpy().reshape(-1, self.dim)


def load_source(runner: Runner, source: Source, fingerprint: str) -> Loaded:
    with runner.stage("load", fingerprint, source=source.name) as stage:
        if not stage.done:
            stage.facts = stage.one(_load, source, fingerprint)
    for warning in stage.facts["warnings"]:
        log.warning(warning)
    return Loaded(source.name, stage.key, stage.files, stage.facts["words"], stage.facts["dim"])


def vector_column(vectors: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), vectors.shape[1])


def _load(part: Part, source: Source, fingerprint: str) -> Facts:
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
            raise LlmeError(f"{source.path} changed while it was being read; run again when it is complete")
    pa.default_memory_pool().release_unused()
    return {"words": count, "dim": first["vector"].type.list_size, "warnings": warnings}
