"""Generalised CCA: a baseline in itself, and the eigensolver's anchors and starting point."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, REFERENCE_RATE, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.errors import log
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.linear import add_joint_gram, extended, leading_axes, spans_of, whitener
from llme_dask.partitions.blocks import gram_ranges, summed
from llme_dask.partitions.row_maps import BLOCK_VALUES, RowMaps, Rows, source_blocks
from llme_dask.stages.index.groups import LayoutSizes
from llme_dask.stages.index.layout import LaidOut, Layout
from llme_dask.stages.load.prepare import Prepared
from llme_dask.stages.load.union import Union
from llme_dask.store import Folder, Part

START_RIDGE = 0.3  # for the eigensolver's start and anchors


class GccaResult(TypedDict):
    rank: int


@dataclass(frozen=True)
class Gcca:
    key: str
    files: Folder
    rank: int  # the columns that the maps have

    def whitener(self, source: int) -> np.ndarray:
        return self.files.array(f"whitener-{source}")

    def maps(self, sources: int) -> list[np.ndarray]:
        """Each source's map to the common space, whose columns have unit length."""
        return [self.files.array(f"map-{source}") for source in range(sources)]

    def values(self) -> np.ndarray:
        """How well the sources agree on each column, from 0 to 1."""
        return self.files.array("values")


@dataclass(frozen=True)
class Grams:
    key: str
    files: Folder
    dims: list[int]


def joint_gram_bytes(sizes: Sizes) -> int:
    return 8 * (sum(sizes.dims) + len(sizes.dims)) ** 2


def gram_cost(sizes: Sizes) -> Cost:
    joint = joint_gram_bytes(sizes)
    products = 4 * np.multiply(sizes.counts, sizes.dims, dtype=float) @ sizes.dims
    memory = 2 * joint + 16 * BLOCK_VALUES + 40 * MIB
    tasks = min(24, task_count(sizes.words, 8192))
    return Cost(memory, tasks, 2 * joint, products / REFERENCE_RATE + 2e-8 * sizes.values)


def _layout_gram_cost(sizes: Sizes, layout: LayoutSizes) -> Cost:
    cost = gram_cost(sizes)
    return cost._replace(seconds=cost.seconds * layout.solver_words / sizes.words)


@pipeline_stage("gram", version=2, cost=gram_cost)
def sum_union_grams(executor: StageExecutor, union: Union, sources: Sequence[Prepared], influence: Influence) -> Grams:
    """Sum the sources' weighted Gram matrices over all words."""
    return _sum_grams(executor, union, union.count, sources, influence)


@pipeline_stage("gram", version=2, cost=_layout_gram_cost)
def sum_layout_grams(
    executor: StageExecutor, layout: Layout, sources: Sequence[LaidOut], influence: Influence
) -> Grams:
    """Sum the sources' weighted Gram matrices over the words that the eigensolver reads."""
    return _sum_grams(executor, layout, layout.sampled_end, sources, influence)


def _sum_grams(
    executor: StageExecutor, maps: RowMaps[Rows], count: int, sources: Sequence[Rows], influence: Influence
) -> Grams:
    with executor.stage(maps.key, [source.key for source in sources], repr(influence)) as stage:
        if not stage.done:
            ranges = gram_ranges(count, 24)
            stage.map(_sum_range, ranges, maps, sources, influence)
            stage.one(_add_grams, list(ranges), len(sources))
            stage.discard("part-")
    return Grams(stage.key, stage.files, [source.loaded.dim for source in sources])


def axes_cost(sizes: Sizes) -> Cost:
    seconds = (6 * sum(sizes.dims) ** 3 + 20 * sum(dim**3 for dim in sizes.dims)) / REFERENCE_RATE
    return Cost(4.5 * joint_gram_bytes(sizes) + 20 * MIB, 1, joint_gram_bytes(sizes), seconds, seconds)


@pipeline_stage("gcca", version=1, cost=axes_cost)
def fit_gcca(executor: StageExecutor, grams: Grams, *, width: int, ridge: float) -> Gcca:
    """Find each source's map to the `width` axes on which they agree most.

    `ridge` is relative to each source's mean eigenvalue.
    """
    with executor.stage(grams.key, width, ridge, returns=GccaResult) as stage:
        if not stage.done:
            stage.result = stage.one(_fit_gcca, grams.files, grams.dims, width, ridge)
    return Gcca(stage.key, stage.files, stage.result["rank"])


def warn_if_short(rank: int, dim: int) -> None:
    if rank < dim:
        log.warning(f"the sources hold only {rank} independent dimensions, so {dim - rank} of the {dim} carry nothing")


def _sum_range(part: Part, span: slice, maps: RowMaps[Rows], sources: Sequence[Rows], influence: Influence) -> None:
    sizes = [source.loaded.dim + 1 for source in sources]
    joint = np.zeros((sum(sizes), sum(sizes)))
    own = [np.zeros((size, size)) for size in sizes]
    start = span.start
    for present, blocks in source_blocks(maps, sources, span):
        here = slice(start, start + len(present))
        start = start + len(present)
        importance = maps.importance()[here] if isinstance(maps, Layout) else influence.importance(present)
        roots = np.sqrt(importance)
        shares = influence.shares(present)
        for number, has in enumerate(present.T):
            root_shares = np.sqrt(shares[has, number])
            block = extended(blocks[number], roots[has] * root_shares)
            own[number] += block.T @ block
            block *= root_shares[:, None]
            blocks[number] = block
        add_joint_gram(joint, blocks, present)
    part.save(f"{part.name}.joint", joint.astype(np.float32))
    for number, gram in enumerate(own):
        part.save(f"{part.name}.own-{number}", gram)


def _add_grams(part: Part, parts: list[str], sources: int) -> None:
    for name in ("joint", *(f"own-{number}" for number in range(sources))):
        part.save(name, summed(part.work.files, parts, f".{name}"))


def _fit_gcca(part: Part, grams: Folder, dims: list[int], width: int, ridge: float) -> GccaResult:
    whiteners = [whitener(grams.array(f"own-{number}"), ridge) for number in range(len(dims))]
    joint = grams.array("joint")
    blocks = list(zip(whiteners, spans_of([dim + 1 for dim in dims]), strict=True))
    for _ in range(2):  # from the left, and then from the right
        joint = np.vstack([whitening.T @ joint[span] for whitening, span in blocks]).T
    values, axes = leading_axes(joint, width)
    for number, span in enumerate(spans_of(dims)):
        part.save(f"whitener-{number}", whiteners[number])
        part.save(f"map-{number}", (whiteners[number] @ axes[span] / np.sqrt(values)).astype(np.float32))
    part.save("values", values)
    return {"rank": len(values)}
