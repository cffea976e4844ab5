"""Generalised CCA: a baseline in itself, and the eigensolver's anchors and starting point."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from llme_dask.engine.costs import MIB, REFERENCE_RATE, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.engine.kinds import stage_kind
from llme_dask.errors import log
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.linear import add_joint_gram, extended, leading_axes, spans_of, whitener
from llme_dask.kernels.variant import Variant
from llme_dask.partitions.blocks import BLOCK_VALUES, gram_ranges, source_blocks, summed
from llme_dask.partitions.layout import Layout
from llme_dask.partitions.prepared import Prepared
from llme_dask.partitions.union import RowMaps
from llme_dask.store import Folder, Part

# Both are relative to each source's mean eigenvalue.
_ANCHOR_RIDGE = 0.3
_BASELINE_RIDGE = 0.1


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


@stage_kind("gram", version=2, cost=gram_cost, gives="grams")
def sum_grams(
    executor: StageExecutor,
    union: RowMaps,
    prepared: Sequence[Prepared],
    influence: Influence,
    layout: Layout | None = None,
) -> Grams:
    """Sum the sources' weighted Gram matrices: over the union, or over the counted words of their `layout`."""
    rows = layout or union
    with executor.stage(rows.key, [source.key for source in prepared], repr(influence)) as stage:
        if not stage.done:
            ranges = gram_ranges(layout.counted if layout else union.count, 24)
            stage.map(_sum_grams, ranges, rows, prepared, influence)
            stage.one(_add_grams, list(ranges), len(prepared))
            stage.discard("part-")
    return Grams(stage.key, stage.files, [source.loaded.dim for source in prepared])


def axes_cost(sizes: Sizes) -> Cost:
    seconds = (6 * sum(sizes.dims) ** 3 + 20 * sum(dim**3 for dim in sizes.dims)) / REFERENCE_RATE
    return Cost(4.5 * joint_gram_bytes(sizes) + 20 * MIB, 1, joint_gram_bytes(sizes), seconds, seconds)


@stage_kind("gcca", version=1, cost=axes_cost)
def fit_gcca(executor: StageExecutor, grams: Grams, union: RowMaps, dim: int, variant: Variant | None = None) -> Gcca:
    """Find each source's map to the axes on which they agree most: `dim` of them, or the `variant`'s whole block."""
    width, ridge = (variant.block_width(dim, union.count), _ANCHOR_RIDGE) if variant else (dim, _BASELINE_RIDGE)
    with executor.stage(grams.key, width, ridge, returns=GccaResult) as stage:
        if not stage.done:
            stage.result = stage.one(_fit_gcca, grams.files, grams.dims, width, ridge)
    return Gcca(stage.key, stage.files, stage.result["rank"])


def warn_if_short(rank: int, dim: int) -> None:
    if rank < dim:
        log.warning(f"the sources hold only {rank} independent dimensions, so {dim - rank} of the {dim} carry nothing")


def _sum_grams(part: Part, span: slice, rows: RowMaps, sources: Sequence[Prepared], influence: Influence) -> None:
    sizes = [source.loaded.dim + 1 for source in sources]
    joint = np.zeros((sum(sizes), sum(sizes)))
    own = [np.zeros((size, size)) for size in sizes]
    start = span.start
    for present, blocks in source_blocks(rows, sources, span):
        here = slice(start, start + len(present))
        start = start + len(present)
        importance = rows.importance()[here] if isinstance(rows, Layout) else influence.importance(present)
        roots = np.sqrt(importance)
        shares = influence.shares(present)
        for number, has in enumerate(present.T):
            root_shares = np.sqrt(shares[has, number])
            blocks[number] = block = extended(blocks[number], roots[has] * root_shares)
            own[number] += block.T @ block
            block *= root_shares[:, None]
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
