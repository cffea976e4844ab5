"""Weights and W': raw reconstruction weights by row partition, then their normalised form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from llme_dask.config.settings import Settings
from llme_dask.engine.executor import StageExecutor, part_rows
from llme_dask.engine.tasks import JsonDict
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.weights import SparseWeights, attested_entries, papers_entries, reconstruction_weights
from llme_dask.stages.neighbours import Neighbours
from llme_dask.stages.union import Layout
from llme_dask.store import Folder, Part, RowParts


@dataclass(frozen=True)
class RawWeights:
    key: str
    parts: RowParts

    def read(self, name: str) -> SparseWeights:
        return SparseWeights(*(self.parts.files.array(f"{name}.{field}") for field in SparseWeights._fields))


@dataclass(frozen=True)
class WeightMatrix:
    """W'. It shares its sparsity pattern's files with the raw weights."""

    key: str
    files: Folder
    raw: RawWeights

    def partitions(self) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """Each partition's first row and CSR arrays, mapped one at a time."""
        pattern = self.raw.parts.files
        for name, span in self.raw.parts.ranges.items():
            yield span.start, pattern.array(f"{name}.starts"), pattern.array(f"{name}.columns"), self.files.array(name)


def solve_weights(
    executor: StageExecutor, layout: Layout, neighbours: Sequence[Neighbours], votes: np.ndarray, settings: Settings
) -> RawWeights:
    seed = settings.seed if settings.weight_solver == "adagrad" else None
    size = part_rows(layout.count, sum(source.k for source in neighbours) // 2 + 1)
    with executor.stage("weights", layout.key, [source.key for source in neighbours], votes.tolist(), seed) as stage:
        parts = RowParts(stage.files, layout.count, size)
        if not stage.done:
            facts = stage.map(_solve_weights, parts.ranges, layout, neighbours, votes, seed)
            stage.result = {"entries": sum(each["entries"] for each in facts)}
    return RawWeights(stage.key, parts)


def assemble(executor: StageExecutor, raw: RawWeights, layout: Layout, influence: Influence | None) -> WeightMatrix:
    """Without `influence`, the paper's W'."""
    with executor.stage("assemble", raw.key, repr(influence)) as stage:
        if not stage.done:
            stage.map(_assemble, raw.parts.ranges, raw, layout, influence)
    return WeightMatrix(stage.key, stage.files, raw)


def _solve_weights(
    part: Part, span: slice, layout: Layout, neighbours: Sequence[Neighbours], votes: np.ndarray, seed: int | None
) -> JsonDict:
    own = layout.lookup()[span]
    listed = np.full((*own.shape, max(source.k for source in neighbours)), -1, np.int32)
    columns = listed.copy()
    for number, source in enumerate(neighbours):
        words = np.flatnonzero(own[:, number] >= 0)
        listed[words, number, : source.k] = rows = source.of(own[words, number])
        columns[words, number, : source.k] = layout.rows_of(number)[rows]
    seeds = None if seed is None else np.random.default_rng([seed, span.start]).integers(2**31, size=len(own))
    vectors = [source.index.prepared.vectors() for source in neighbours]
    solved = reconstruction_weights(vectors, votes, own, listed, columns, seeds)
    for field, array in solved._asdict().items():
        part.save(f"{part.name}.{field}", array)
    return {"entries": len(solved.columns)}


def _assemble(part: Part, span: slice, raw: RawWeights, layout: Layout, influence: Influence | None) -> None:
    rows = raw.read(part.name)
    if influence:
        part.save(part.name, attested_entries(rows, influence.attestation(layout.lookup() >= 0)))
    else:
        part.save(part.name, papers_entries(rows))
