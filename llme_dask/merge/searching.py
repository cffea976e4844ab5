"""The all-words neighbour search as a job of its own."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from llme_dask import formats
from llme_dask.config.job import make_job
from llme_dask.config.source import Source
from llme_dask.engine.context import open_job
from llme_dask.engine.dataflow import run_stages
from llme_dask.engine.kinds import StageKind
from llme_dask.engine.progress import Progress
from llme_dask.errors import LlmeError
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.rows import row_ranges
from llme_dask.merge.inputs import load_all
from llme_dask.merge.methods import LLE, SEARCH
from llme_dask.merge.planning import hold_to_memory, limit_loading, sizes_apart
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
        with scratch_folder(path.parent) as scratch:
            job = make_job([source], work or scratch, **options)
            with open_job(job, progress) as context:
                limit_loading(context)
                (loaded,) = load_all(context, [formats.fingerprint(source)])
                kinds: list[StageKind[Any]] = [unite, prepare_source, *SEARCH]
                values = LLE.values(job.settings, [loaded.dim])
                hold_to_memory(context, kinds, sizes_apart([loaded]), **values)
                values |= {"sources": [loaded], "loaded": loaded, "influence": Influence.even(1)}
                made = run_stages(context, kinds, values, [loaded.name])
                context.executor.delete_temporary()
                layout = made["layout"]
                (found,) = made["neighbours"]
                origin = layout.origin(0)
                position = layout.destination(0)
                schema = pa.schema({"word": pa.string(), "neighbours": pa.list_(pa.int32())})
                with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
                    for shard, held in enumerate(loaded.shards):
                        words = loaded.words(shard)
                        for span in row_ranges(len(words), _VALUES_PER_GROUP // (found.k + 1)):
                            rows = origin[found.parts.take(position[held][span])]
                            lists = pa.ListArray.from_arrays(np.arange(len(rows) + 1) * found.k, rows.reshape(-1))
                            writer.write_table(pa.table([words[span], lists], schema=schema))
                return loaded.count, found.k, found.recall
