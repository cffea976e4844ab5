"""Publish: a version's Parquet parts, its words' ranks, and which of them are retired."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.errors import log
from llme_dask.kernels.rows import unit_rows
from llme_dask.partitions.vectors import PUBLISHED_PART_ROWS, Vectors
from llme_dask.result.parts import sketch_of, word_hashes
from llme_dask.stages.load.union import Union
from llme_dask.stages.publish.align import Alignment
from llme_dask.stages.publish.ranks import Ranks, reading_memory
from llme_dask.store import Folder, Part, RowParts
from llme_dask.store.work import Files

ROW_GROUP = 512
# An update writes again each part that holds a changed word, which calls for small parts. A reader keeps two files
# open for each part, which calls for few.
_WANTED_PARTS = 64
_FEWEST_PART_ROWS = 4096
_EXAMPLES = 3
# The reader maps vectors in place, so each row group's must be one plain page.
_PARQUET_OPTIONS = {"compression": "none", "data_page_size": 2**30, "write_statistics": False}


class ZeroRows(TypedDict, total=False):
    zero_rows: int
    zero_examples: list[str]


class Written(NamedTuple):
    words: int
    parts: list[str]
    files: Files


def published_part_rows(words: int) -> int:
    """The most rows in one part of a version."""
    return min(PUBLISHED_PART_ROWS, max(_FEWEST_PART_ROWS, ceil(words / _WANTED_PARTS)))


def _cost(sizes: Sizes) -> Cost:
    words = sizes.written_words
    part = 4.0 * min(words, PUBLISHED_PART_ROWS) * sizes.written_dim
    result = 4.0 * words * sizes.written_dim
    writing = (5.5 if sizes.previous_words else 3.5) * part
    ranking = reading_memory(sizes) + 30 * words
    return Cost(max(writing, ranking) + 40 * MIB, task_count(words, PUBLISHED_PART_ROWS), 1.25 * result, 1e-8 * result)


@pipeline_stage("publish", version=3, cost=_cost)
def publish(
    executor: StageExecutor,
    folder: Folder,
    union: Union,
    vectors: Vectors,
    ranks: Ranks,
    alignment: Alignment | None = None,
    rotation: np.ndarray | None = None,
    *,
    names: Sequence[str],
) -> Written:
    """Write the rows into `folder`. `names` are the sources'. Rows with no `alignment` may be given a `rotation`."""
    count = union.count + (alignment.changes["retired"] if alignment else 0)
    place = folder.url.removeprefix(executor.output.root.url)
    ranges = RowParts(folder, count, published_part_rows(count)).ranges
    turn = None if rotation is None else xxhash.xxh3_64_hexdigest(rotation.tobytes())
    with executor.stage((alignment or vectors).key, place, turn, returns=ZeroRows, into=lambda key: folder) as stage:
        if not stage.done:
            given = union, vectors, alignment, rotation
            calls = {name: (_publish, span, *given, list(names)) for name, span in ranges.items()}
            _, *zeros = stage.tasks({"ranks": (_store_arrays, ranks, alignment, rotation), **calls})
            examples = [word for part in zeros for word in part["zero_examples"]][:_EXAMPLES]
            stage.result = {"zero_rows": sum(part["zero_rows"] for part in zeros), "zero_examples": examples}
    if zero_rows := stage.result.get("zero_rows"):
        log.warning(
            "%s of the %s words have an all-zero vector, and so no neighbours: %s",
            f"{zero_rows:,}",
            f"{count:,}",
            ", ".join(map(repr, stage.result["zero_examples"])) + (", ..." if zero_rows > _EXAMPLES else ""),
        )
    return Written(count, list(ranges), stage.written)


def _publish(
    part: Part,
    span: slice,
    union: Union,
    vectors: Vectors,
    alignment: Alignment | None,
    rotation: np.ndarray | None,
    names: list[str],
) -> ZeroRows:
    if alignment:
        words = alignment.words(span, union)
        rows = alignment.vectors(span, vectors)
        own = alignment.union_rows()[span]
        present = (union.lookup()[own] >= 0) & (own >= 0)[:, None]
    else:
        words = union.words(span)
        rows = vectors.take(np.arange(span.start, span.stop))
        rows = rows if rotation is None else unit_rows(rows @ rotation)
        present = union.lookup()[span] >= 0
    write_part(part, words, rows, present, names)
    zero = np.flatnonzero(~rows.any(axis=1))
    return {"zero_rows": len(zero), "zero_examples": words.take(zero[:_EXAMPLES]).to_pylist()}


def _store_arrays(part: Part, ranks: Ranks, alignment: Alignment | None, rotation: np.ndarray | None) -> None:
    save_ranks(part, ranks.read(), alignment.union_rows() if alignment else np.arange(ranks.count))
    if alignment and alignment.changes["rotated"]:
        rotation = alignment.rotation()
    if rotation is not None:
        part.save_durably("rotation", rotation)


def save_ranks(part: Part, union_ranks: np.ndarray, union_rows: np.ndarray) -> None:
    """The ranks are those of the union, so that kept row numbers change none. Retired words, of row -1, come last."""
    retired = union_rows < 0
    own_ranks = union_ranks[union_rows].astype("<i4")
    own_ranks[retired] = len(union_ranks) + np.arange(retired.sum())
    part.save_durably("ranks", own_ranks)
    part.save_durably("retired", retired)


def write_part(part: Part, words: pa.ChunkedArray, rows: np.ndarray, present: np.ndarray, names: list[str]) -> None:
    """One Parquet part, with what lookups and `most_similar` scan: its words' hashes and a byte sketch of its rows."""
    starts = np.concatenate([[0], np.cumsum(present.sum(axis=1))]).astype(np.int32)
    sources = pa.ListArray.from_arrays(starts, pa.array(names).take(np.nonzero(present)[1]))
    vectors = pa.FixedSizeListArray.from_arrays(rows.reshape(-1), rows.shape[1])
    table = pa.table({"word": words.cast(pa.string()), "vector": vectors, "sources": sources})
    with part.writing(f"{part.name}.parquet", durable=True) as path:
        pq.write_table(table, path, ROW_GROUP, use_dictionary=["sources.list.element"], **_PARQUET_OPTIONS)
    part.save_durably(f"{part.name}.sketch", sketch_of(rows))
    part.save_durably(f"{part.name}.hashes", word_hashes(words.to_pylist()))
