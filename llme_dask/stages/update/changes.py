"""Changes: which words came, went or got other source vectors since the last version, and which parts hold them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.rows import row_ranges
from llme_dask.partitions.loaded import Loaded, Sharded
from llme_dask.stages.load.union import Union
from llme_dask.stages.publish.matching import Previous, consecutive_ranges, match_rows
from llme_dask.stages.publish.version import published_part_rows
from llme_dask.store import Folder, Part
from llme_dask.store.manifest import WordChanges, read_manifest, version_of
from llme_dask.store.work import content_of


class SourceChanges(TypedDict):
    share: float  # of its words that came, went or changed; or of its shared words, if that is more
    unchanged: int  # its words whose vectors stay as they were
    asked: int  # words that it must help to place


class ChangesResult(TypedDict):
    vocabulary: WordChanges
    placed: int  # words that need a new vector
    by_source: list[SourceChanges]
    parts: dict[str, int]  # how many rows each of the new version's parts has
    rewritten: list[str]  # the parts that differ from the last version's


@dataclass(frozen=True)
class RowChanges:
    """How the union differs from the version that an update follows."""

    key: str
    files: Folder
    previous: Previous
    facts: ChangesResult

    def placed(self) -> np.ndarray:
        """The union rows of the words that need a new vector, ascending."""
        return self.files.array("placed")

    def known_sources(self) -> np.ndarray:
        """(n_placed, n_sources) bool: the sources that a word's last vector still speaks for.

        It speaks for none once any of them has dropped the word or changed its vector.
        """
        return self.files.array("known")

    def last_rows(self) -> np.ndarray:
        """For each union row, its row in the last version, or -1 if no source had the word then."""
        return self.files.array("last_row")

    def order(self) -> np.ndarray:
        """(2, n_rows): for each row of the new version, its row in the last one and in the union, or -1."""
        return self.files.array("order")

    def ranges(self) -> dict[str, slice]:
        """The rows of each of the new version's parts."""
        return consecutive_ranges(self.facts["parts"])


def _cost(sizes: Sizes) -> Cost:
    words = sizes.written_words
    memory = 80 * MIB + (160 + 4 * len(sizes.counts)) * words
    return Cost(memory, len(sizes.counts), 28 * words, 1.5e-6 * words)


@pipeline_stage("changes", version=1, cost=_cost)
def find_changes(
    executor: StageExecutor,
    union: Union,
    sources: Sequence[Loaded],
    earlier_sources: Sequence[Loaded | None],
    version: Folder,
    *,
    keep_rows: bool,
) -> RowChanges:
    """Compare the sources with those of `version`. An earlier source is `None` if none of its vectors can differ."""
    manifest = read_manifest(version)
    previous = Previous.of(version, manifest)
    followed = version_of(version).name, content_of(manifest["files"]), keep_rows
    with executor.stage(union.key, *followed, returns=ChangesResult) as stage:
        if not stage.done:
            words = match_rows(stage, union, previous, keep_rows)
            names = [source.name for source in sources]
            calls: dict[str, tuple] = {"step-present": (_store_last_sources, previous, names)}
            for number, earlier in enumerate(earlier_sources):
                calls[f"step-differing-{number}"] = (_store_differing_rows, sources[number], earlier)
            stage.tasks(calls)
            stage.result = stage.one(_compare, union, previous, words, keep_rows)
            for prefix in ("step-", "rows.", "union_row"):
                stage.discard(prefix)
    return RowChanges(stage.key, stage.files, previous, stage.result)


def _store_last_sources(part: Part, previous: Previous, names: list[str]) -> None:
    """Store which sources had each row of the last version, as (n_rows, n_sources) bool."""
    present = np.zeros((previous.count, len(names)), bool)
    for name, span in previous.ranges.items():
        lists = previous.column(name, "sources").combine_chunks()
        numbers = pc.index_in(lists.flatten(), pa.array(names)).to_numpy()
        present[span.start + pc.list_parent_indices(lists).to_numpy(), numbers] = True
    part.save(part.name, present)


def _store_differing_rows(part: Part, source: Loaded, earlier: Loaded | None) -> None:
    """Store the source's rows that it did not have, with the same word and vector, before."""
    rows = np.empty(0, np.int64)
    if isinstance(source, Sharded) and isinstance(earlier, Sharded):
        is_old = pc.is_in(pa.array(source.row_hashes()), pa.array(earlier.row_hashes()))
        rows = np.flatnonzero(~is_old.to_numpy(zero_copy_only=False))
    part.save(part.name, rows)


def _compare(part: Part, union: Union, previous: Previous, words: WordChanges, keep_rows: bool) -> ChangesResult:
    files = part.work.files
    kept_before, kept_now = files.array("kept")
    last_rows = np.full(union.count, -1, np.int32)
    last_rows[kept_now] = kept_before

    # These are (n_words, n_sources), in the union's order.
    last_present = files.array("step-present")
    has = union.lookup() >= 0
    had = last_present[last_rows] & (last_rows >= 0)[:, None]
    differs = has != had
    for number in range(has.shape[1]):
        differs[union.rows_of(number)[files.array(f"step-differing-{number}")], number] = True
    is_placed = differs.any(axis=1)
    placed = np.flatnonzero(is_placed)
    is_outdated = (had & differs)[placed].any(axis=1, keepdims=True)
    known = had[placed] & ~is_outdated

    is_lost = np.count_nonzero(last_present, axis=1) > 0
    is_lost[kept_before] = False
    shares = _changed_shares(has, had, differs, last_present[is_lost])
    unchanged = np.count_nonzero(has[~is_placed], axis=0).tolist()
    asked = np.count_nonzero(has[placed] & ~known, axis=0).tolist()
    by_source = [
        SourceChanges(share=shares[number], unchanged=unchanged[number], asked=asked[number])
        for number in range(len(shares))
    ]

    if keep_rows:
        staying = np.arange(previous.count)
        union_rows = files.array("union_row")
    else:
        staying = kept_before
        union_rows = np.concatenate([kept_now, np.flatnonzero(last_rows < 0)])
    added = len(union_rows) - len(staying)
    is_touched = is_lost.copy()
    is_touched[staying] |= np.isin(union_rows[: len(staying)], placed)
    parts, rewritten = _cut_into_parts(previous, staying, is_touched, added)

    part.save("placed", placed)
    part.save("known", known)
    part.save("last_row", last_rows)
    part.save("order", np.stack([np.concatenate([staying, np.full(added, -1)]), union_rows]).astype(np.int32))
    return ChangesResult(vocabulary=words, placed=len(placed), by_source=by_source, parts=parts, rewritten=rewritten)


def _changed_shares(has: np.ndarray, had: np.ndarray, differs: np.ndarray, had_lost: np.ndarray) -> list[float]:
    """Each source's `SourceChanges.share`. The arrays are (n_words, n_sources) bool; the last is of the lost words."""
    changed = np.concatenate([differs[differs.any(axis=1)], had_lost])
    of_all = changed.sum(axis=0) / has.sum(axis=0)
    is_shared = has.sum(axis=1) > 1
    was_shared = had.sum(axis=1) > 1
    changed_shared = np.concatenate([differs[is_shared | was_shared], had_lost[had_lost.sum(axis=1) > 1]])
    of_shared = changed_shared.sum(axis=0) / np.maximum(has[is_shared].sum(axis=0), 1)
    return np.maximum(of_all, of_shared).tolist()


def _cut_into_parts(
    previous: Previous, staying: np.ndarray, is_touched: np.ndarray, added: int
) -> tuple[dict[str, int], list[str]]:
    """Each part keeps its `staying` rows, and `added` ones come last. Returns the parts' sizes, and which differ."""
    parts = {}
    rewritten = []
    for name, span in previous.ranges.items():
        start, stop = np.searchsorted(staying, [span.start, span.stop]).tolist()
        if start < stop:
            parts[name] = stop - start
            if is_touched[span].any():
                rewritten.append(name)
    if not added or not parts:
        return parts, rewritten

    # A short last part is filled up, so that many small updates do not make as many parts.
    size = published_part_rows(previous.count)
    last = list(parts)[-1]
    number = int(last.removeprefix("part-"))
    if parts[last] < size // 2:
        added += parts[last]
    else:
        number += 1
    for offset, span in enumerate(row_ranges(added, size)):
        name = f"part-{number + offset:05}"
        parts[name] = span.stop - span.start
        if name not in rewritten:
            rewritten.append(name)
    return parts, rewritten
