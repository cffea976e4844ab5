"""Place: a word gets its row from the landmarks around it in each of its sources, and all rows take the union's order.

A source's answer is the word's image under a linear map, plus that map's errors on the word's neighbours.
"""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import Stage, StageExecutor
from llme_dask.kernels.compact import compact_rows
from llme_dask.kernels.linear import extended, mapped, ridge_map
from llme_dask.kernels.placement import PLACEMENT_RIDGE
from llme_dask.kernels.rows import blocks_of, to_float32, to_int16
from llme_dask.partitions.blocks import gram_ranges, summed
from llme_dask.partitions.shuffle import shuffle
from llme_dask.partitions.vectors import PUBLISHED_PART_ROWS, Vectors, add_product
from llme_dask.stages.index.groups import LayoutSizes
from llme_dask.stages.index.layout import LaidOut, Layout
from llme_dask.stages.solve.eigenvectors import Solved
from llme_dask.stages.weights.partitions import MatrixSizes
from llme_dask.stages.weights.placing import PlacingWeights
from llme_dask.store import Part, RowParts

_BASE_SAMPLE = 32768
_BASE_RIDGE = 1e-4
_ERROR_PART_ROWS = 16384
_LARGEST_ERROR = 2  # of a coordinate, so that errors fit 16 bits


class PlaceResult(TypedDict):
    placed: int
    base_source: int | None


def _cost(sizes: Sizes, layout: LayoutSizes, weights: MatrixSizes) -> Cost:
    dim = sizes.merged_dim
    placed_rows = sizes.rows - sum(layout.candidates.values())
    seconds = placed_rows * dim * (3e-10 * weights.k + 2e-8) + 1e-8 * sizes.words * dim
    return Cost(weights.product_memory(sizes, layout), weights.partitions, 2.0 * sizes.words * dim, seconds)


@pipeline_stage("place", version=2, cost=_cost)
def place(
    executor: StageExecutor,
    solved: Solved,
    layout: Layout,
    weights: PlacingWeights,
    sources: Sequence[LaidOut],
    *,
    correction: float,
) -> Vectors:
    """Place the words that have `weights`. The others keep their solved rows.

    `correction` is the share of the neighbours' errors that is added to a word's image.
    """
    with executor.stage(solved.key, weights.key, correction, returns=PlaceResult) as stage:
        parts = RowParts(stage.files, layout.count, PUBLISHED_PART_ROWS)
        if not stage.done:
            errors = {}
            if layout.placed_sources:
                landmarks = _landmark_rows(stage, solved.parts, layout, sources)
                errors = _fit_sources(stage, landmarks, layout, sources)
            # The placed words come first, as they take the longest.
            spans = {f"placed-{number:05}": span for number, span in enumerate(weights.spans())}
            spans |= {name: span for name, span in solved.parts.ranges.items() if span.start < weights.start}
            shuffle(stage, _place, spans, solved.parts, errors, layout, weights, sources, correction, into=parts)
            stage.discard("fit-")
            stage.result = PlaceResult(placed=layout.count - weights.start, base_source=layout.base_source)
    return Vectors(stage.key, parts, solved.dim)


def _reorder_cost(sizes: Sizes) -> Cost:
    values = sizes.words * sizes.merged_dim
    memory = 60 * MIB + 6.0 * PUBLISHED_PART_ROWS * sizes.merged_dim
    return Cost(memory, task_count(sizes.words, 16384), 2.0 * values, 1e-8 * values)


@pipeline_stage("reorder", version=1, cost=_reorder_cost)
def in_union_order(executor: StageExecutor, solved: Solved, layout: Layout) -> Vectors:
    """The rows as they are, for a layout that solves for every word."""
    with executor.stage(solved.key) as stage:
        parts = RowParts(stage.files, layout.count, PUBLISHED_PART_ROWS)
        if not stage.done:
            shuffle(stage, _solved_rows, solved.parts.ranges, solved.parts, layout, into=parts)
    return Vectors(stage.key, parts, solved.dim)


def _solved_rows(part: Part, span: slice, solved: RowParts, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    return solved.read(span), layout.union_rows()[span]


def _place(
    part: Part,
    span: slice,
    solved: RowParts,
    errors: dict[int, RowParts],
    layout: Layout,
    weights: PlacingWeights,
    sources: Sequence[LaidOut],
    correction: float,
) -> tuple[np.ndarray, np.ndarray]:
    """A partition's rows, and their places in the union. The answers of a word's sources are added up."""
    if span.start < weights.start:
        return _solved_rows(part, span, solved, layout)
    files = part.work.files
    sole = layout.sole_source()[span]
    total = None
    for number, source_errors in errors.items():
        source_rows = layout.lookup()[span, number]
        words = np.flatnonzero((source_rows >= 0) & np.isin(sole, (-1, number)))
        if not len(words):
            continue
        answers = sources[number].take(source_rows[words]) @ files.array(f"fit-map-{number}")
        starts, columns, values = weights.of_source(span, number)
        own_starts = np.append(starts[words], starts[-1])
        error_rows = files.array(f"fit-map-{number}.error-row")[columns]
        add_product(answers, own_starts, error_rows, correction * _LARGEST_ERROR * values, source_errors)
        if total is None:
            total = np.zeros((len(sole), answers.shape[1]), np.float32)
        total[words] += answers
    assert total is not None
    return compact_rows(total), layout.union_rows()[span]


def _fit_sources(
    stage: Stage[PlaceResult], landmarks: RowParts, layout: Layout, sources: Sequence[LaidOut]
) -> dict[int, RowParts]:
    """Store the map of each source that places words. Returns each map's errors on the source's landmarks."""
    ranges = {f"fit-{name}": span for name, span in gram_ranges(layout.landmarks_end).items()}
    stage.map(_sum_moments, ranges, landmarks, layout, sources)
    fitted = stage.map(_fit_map, {f"fit-map-{n}": n for n in layout.placed_sources}, list(ranges), layout)
    errors = {
        number: RowParts(stage.files, each["landmarks"], _ERROR_PART_ROWS, prefix=f"fit-errors-{number}")
        for number, each in zip(layout.placed_sources, fitted, strict=True)
    }
    calls = {
        name: (_store_errors, span, landmarks, layout, sources[number])
        for number, parts in errors.items()
        for name, span in parts.ranges.items()
    }
    stage.tasks(calls)
    return errors


def _sum_moments(part: Part, span: slice, landmarks: RowParts, layout: Layout, sources: Sequence[LaidOut]) -> None:
    """For each source that places words, `Xᵀ [X P]` over its landmarks in this range."""
    moments = dict.fromkeys(layout.placed_sources, np.zeros(()))
    for block in blocks_of(span):
        targets = to_float32(landmarks.read(block))
        for number in moments:
            rows = layout.lookup()[block, number]
            own = sources[number].take(rows[rows >= 0])
            moments[number] = moments[number] + np.hstack([own.T @ own, own.T @ targets[rows >= 0]], dtype=np.float64)
    for number, moment in moments.items():
        part.save(f"{part.name}.{number}", moment)


def _fit_map(part: Part, number: int, names: list[str], layout: Layout) -> dict[str, int]:
    moments = summed(part.work.files, names, f".{number}")
    gram, cross = np.hsplit(moments, [len(moments)])
    part.save(part.name, ridge_map(gram, cross, PLACEMENT_RIDGE))
    has_landmark = layout.lookup()[: layout.landmarks_end, number] >= 0
    part.save(f"{part.name}.landmarks", np.flatnonzero(has_landmark))
    part.save(f"{part.name}.error-row", np.cumsum(has_landmark, dtype=np.int32) - 1)
    return {"landmarks": int(has_landmark.sum())}


def _store_errors(part: Part, span: slice, landmarks: RowParts, layout: Layout, source: LaidOut) -> None:
    linear_map = part.work.files.array(f"fit-map-{source.number}")
    own_landmarks = part.work.files.array(f"fit-map-{source.number}.landmarks")

    def errors(rows: np.ndarray) -> np.ndarray:
        images = source.take(layout.lookup()[rows, source.number]) @ linear_map
        return to_int16(np.clip((to_float32(landmarks.take(rows)) - images) / _LARGEST_ERROR, -1, 1))

    blocks = (errors(own_landmarks[block]) for block in blocks_of(span))
    part.save_blocks(part.name, (span.stop - span.start, linear_map.shape[1]), np.int16, blocks)


def _landmark_rows(stage: Stage[PlaceResult], solved: RowParts, layout: Layout, sources: Sequence[LaidOut]) -> RowParts:
    """The rows that words are placed against. With a base source, they are where they would lie among its words."""
    if layout.base_source is None:
        return solved
    base = sources[layout.base_source]
    parts = RowParts(stage.files, layout.landmarks_end, solved.size, prefix="fit-landmarks")
    stage.one(_fit_base_source, solved, layout, base, name="fit-base")
    stage.map(_write_base_images, parts.ranges, solved, layout, base)
    return parts


def _fit_base_source(part: Part, solved: RowParts, layout: Layout, source: LaidOut) -> None:
    """The linear map that takes the source's own words to their solved rows."""
    own_words = np.flatnonzero(layout.sole_source() == source.number)
    sample = own_words[:: -(-len(own_words) // _BASE_SAMPLE)]
    vectors = extended(source.take(layout.lookup()[sample, source.number]), np.ones(len(sample)))
    gram = (vectors.T @ vectors).astype(np.float64)
    cross = (vectors.T @ to_float32(solved.take(sample))).astype(np.float64)
    part.save(part.name, ridge_map(gram, cross, _BASE_RIDGE))


def _write_base_images(part: Part, span: slice, solved: RowParts, layout: Layout, source: LaidOut) -> None:
    rows = solved.read(span)
    own = layout.lookup()[span, source.number]
    rows[own >= 0] = compact_rows(mapped(source.take(own[own >= 0]), part.work.files.array("fit-base")))
    part.save(part.name, rows)
