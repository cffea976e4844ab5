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
from llme_dask.stages.weights.partitions import SparseRows, solve_partitions, weights_cost
from llme_dask.stages.weights.reconstruction import Reconstruction
from llme_dask.store import Part, RowParts


@dataclass(frozen=True)
class PlacingWeights:
    key: str
    parts: RowParts
    start: int  # the layout's words are placed from this one on

    def of_source(self, span: slice, source: int) -> SparseRows:
        """The weights of the neighbours that one source lists for a partition's words."""
        return SparseRows.read(self.parts, span, f"placing-{source}")


def _cost(
    sizes: Sizes, layout: LayoutSizes, neighbours: list[NeighbourSizes], solved_too: bool, adagrad_seed: int | None
) -> Cost:
    placed_rows = sizes.rows if solved_too else sizes.words - layout.solved
    return weights_cost(sizes, layout, neighbours, adagrad_seed, placed_rows)


@pipeline_stage("placing-weights", version=5, cost=_cost)
def placing_weights(
    executor: StageExecutor,
    layout: Layout,
    neighbours: Sequence[Neighbours],
    *,
    solved_too: bool,
    adagrad_seed: int | None,
) -> PlacingWeights:
    """The weights of the words that the solver gives no row, or of all words if the solved ones are placed too."""
    words = slice(0 if solved_too else layout.solved_end, layout.count)
    votes = np.ones(len(neighbours), np.float32)
    key, parts, _ = solve_partitions(
        executor, layout, neighbours, words, votes, adagrad_seed, _store_rows, words.start, can_wait=True
    )
    return PlacingWeights(key, parts, words.start)


def _store_rows(part: Part, span: slice, weights: Reconstruction) -> int:
    rows = weights.rows
    for source, entries in weights.entries.items():
        is_listed = np.zeros(len(rows.weights), bool)
        is_listed[entries[entries >= 0]] = True
        starts = np.concatenate([[0], np.cumsum(np.count_nonzero(entries >= 0, axis=1))])
        SparseRows(starts, rows.columns[is_listed], rows.weights[is_listed]).save(part, f"placing-{source}")
    return 0
