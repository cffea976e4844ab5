"""Streams the vectors of texts to a file."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from llme_dask.errors import LlmeError
from llme_dask.formats.rows import VERSION_KEY
from llme_dask.formats.tables.texts import Texts
from llme_dask.store.files import writing_file

EncodedBatch = tuple[Texts, np.ndarray]


def write_text_vectors(dest: str, batches: Iterable[EncodedBatch], dim: int, version: str) -> None:
    """Write a `.npy` matrix, or Parquet with every column and `version`. Nothing appears unless all goes well."""
    suffix = Path(dest).suffix.lower()
    if suffix not in (".npy", ".parquet"):
        raise LlmeError(f"{dest}: the name must end in .npy or .parquet")
    with writing_file(dest) as path:
        if suffix == ".npy":
            _write_npy(path, batches, dim)
        else:
            _write_parquet(path, batches, dim, version)


def _write_npy(path: Path, batches: Iterable[EncodedBatch], dim: int) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": (0, dim)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        count = 0
        for _, vectors in batches:
            file.write(vectors.tobytes())
            count += len(vectors)
        file.seek(0)  # NumPy pads a header so that the count can grow
        np.lib.format.write_array_header_1_0(file, header | {"shape": (count, dim)})


def _write_parquet(path: Path, batches: Iterable[EncodedBatch], dim: int, version: str) -> None:
    writer = None
    options = {"compression": {"text": "zstd"}, "use_dictionary": False}
    with ExitStack() as stack:
        for (texts, others), vectors in batches:
            columns = {"text": pa.array(texts), "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), dim)}
            for name, column in others:
                while not name or name in columns:
                    name += "_"
                columns[name] = column
            table = pa.table(columns, metadata={VERSION_KEY: version})
            if writer is None:
                writer = stack.enter_context(pq.ParquetWriter(path, table.schema, **options))
            writer.write_table(table)
