"""What the stages that find weights share: solving a range of the layout's words, a partition per task."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np

from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.stages.index.groups import LayoutSizes
from llme_dask.stages.index.layout import Layout
from llme_dask.stages.index.neighbours import Neighbours, NeighbourSizes
from llme_dask.stages.weights.kept import KeptWeights
from llme_dask.stages.weights.reconstruction import GATHERED_BYTES, Reconstruction, reconstruct
from llme_dask.store import Part, RowParts

_DISTINCT_NEIGHBOURS = 0.8  # sources partly agree on a word's neighbours
# Stores what later stages need of a partition's weights, and returns how many entries of it the solver reads.
_StoreRows = Callable[[Part, slice, Reconstruction], int]


class WeightsResult(TypedDict):
    entries: int
    parts: int
    kept: int  # words whose weights were not solved for again


class SparseRows(NamedTuple):
    """A partition's rows of a sparse matrix, as in CSR. The columns are rows of the layout."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def save(self, part: Part, kind: str) -> None:
        for field, array in self._replace(values=self.values.astype(np.float16))._asdict().items():
            part.save(f"{part.name}.{kind}.{field}", array)

    @classmethod
    def read(cls, parts: RowParts, span: slice, kind: str) -> Self:
        (name,) = (name for name, rows in parts.ranges.items() if rows == span)
        starts, columns, values = (parts.files.array(f"{name}.{kind}.{field}") for field in cls._fields)
        return cls(starts, columns, values.astype(np.float32))


def store_for_placing(part: Part, weights: Reconstruction) -> None:
    """Store, for each source, the weights of the neighbours that it lists."""
    rows = weights.rows
    for source, entries in weights.entries.items():
        is_listed = np.zeros(len(rows.weights), bool)
        is_listed[entries[entries >= 0]] = True
        starts = np.concatenate([[0], np.cumsum(np.count_nonzero(entries >= 0, axis=1))])
        SparseRows(starts, rows.columns[is_listed], rows.weights[is_listed]).save(part, f"placing-{source}")


class MatrixSizes(NamedTuple):
    """What W' is expected to be like, for the costs of the stages that read it."""

    k: int
    rows: int  # of all sources together
    solver_entries: float
    listed: int  # the most neighbours that one partition lists
    partitions: int

    def product_memory(self, sizes: Sizes, layout: LayoutSizes) -> float:
        """Of a task that multiplies one partition by the merged rows."""
        lookup = (1 + 4 * len(sizes.counts)) * layout.solved
        return 16384 * (16 * sizes.merged_dim + 8 * max(sizes.dims)) + 10 * self.listed + 40 * MIB + lookup


def weights_cost(
    sizes: Sizes, layout: LayoutSizes, neighbours: list[NeighbourSizes], adagrad_seed: int | None, solved_rows: int
) -> Cost:
    """Of solving for `solved_rows` of the sources' rows that have `neighbours`."""
    k = neighbours[0].k
    rows = sum(each.rows for each in neighbours)
    share = min(1, solved_rows / rows)
    lists = k * len(neighbours)
    if adagrad_seed is None:
        seconds = sum(4e-11 * each.rows * k * k * (each.dim + lists) for each in neighbours)
    else:
        seconds = sum(1.1e-8 * each.rows * k * each.dim for each in neighbours)
    solver_rows = _DISTINCT_NEIGHBOURS * sum(layout.candidates.values()) + layout.solver_words - layout.solved
    words = min(rows, sizes.words)
    listed = lists * min(16384, max(256, (1 << 22) // lists), words)
    partitions = task_count(layout.solved, 8192) + max(0, words - layout.solved) // 16384
    expected = MatrixSizes(k, rows, k * solver_rows, listed, partitions)
    memory = GATHERED_BYTES + 40 * MIB + 44 * listed + 4 * lists**2 + 24 * rows
    tasks = task_count(share * partitions, 1)
    return Cost(memory, tasks, 12 * k * share * rows, share * seconds, lowered_by="--neighbours", result=expected)


def solve_partitions(
    executor: StageExecutor,
    layout: Layout,
    neighbours: Sequence[Neighbours],
    words: slice,
    votes: np.ndarray,
    seed: int | None,
    store: _StoreRows,
    stored_as: Any,
    *,
    can_wait: bool = False,
) -> tuple[str, RowParts, int]:
    """Solve for a range of the layout's words. Returns the stage's key, its parts, and the solver's entries."""
    keys = [each.key for each in neighbours]
    with executor.stage(layout.key, keys, seed, stored_as, returns=WeightsResult) as stage:
        values_per_row = sum(each.k for each in neighbours) // 2 + 1
        spans = [span for span in layout.partitions(words.stop, values_per_row) if span.start >= words.start]
        parts = RowParts.cut_as(stage.files, spans)
        if not stage.done:
            earlier = stage.earlier(max(each.k for each in neighbours), seed) if spans else None
            kept = KeptWeights.of(stage, earlier) if earlier else None
            shared = layout, neighbours, votes, seed, kept, store
            done = stage.map(_solve_partition, parts.ranges, *shared, can_wait=can_wait)
            stage.result = WeightsResult(
                entries=sum(each["entries"] for each in done), parts=len(done), kept=sum(each["kept"] for each in done)
            )
            stage.discard("kept-")
    return stage.key, parts, stage.result["entries"]


def _solve_partition(
    part: Part,
    span: slice,
    layout: Layout,
    neighbours: Sequence[Neighbours],
    votes: np.ndarray,
    seed: int | None,
    kept: KeptWeights | None,
    store: _StoreRows,
) -> dict[str, int]:
    weights = reconstruct(part, span, layout, neighbours, votes, seed, kept)
    return {"entries": store(part, span, weights), "kept": weights.kept}
