"""The stages of the baselines, which map a word's source vectors linearly."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor, part_rows
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.linear import add_joint_gram, leading_axes, mapped, ridge_map, spans_of
from llme_dask.kernels.rows import unit_rows
from llme_dask.partitions.blocks import gram_ranges, summed
from llme_dask.partitions.row_maps import BLOCK_VALUES, source_blocks
from llme_dask.partitions.vectors import Vectors
from llme_dask.stages.load.prepare import Prepared
from llme_dask.stages.load.union import Union
from llme_dask.stages.solve.gcca import Gcca, GccaResult, axes_cost, gram_cost, warn_if_short
from llme_dask.store import Folder, Part, RowParts, key_of

_PREDICTION_RIDGE = 0.01
_GCCA_COLUMN_POWER = 0.75
Rows = Callable[..., Iterator[np.ndarray]]


@dataclass(frozen=True)
class Concatenation:
    """Weighted sources side by side. A missing vector is zeros, or with `predictors` the mean of its predictions."""

    union: Union
    sources: Sequence[Prepared]
    factors: tuple[float, ...]
    predictors: Folder | None = None

    @property
    def key(self) -> str:
        return key_of(self.union.key, [source.key for source in self.sources], self.factors)

    @property
    def spans(self) -> list[slice]:
        return spans_of([source.loaded.dim for source in self.sources])

    def blocks(self, span: slice) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """As `source_blocks`."""
        for present, blocks in source_blocks(self.union, self.sources, span):
            if self.predictors:
                present, blocks = self._completed(self.predictors, present, blocks)
            yield present, [block * np.float32(factor) for block, factor in zip(blocks, self.factors, strict=True)]

    def _completed(
        self, predictors: Folder, present: np.ndarray, blocks: list[np.ndarray]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        whole = np.zeros((len(present), self.spans[-1].stop), np.float32)
        for number, has in enumerate(present.T):
            whole[has] += blocks[number] @ predictors.array(f"from-{number}")
        whole /= present.sum(axis=1, dtype=np.float32)[:, None]
        for span, has, block in zip(self.spans, present.T, blocks, strict=True):
            whole[has, span] = block
        return np.ones_like(present), [whole[:, span] for span in self.spans]


@dataclass(frozen=True)
class Svd:
    key: str
    files: Folder
    joined: Concatenation


def _svd_cost(sizes: Sizes, predict_missing: bool) -> Cost:
    summing = gram_cost(sizes)
    solving = axes_cost(sizes)
    memory = summing.task_memory
    seconds = summing.seconds
    if predict_missing:  # a predicted vector is as large as a real one, and each block is then held twice
        widest = max(sizes.dims)
        memory += 8 * BLOCK_VALUES + 8 * widest * (len(sizes.dims) * widest + 3 * sum(sizes.dims))
        seconds *= 3
    memory = max(memory, solving.task_memory)
    return Cost(memory, summing.tasks, summing.disk, seconds + solving.seconds, longest=solving.seconds)


@pipeline_stage("svd", version=1, cost=_svd_cost)
def fit_svd(
    executor: StageExecutor,
    union: Union,
    prepared: Sequence[Prepared],
    *,
    factors: tuple[float, ...],
    dim: int,
    power: float,
    predict_missing: bool = False,
) -> Svd:
    """Find the axes that give the first `dim` left singular vectors, times their singular values to this `power`."""
    joined = Concatenation(union, prepared, factors)
    with executor.stage(joined.key, dim, power, predict_missing, returns=GccaResult) as stage:
        if predict_missing:
            joined = replace(joined, predictors=stage.files)
        if not stage.done:
            if predict_missing:
                stage.map(_fit_predictors, {f"from-{number}": number for number in range(len(prepared))}, joined)
            ranges = gram_ranges(union.count)
            stage.map(_sum_joint_gram, ranges, joined)
            stage.result = stage.one(_fit_svd, list(ranges), dim, power)
    warn_if_short(stage.result["rank"], dim)
    return Svd(stage.key, stage.files, joined)


def _project_cost(sizes: Sizes) -> Cost:
    values = sizes.words * sizes.merged_dim
    seconds = 2e-8 * (sizes.values + values)
    return Cost(24 * BLOCK_VALUES + 40 * MIB, task_count(sizes.words, 32768), 4.0 * values, seconds)


@pipeline_stage("project", version=1, cost=_project_cost)
def project_gcca(
    executor: StageExecutor, union: Union, prepared: Sequence[Prepared], influence: Influence, gcca: Gcca, *, dim: int
) -> Vectors:
    """Map each word to the sources' `dim` leading canonical axes."""
    warn_if_short(gcca.rank, dim)
    return _project(executor, union, dim, [gcca.key], _gcca_rows, union, prepared, influence, gcca)


@pipeline_stage("project", version=1, cost=_project_cost)
def project_svd(executor: StageExecutor, union: Union, svd: Svd, *, dim: int) -> Vectors:
    """Map each word to the axes of `fit_svd`."""
    return _project(executor, union, dim, [svd.key], _svd_rows, svd.joined, svd.files)


@pipeline_stage("project", version=1, cost=_project_cost)
def concatenate_rows(
    executor: StageExecutor, union: Union, prepared: Sequence[Prepared], *, factors: tuple[float, ...]
) -> Vectors:
    """Set each word's source vectors side by side."""
    joined = Concatenation(union, prepared, factors)
    return _add_into_columns(executor, joined, joined.spans)


@pipeline_stage("project", version=1, cost=_project_cost)
def average_rows(
    executor: StageExecutor, union: Union, prepared: Sequence[Prepared], *, factors: tuple[float, ...]
) -> Vectors:
    """Add up each word's source vectors, padded with zeros to the widest."""
    spans = [slice(0, source.loaded.dim) for source in prepared]
    return _add_into_columns(executor, Concatenation(union, prepared, factors), spans)


def _add_into_columns(executor: StageExecutor, joined: Concatenation, spans: list[slice]) -> Vectors:
    dim = max(span.stop for span in spans)
    return _project(executor, joined.union, dim, [joined.key, repr(spans)], _joined_rows, joined, spans)


def _project(executor: StageExecutor, union: Union, dim: int, depends_on: list[object], *call: object) -> Vectors:
    with executor.stage(*depends_on) as stage:
        parts = RowParts(stage.files, union.count, part_rows(union.count))
        if not stage.done:
            stage.map(_project_rows, parts.ranges, dim, *call)
    return Vectors(stage.key, parts, dim)


def _project_rows(part: Part, span: slice, dim: int, rows: Rows, *arguments: object) -> None:
    blocks = map(unit_rows, rows(span, dim, *arguments))
    part.save_blocks(part.name, (span.stop - span.start, dim), np.float32, blocks)


def _joined_rows(span: slice, dim: int, joined: Concatenation, spans: list[slice]) -> Iterator[np.ndarray]:
    for present, blocks in joined.blocks(span):
        rows = np.zeros((len(present), dim), np.float32)
        for has, block, columns in zip(present.T, blocks, spans, strict=True):
            rows[has, columns] += block
        yield rows


def _svd_rows(span: slice, dim: int, joined: Concatenation, fitted: Folder) -> Iterator[np.ndarray]:
    axes = fitted.array("axes")
    for present, blocks in joined.blocks(span):
        rows = np.zeros((len(present), dim), np.float32)
        for has, block, columns in zip(present.T, blocks, joined.spans, strict=True):
            rows[has, : axes.shape[1]] += block @ axes[columns]
        yield rows


def _gcca_rows(
    span: slice, dim: int, union: Union, sources: Sequence[Prepared], influence: Influence, gcca: Gcca
) -> Iterator[np.ndarray]:
    scales = gcca.values() ** _GCCA_COLUMN_POWER
    maps = [(linear_map * scales).astype(np.float32) for linear_map in gcca.maps(len(sources))]
    for present, blocks in source_blocks(union, sources, span):
        rows = np.zeros((len(present), dim), np.float32)
        for has, shares, block, linear_map in zip(present.T, influence.shares(present).T, blocks, maps, strict=True):
            rows[has, : gcca.rank] += shares[has, None] * mapped(block, linear_map)
        yield rows


def _fit_predictors(part: Part, number: int, joined: Concatenation) -> None:
    """Ridge maps from one source to each of the others, fitted on the words that each pair shares."""
    dim = joined.sources[number].loaded.dim
    spans = joined.spans
    grams = np.zeros((len(spans), dim, dim))
    cross = np.zeros((dim, spans[-1].stop))
    for present, blocks in source_blocks(joined.union, joined.sources, slice(0, joined.union.count)):
        for other in set(range(len(spans))) - {number}:
            both = present[:, number] & present[:, other]
            own = blocks[number][both[present[:, number]]]
            grams[other] += own.T @ own
            cross[:, spans[other]] += own.T @ blocks[other][both[present[:, other]]]
    maps = [ridge_map(gram, cross[:, span], _PREDICTION_RIDGE) for gram, span in zip(grams, spans, strict=True)]
    part.save(part.name, np.hstack(maps))


def _sum_joint_gram(part: Part, span: slice, joined: Concatenation) -> None:
    gram = np.zeros((joined.spans[-1].stop,) * 2)
    for present, blocks in joined.blocks(span):
        add_joint_gram(gram, blocks, present)
    part.save(part.name, gram)


def _fit_svd(part: Part, grams: list[str], dim: int, power: float) -> GccaResult:
    squares, axes = leading_axes(summed(part.work.files, grams), dim)
    part.save("axes", (axes * squares ** ((power - 1) / 2)).astype(np.float32))
    return {"rank": len(squares)}
