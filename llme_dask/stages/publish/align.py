"""Align: find the rotation onto the previous version's space, and report what changed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.procrustes import best_rotation, cross_product, nearest_others, share_kept
from llme_dask.kernels.rows import unit_rows
from llme_dask.partitions.blocks import summed
from llme_dask.partitions.vectors import PUBLISHED_PART_ROWS, Vectors
from llme_dask.stages.load.union import Union
from llme_dask.stages.publish.matching import Previous, match_rows, union_words
from llme_dask.store import Folder, Part
from llme_dask.store.manifest import Changes, MovedWord, NeighbourChanges, read_manifest, version_of
from llme_dask.store.work import content_of

COMPARED_WORDS = 10_000
_FITTED_WORDS = 100_000  # the fewest in a sample of the kept words, which then gives the rotation
_NEIGHBOURS = 10
_NEAR = 50
_EXAMPLES = 10


@dataclass(frozen=True)
class Alignment:
    """The new version's rows. They are the union's, or, if rows are kept, the previous version's and then the new ones.

    A word with a kept row that no source has any longer is retired: it keeps its last vector.
    """

    key: str
    files: Folder
    previous: Previous
    changes: Changes

    def rotation(self) -> np.ndarray:
        return self.files.array("rotation")

    def union_rows(self) -> np.ndarray:
        """The union's row for each of the version's, or -1 for a retired word."""
        return self.files.array("union_row")

    def words(self, span: slice, union: Union) -> pa.ChunkedArray:
        old = self.previous.count if self.changes["rows_kept"] else 0
        kept = self.previous.words_at(np.arange(span.start, min(span.stop, old)))
        return pa.chunked_array([kept, union_words(union, self.union_rows()[max(span.start, old) : span.stop])])

    def vectors(self, span: slice, vectors: Vectors) -> np.ndarray:
        union_rows = self.union_rows()[span]
        live = union_rows >= 0
        retired = span.start + np.flatnonzero(union_rows < 0)
        rows = np.empty((len(live), vectors.dim), np.float32)
        new = vectors.take(union_rows[live])
        old = self.previous.take(retired)
        if self.changes["rotated"]:
            rows[live] = unit_rows(new @ self.rotation())
            rows[~live] = old
        else:  # another dimension: retired words are carried into the new space instead
            rows[live] = new
            rows[~live] = unit_rows(old @ self.rotation().T)
        return rows


def _cost(sizes: Sizes) -> Cost:
    words = sizes.written_words
    dim = sizes.written_dim
    part = 4.0 * min(words, PUBLISHED_PART_ROWS) * dim
    memory = 80 * MIB + max(160 * words, 4 * part + 16 * words, 60 * dim**2)
    return Cost(memory, task_count(words, PUBLISHED_PART_ROWS), 12 * words, 1e-6 * words + 1e-10 * words * dim**2)


@pipeline_stage("align", version=3, cost=_cost)
def align(
    executor: StageExecutor,
    union: Union,
    vectors: Vectors,
    version: Folder,
    rotation: np.ndarray | None = None,
    *,
    keep_rows: bool,
) -> Alignment:
    """Follow `version`, by the best rotation unless one is given."""
    manifest = read_manifest(version)
    previous = Previous.of(version, manifest)
    name = version_of(version).name
    given = None if rotation is None else xxhash.xxh3_64_hexdigest(rotation.tobytes())
    followed = name, content_of(manifest["files"]), keep_rows, given
    with executor.stage(union.key, vectors.key, *followed, returns=Changes) as stage:
        if not stage.done:
            words = match_rows(stage, union, previous, keep_rows)
            rotated = previous.dim == vectors.dim
            stride = max(1, words["kept"] // _FITTED_WORDS)
            stage.map(_sum_cross_product, previous.ranges, previous, vectors, stride)
            fit, near = stage.tasks(
                {
                    "fit": (_fit_rotation, list(previous.ranges), rotation),
                    "moved": (_compare_neighbours, previous, union, vectors),
                }
            )
            fitted = len(range(0, words["kept"], stride))
            stage.discard("cross-")
            stage.result = {
                **words,
                "previous": name,
                "previous_dim": previous.dim,
                "rotated": rotated,
                "rows_kept": keep_rows,
                "mean_cosine": min(1.0, fit["agreement"] / fitted) if rotated and fitted else None,
                "neighbours": near or None,
            }
    return Alignment(stage.key, stage.files, previous, stage.result)


def _sum_cross_product(part: Part, span: slice, previous: Previous, vectors: Vectors, stride: int) -> None:
    old, new = part.work.files.array("kept")[:, ::stride]
    here = (old >= span.start) & (old < span.stop)
    part.save(f"cross-{part.name}", cross_product(vectors.take(new[here]), previous.take(old[here])))


def _fit_rotation(part: Part, names: list[str], given: np.ndarray | None) -> dict[str, float]:
    cross = summed(part.work.files, [f"cross-{name}" for name in names])
    rotation, agreement = best_rotation(cross) if given is None else (given, float((given * cross).sum()))
    part.save("rotation", rotation.astype(np.float32))
    return {"agreement": agreement}


def _compare_neighbours(part: Part, previous: Previous, union: Union, vectors: Vectors) -> NeighbourChanges | None:
    return compare_neighbours(part.work.files.array("kept"), previous, union, vectors.take)


def compare_neighbours(
    kept: np.ndarray, previous: Previous, union: Union, take: Callable[[np.ndarray], np.ndarray]
) -> NeighbourChanges | None:
    """Compare the neighbours of the commonest `kept` words. `take` gives new vectors, which need not be rotated."""
    old, new = kept[:, np.argsort(kept[1])[:COMPARED_WORDS]]
    if (k := min(_NEIGHBOURS, len(old) - 1)) < 1:
        return None
    before = nearest_others(previous.take(old), k)
    near = nearest_others(take(new), max(k, min(_NEAR, len(old) // 5)))
    after = near[:, :k]
    share = share_kept(before, after)
    words = np.array(union_words(union, new).to_pylist(), object)
    moved = [
        MovedWord(word=words[n], share_kept=float(share[n]), before=list(words[before[n]]), after=list(words[after[n]]))
        for n in np.argsort(share, kind="stable")[:_EXAMPLES]
        if share[n] < 1
    ]
    kept_share = float(share.mean())
    near_share = float(share_kept(before, near).mean())
    return {"words": len(old), "k": k, "share_kept": kept_share, "share_near": near_share, "moved_most": moved}
