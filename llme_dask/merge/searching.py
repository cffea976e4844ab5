"""The all-words neighbour search as a job of its own."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from llme_dask import formats
from llme_dask.config.job import make_job
from llme_dask.config.source import Source
from llme_dask.engine.context import JobContext, open_job
from llme_dask.engine.progress import Progress
from llme_dask.errors import LlmeError
from llme_dask.kernels.rows import row_ranges
from llme_dask.merge.loading import load_sources_alone
from llme_dask.merge.sizing import sizes_apart
from llme_dask.stages.index.cells import index_source
from llme_dask.stages.index.groups import group_landmarks
from llme_dask.stages.index.layout import Layout, lay_out
from llme_dask.stages.index.neighbours import Neighbours, SearchOptions, find_neighbours
from llme_dask.stages.index.shard import shard_source
from llme_dask.stages.load.prepare import prepare_source
from llme_dask.stages.load.union import unite
from llme_dask.store.files import scratch_folder, writing_file

_VALUES_PER_GROUP = 1 << 23


def write_neighbours(
    source: Source, output: str, work: str | None, progress: Progress, **options: Any
) -> tuple[int, int, float]:
    """Write columns `word` and `neighbours` (row numbers, nearest first). Returns words, k and recall."""
    if not output.lower().endswith(".parquet"):
        raise LlmeError(f"{output}: the output must be a .parquet file")
    formats.check_readable(source)
    formats.refuse_overwriting([output], [source])
    with writing_file(output) as path:
        path.touch()  # an unwritable destination fails now, not after the search
        with (
            scratch_folder(path.parent) as scratch,
            open_job(make_job([source], work or scratch, **options), progress) as context,
        ):
            layout, found = _search(context)
            context.executor.delete_temporary()
            _write(path, layout, found)
    return found.source.loaded.count, found.k, found.recall


def _search(context: JobContext) -> tuple[Layout, Neighbours]:
    settings = context.job.settings
    (loaded,) = load_sources_alone(context)
    prepared = prepare_source(loaded, centre=settings.centre, compact=True)
    union = unite([loaded])
    groups = group_landmarks(union, [prepared], landmarks=None)
    layout = lay_out(union, groups, [index_source(prepared, seed=settings.seed)])
    search = SearchOptions.of(settings, settings.neighbours)
    found = find_neighbours(shard_source(prepared, layout), layout, search=search)
    return context.run_in_memory((layout, found), sizes_apart([loaded]))


def _write(path: Path, layout: Layout, found: Neighbours) -> None:
    """Write the words and their neighbours in the source's own order."""
    loaded = found.source.loaded
    origin = layout.origin(0)
    destination = layout.destination(0)
    schema = pa.schema({"word": pa.string(), "neighbours": pa.list_(pa.int32())})
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for shard, shard_rows in enumerate(loaded.shards):
            words = loaded.words(shard)
            for span in row_ranges(len(words), _VALUES_PER_GROUP // (found.k + 1)):
                rows = origin[found.parts.take(destination[shard_rows][span])]
                lists = pa.ListArray.from_arrays(np.arange(len(rows) + 1) * found.k, rows.reshape(-1))
                writer.write_table(pa.table([words[span], lists], schema=schema))
