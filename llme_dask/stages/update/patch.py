"""Patch: an update's files. It writes the parts that hold a changed word, and shares the others."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.result.parts import CheckedFile
from llme_dask.stages.load.union import Union
from llme_dask.stages.publish.matching import Previous, union_words
from llme_dask.stages.publish.ranks import Ranks, reading_memory
from llme_dask.stages.publish.version import Written, published_part_rows, save_ranks, write_part
from llme_dask.stages.update.changes import RowChanges
from llme_dask.stages.update.insert import Updated
from llme_dask.store import Folder, Part


def _cost(sizes: Sizes) -> Cost:
    words = sizes.written_words
    rows = published_part_rows(words)
    result = 4.0 * words * sizes.dim
    memory = 40 * MIB + max(22.0 * min(words, rows) * sizes.dim, reading_memory(sizes) + 50 * words)
    return Cost(memory, task_count(words, rows), 1.25 * result, 1e-8 * result)


@pipeline_stage("patch", version=1, cost=_cost)
def patch_rows(
    executor: StageExecutor, folder: Folder, union: Union, updated: Updated, ranks: Ranks, *, names: Sequence[str]
) -> Written:
    """Give `folder` the rows of the update. `names` are the sources'."""
    changes = updated.changes
    ranges = changes.ranges()
    rewritten = {name: ranges[name] for name in changes.facts["rewritten"]}
    place = folder.url.removeprefix(executor.output.root.url)
    with executor.stage(updated.key, place, into=lambda key: folder) as stage:
        if not stage.done:
            unchanged = {"rotation", *(ranges.keys() - rewritten.keys())}
            shared = [name for name in changes.previous.manifest["files"] if name.partition(".")[0] in unchanged]
            calls = {name: (_rewrite, span, updated, union, list(names)) for name, span in rewritten.items()}
            calls_beside = {"ranks": (_store_ranks, ranks, changes), "shared": (share_files, changes.previous, shared)}
            stage.tasks({**calls_beside, **calls})
    return Written(sum(changes.facts["parts"].values()), list(ranges), stage.written)


def share_files(part: Part, previous: Previous, names: Sequence[str]) -> None:
    """Take over some of the last version's files as they are."""
    for name in names:
        part.share(name, previous.files, previous.manifest["files"][name])


def _rewrite(part: Part, span: slice, updated: Updated, union: Union, names: list[str]) -> None:
    previous = updated.changes.previous
    last_rows, union_rows = updated.changes.order()[:, span]
    is_live = union_rows >= 0
    is_old = last_rows >= 0
    rows = np.empty((len(union_rows), previous.dim), np.float32)
    rows[is_live] = updated.take(union_rows[is_live])
    rows[~is_live] = previous.take(last_rows[~is_live])
    words = pa.chunked_array([previous.words_at(last_rows[is_old]), union_words(union, union_rows[~is_old])])
    present = (union.lookup()[union_rows] >= 0) & is_live[:, None]
    write_part(part, words, rows, present, names)


def _store_ranks(part: Part, ranks: Ranks, changes: RowChanges) -> None:
    union_ranks = ranks.read()
    if ranks.parts:
        # An estimate wavers, which would move texts' vectors, so the unchanged words keep their order among themselves.
        previous = changes.previous
        last_ranks = CheckedFile(previous.files, previous.manifest, "ranks.npy").array()
        unchanged = np.delete(np.arange(ranks.count), changes.placed())
        in_last_order = unchanged[np.argsort(last_ranks[changes.last_rows()[unchanged]])]
        union_ranks[in_last_order] = np.sort(union_ranks[unchanged])
    _, union_rows = changes.order()
    save_ranks(part, union_ranks, union_rows)
