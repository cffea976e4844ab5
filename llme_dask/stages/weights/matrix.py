"""Weights, the paper's second step: each word's reconstruction weights as its row of W', a partition per task."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypedDict

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.sharpening import contrast, gains
from llme_dask.kernels.sparse_product import ByColumn
from llme_dask.kernels.weights import SparseWeights, attested_entries, papers_entries
from llme_dask.stages.index.layout import Layout, LayoutSizes
from llme_dask.stages.index.neighbours import Neighbours, NeighbourSizes
from llme_dask.stages.weights.kept import KeptWeights
from llme_dask.stages.weights.reconstruction import GATHERED_BYTES, Reconstruction, reconstruct
from llme_dask.store import Part, RowParts

_DISTINCT_NEIGHBOURS = 0.8  # sources partly agree on a word's neighbours
_VERSION = 4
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


@dataclass(frozen=True)
class WeightMatrix:
    """W', by row partition, in the forms in which the solver, sharpening and placement read it."""

    key: str
    parts: RowParts
    entries: int  # that the solver reads
    solver_end: int  # the solver reads the rows before this one
    placed_start: int  # placement reads the rows from this one on
    rescaled: bool  # each row sums to one

    def partitions(self, names: Iterable[str] | None = None) -> Iterator[tuple[slice, ByColumn]]:
        """The solver's partitions, or the named ones, mapped one at a time."""
        for name in names or (name for name, span in self.parts.ranges.items() if span.start < self.solver_end):
            yield self.parts.ranges[name], ByColumn(*self._arrays(name, ByColumn._fields))

    def sharpening(self, span: slice) -> SparseRows:
        """Each neighbour's part in the sharpening of a partition's words."""
        return self._sparse_rows(span, "sharpening")

    def placing(self, span: slice, source: int) -> SparseRows:
        """The weights of the neighbours that one source lists for a partition's words."""
        return self._sparse_rows(span, f"placing-{source}")

    def _sparse_rows(self, span: slice, kind: str) -> SparseRows:
        (name,) = (name for name, rows in self.parts.ranges.items() if rows == span)
        starts, columns, values = self._arrays(f"{name}.{kind}", SparseRows._fields)
        return SparseRows(starts, columns, values.astype(np.float32))

    def _arrays(self, name: str, fields: Iterable[str]) -> Iterator[np.ndarray]:
        return (self.parts.files.array(f"{name}.{field}") for field in fields)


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


def _cost(sizes: Sizes, layout: LayoutSizes, neighbours: list[NeighbourSizes], adagrad_seed: int | None) -> Cost:
    k = neighbours[0].k
    rows = sum(each.rows for each in neighbours)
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
    return Cost(memory, partitions, 12 * k * rows, seconds, lowered_by="--neighbours", result=expected)


def _exact_cost(sizes: Sizes, layout: LayoutSizes, neighbours: list[NeighbourSizes]) -> Cost:
    return _cost(sizes, layout, neighbours, None)


@pipeline_stage("weights", version=_VERSION, cost=_cost)
def paper_weights(
    executor: StageExecutor,
    layout: Layout,
    neighbours: Sequence[Neighbours],
    *,
    rescale_rows: bool,
    adagrad_seed: int | None,
) -> WeightMatrix:
    """The landmarks' rows of the paper's W'. With a seed AdaGrad finds the weights, and without one they are exact."""
    end = layout.landmarks_end
    votes = np.ones(len(neighbours), np.float32)
    store = partial(_store_paper_rows, rescale_rows=rescale_rows)
    key, parts, entries = _solve(executor, layout, neighbours, end, votes, adagrad_seed, store, ["paper", rescale_rows])
    return WeightMatrix(key, parts, entries, solver_end=end, placed_start=end, rescaled=rescale_rows)


def _store_paper_rows(part: Part, span: slice, weights: Reconstruction, rescale_rows: bool) -> int:
    return _store_for_solver(part, weights.rows, papers_entries(weights.rows, rescale=rescale_rows))


@pipeline_stage("weights", version=_VERSION, cost=_cost)
def anchored_weights(
    executor: StageExecutor,
    layout: Layout,
    neighbours: Sequence[Neighbours],
    influence: Influence,
    *,
    adagrad_seed: int | None,
) -> WeightMatrix:
    """Every word's row of a W' that prefers well-attested neighbours."""
    votes = influence.votes
    store = partial(_store_anchored_rows, layout=layout, all_votes=votes.sum())
    key, parts, entries = _solve(executor, layout, neighbours, layout.count, votes, adagrad_seed, store, "anchored")
    return WeightMatrix(key, parts, entries, layout.sampled_end, placed_start=layout.solved_end, rescaled=True)


def _store_anchored_rows(part: Part, span: slice, weights: Reconstruction, layout: Layout, all_votes: float) -> int:
    rows = weights.rows
    if span.start >= layout.solved_end:
        _store_placing_rows(part, span, weights)
    if span.start >= layout.sampled_end:
        return 0
    values = attested_entries(rows, layout.attestation())
    if span.start < layout.landmarks_end:
        moves = contrast(rows, values, gains(layout.attestation()[span] / all_votes))
        _store_sparse_rows(part, "sharpening", SparseRows(rows.starts, rows.columns, moves))
    return _store_for_solver(part, rows, values)


@pipeline_stage("placing-weights", version=_VERSION, cost=_exact_cost)
def placing_weights(executor: StageExecutor, layout: Layout, neighbours: Sequence[Neighbours]) -> WeightMatrix:
    """Every word's exact weights on the landmarks, by which all words are placed."""
    votes = np.ones(len(neighbours), np.float32)
    key, parts, _ = _solve(executor, layout, neighbours, layout.count, votes, None, _store_placing_rows, "placing")
    return WeightMatrix(key, parts, entries=0, solver_end=0, placed_start=0, rescaled=False)


def _store_placing_rows(part: Part, span: slice, weights: Reconstruction) -> int:
    rows = weights.rows
    for source, entries in weights.entries.items():
        is_listed = np.zeros(len(rows.weights), bool)
        is_listed[entries[entries >= 0]] = True
        starts = np.concatenate([[0], np.cumsum(np.count_nonzero(entries >= 0, axis=1))])
        own = SparseRows(starts, rows.columns[is_listed], rows.weights[is_listed])
        _store_sparse_rows(part, f"placing-{source}", own)
    return 0


def _store_for_solver(part: Part, rows: SparseWeights, values: np.ndarray) -> int:
    for name, array in ByColumn.of(rows.starts, rows.columns, values)._asdict().items():
        part.save(f"{part.name}.{name}", array)
    return len(values)


def _store_sparse_rows(part: Part, kind: str, rows: SparseRows) -> None:
    for name, array in rows._replace(values=rows.values.astype(np.float16))._asdict().items():
        part.save(f"{part.name}.{kind}.{name}", array)


def _solve(
    executor: StageExecutor,
    layout: Layout,
    neighbours: Sequence[Neighbours],
    count: int,
    votes: np.ndarray,
    seed: int | None,
    store: _StoreRows,
    stored_as: Any,
) -> tuple[str, RowParts, int]:
    """Solve for the layout's first `count` words. Returns the stage's key, its parts, and the solver's entries."""
    keys = [each.key for each in neighbours]
    with executor.stage(layout.key, keys, seed, stored_as, returns=WeightsResult) as stage:
        values_per_row = sum(each.k for each in neighbours) // 2 + 1
        parts = RowParts.cut_as(stage.files, layout.partitions(count, values_per_row))
        if not stage.done:
            earlier = stage.earlier(max(each.k for each in neighbours), seed)
            kept = KeptWeights.of(stage, earlier) if earlier else None
            done = stage.map(_solve_partition, parts.ranges, layout, neighbours, votes, seed, kept, store)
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
