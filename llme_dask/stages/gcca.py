"""Generalised CCA: a baseline in itself, and the eigensolver's anchors and starting point."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from llme_dask.engine.executor import StageExecutor
from llme_dask.engine.tasks import JsonDict
from llme_dask.errors import log
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.linear import extended, joint_gram, leading_axes, spans_of, whitener
from llme_dask.stages.blocks import gram_ranges, source_blocks, summed
from llme_dask.stages.prepare import Prepared
from llme_dask.stages.union import RowMaps
from llme_dask.store import Folder, Part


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


def fit_gcca(
    executor: StageExecutor, rows: RowMaps, sources: Sequence[Prepared], influence: Influence, width: int, ridge: float
) -> Gcca:
    """`ridge` is relative to each source's mean eigenvalue."""
    keys, ranges = [source.key for source in sources], gram_ranges(rows.count)
    with executor.stage("gram", rows.key, keys, repr(influence)) as grams:
        if not grams.done:
            grams.map(_sum_grams, ranges, rows, sources, influence)
    with executor.stage("gcca", grams.key, width, ridge) as stage:
        if not stage.done:
            stage.result = stage.one(
                _fit_gcca, grams.files, list(ranges), [s.loaded.dim for s in sources], width, ridge
            )
    return Gcca(stage.key, stage.files, stage.result["rank"])


def warn_if_short(rank: int, dim: int) -> None:
    if rank < dim:
        log.warning(f"the sources hold only {rank} independent dimensions, so {dim - rank} of the {dim} carry nothing")


def _sum_grams(part: Part, span: slice, rows: RowMaps, sources: Sequence[Prepared], influence: Influence) -> None:
    sizes = [source.loaded.dim + 1 for source in sources]
    joint, own = np.zeros((sum(sizes), sum(sizes))), [np.zeros((size, size)) for size in sizes]
    for present, blocks in source_blocks(rows, sources, span):
        roots, shares = np.sqrt(influence.importance(present)), influence.shares(present)
        for number, has in enumerate(present.T):
            root_shares = np.sqrt(shares[has, number])
            blocks[number] = block = extended(blocks[number], roots[has] * root_shares)
            own[number] += block.T @ block
            block *= root_shares[:, None]
        joint += joint_gram(blocks, present)
    part.save(f"{part.name}.joint", joint)
    for number, gram in enumerate(own):
        part.save(f"{part.name}.own-{number}", gram)


def _fit_gcca(part: Part, grams: Folder, parts: list[str], dims: list[int], width: int, ridge: float) -> JsonDict:
    whiteners = [whitener(summed(grams, parts, f".own-{number}"), ridge) for number in range(len(dims))]
    whitening = linalg.block_diag(*whiteners)
    values, axes = leading_axes(whitening.T @ summed(grams, parts, ".joint") @ whitening, width)
    for number, span in enumerate(spans_of(dims)):
        part.save(f"whitener-{number}", whiteners[number])
        part.save(f"map-{number}", (whiteners[number] @ axes[span] / np.sqrt(values)).astype(np.float32))
    part.save("values", values)
    return {"rank": len(values)}
