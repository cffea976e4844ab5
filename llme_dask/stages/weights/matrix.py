"""Weights, the paper's second step: each word's reconstruction weights as its row of W', a partition per task."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import Cost, Sizes
from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.sharpening import contrast, gains
from llme_dask.kernels.sparse_product import ByColumn
from llme_dask.kernels.weights import SparseWeights, attested_entries, papers_entries
from llme_dask.stages.index.groups import LayoutSizes
from llme_dask.stages.index.layout import Layout
from llme_dask.stages.index.neighbours import Neighbours, NeighbourSizes
from llme_dask.stages.weights.partitions import SparseRows, solve_partitions, store_for_placing, weights_cost
from llme_dask.stages.weights.reconstruction import Reconstruction
from llme_dask.store import Part, RowParts

_VERSION = 6


@dataclass(frozen=True)
class WeightMatrix:
    """The rows of W' that the solver reads, by partition."""

    key: str
    parts: RowParts
    entries: int
    rescaled: bool  # each row sums to one

    def partitions(self, names: Iterable[str] | None = None) -> Iterator[tuple[slice, ByColumn]]:
        """All the partitions, or the named ones, mapped one at a time."""
        for name in names or self.parts.ranges:
            arrays = (self.parts.files.array(f"{name}.{field}") for field in ByColumn._fields)
            yield self.parts.ranges[name], ByColumn(*arrays)

    def sharpening(self, span: slice) -> SparseRows:
        """Each neighbour's part in the sharpening of a partition's words."""
        return SparseRows.read(self.parts, span, "sharpening")


def _cost(sizes: Sizes, layout: LayoutSizes, neighbours: list[NeighbourSizes], adagrad_seed: int | None) -> Cost:
    solved_rows = sum(layout.candidates.values()) + layout.solver_words - layout.solved
    return weights_cost(sizes, layout, neighbours, adagrad_seed, solved_rows)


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
    words = slice(0, layout.landmarks_end)
    votes = np.ones(len(neighbours), np.float32)
    store = partial(_store_paper_rows, rescale_rows=rescale_rows)
    stored_as = ["paper", rescale_rows]
    key, parts, entries = solve_partitions(executor, layout, neighbours, words, votes, adagrad_seed, store, stored_as)
    return WeightMatrix(key, parts, entries, rescale_rows)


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
    """A W' that prefers well-attested neighbours, for the words that the solver reads."""
    words = slice(0, layout.sampled_end)
    votes = influence.votes
    store = partial(_store_anchored_rows, layout=layout, all_votes=votes.sum())
    key, parts, entries = solve_partitions(executor, layout, neighbours, words, votes, adagrad_seed, store, "anchored")
    return WeightMatrix(key, parts, entries, rescaled=True)


def _store_anchored_rows(part: Part, span: slice, weights: Reconstruction, layout: Layout, all_votes: float) -> int:
    rows = weights.rows
    values = attested_entries(rows, layout.attestation())
    if span.start < layout.landmarks_end:
        moves = contrast(rows, values, gains(layout.attestation()[span] / all_votes))
        SparseRows(rows.starts, rows.columns, moves).save(part, "sharpening")
    if span.start >= layout.solved_end:  # the sampled words are placed too, and need not be rebuilt twice
        store_for_placing(part, weights)
    return _store_for_solver(part, rows, values)


def _store_for_solver(part: Part, rows: SparseWeights, values: np.ndarray) -> int:
    for name, array in ByColumn.of(rows.starts, rows.columns, values)._asdict().items():
        part.save(f"{part.name}.{name}", array)
    return len(values)
