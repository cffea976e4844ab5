"""Placing weights: each placed word's weights on its neighbours. They are found beside the solve, on idle threads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import Cost, Sizes
from llme_dask.engine.executor import StageExecutor
from llme_dask.stages.index.groups import LayoutSizes
from llme_dask.stages.index.layout import Layout
from llme_dask.stages.index.neighbours import Neighbours, NeighbourSizes
from llme_dask.stages.weights.matrix import WeightMatrix
from llme_dask.stages.weights.partitions import (
    MatrixSizes,
    SparseRows,
    solve_partitions,
    store_for_placing,
    weights_cost,
)
from llme_dask.stages.weights.reconstruction import Reconstruction
from llme_dask.store import Part, RowParts, key_of


@dataclass(frozen=True)
class PlacingWeights:
    key: str
    stored: list[RowParts]  # they hold one range of the layout's words after another
    start: int  # the layout's words are placed from this one on

    def spans(self) -> list[slice]:
        """The placed words, by partition."""
        return [span for parts in self.stored for span in parts.ranges.values() if span.start >= self.start]

    def of_source(self, span: slice, source: int) -> SparseRows:
        """The weights of the neighbours that one source lists for a partition's words."""
        parts = next(parts for parts in self.stored if span.stop <= parts.count)
        return SparseRows.read(parts, span, f"placing-{source}")


def _cost(
    sizes: Sizes,
    layout: LayoutSizes,
    neighbours: list[NeighbourSizes],
    matrix: MatrixSizes | None,
    adagrad_seed: int | None,
) -> Cost:
    placed_rows = sizes.words - layout.solver_words if matrix else sizes.rows
    return weights_cost(sizes, layout, neighbours, adagrad_seed, placed_rows)


@pipeline_stage("placing-weights", version=6, cost=_cost)
def placing_weights(
    executor: StageExecutor,
    layout: Layout,
    neighbours: Sequence[Neighbours],
    matrix: WeightMatrix | None = None,
    *,
    adagrad_seed: int | None,
) -> PlacingWeights:
    """The weights that place every word or, given the `matrix` of `anchored_weights`, the words that are not solved."""
    words = slice(layout.sampled_end if matrix else 0, layout.count)
    votes = np.ones(len(neighbours), np.float32)
    key, parts, _ = solve_partitions(
        executor, layout, neighbours, words, votes, adagrad_seed, _store_rows, words.start, can_wait=True
    )
    if matrix is None:
        return PlacingWeights(key, [parts], start=0)
    return PlacingWeights(key_of(matrix.key, key), [matrix.parts, parts], start=layout.solved_end)


def _store_rows(part: Part, span: slice, weights: Reconstruction) -> int:
    store_for_placing(part, weights)
    return 0
