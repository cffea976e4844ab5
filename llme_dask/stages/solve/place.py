"""Place: a word that only one source knows gets its row from that source's shared words, and all rows take the
union's order.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np

from llme_dask.config.settings import Settings
from llme_dask.engine.costs import Cost, Sizes
from llme_dask.engine.executor import Stage, StageExecutor
from llme_dask.engine.kinds import stage_kind
from llme_dask.kernels.compact import compact_rows
from llme_dask.kernels.linear import extended, mapped, ridge_map
from llme_dask.kernels.placement import PLACEMENT_RIDGE
from llme_dask.kernels.rows import blocks_of, to_float32, to_int16
from llme_dask.kernels.variant import Variant
from llme_dask.partitions.blocks import gram_ranges, summed
from llme_dask.partitions.layout import Layout
from llme_dask.partitions.prepared import Prepared
from llme_dask.partitions.shuffle import shuffle
from llme_dask.partitions.vectors import PUBLISHED_PART_ROWS, Vectors, add_product
from llme_dask.stages.weights.matrix import MatrixSizes, WeightMatrix
from llme_dask.store import Part, RowParts

_HOST_SAMPLE = 32768
_HOST_RIDGE = 1e-4
_ERROR_PART_ROWS = 32768
_LARGEST_ERROR = 2  # of a coordinate, so that errors fit 16 bits


class PlaceResult(TypedDict):
    placed: int
    host: int | None


def _cost(sizes: Sizes, settings: Settings, variant: Variant) -> Cost:
    matrix = MatrixSizes.of(sizes, settings.neighbours, variant)
    dim = settings.dim
    seconds = matrix.placed * dim * (3e-10 * settings.neighbours + 2e-8) + 1e-8 * sizes.words * dim
    return Cost(matrix.product_memory(sizes, dim), matrix.partitions, 2.0 * sizes.words * dim, seconds)


@stage_kind("place", version=1, cost=_cost, gives="vectors")
def place(
    executor: StageExecutor, vectors: Vectors, layout: Layout, matrix: WeightMatrix, prepared: Sequence[Prepared]
) -> Vectors:
    """All the union's rows, in its order: those of `vectors`, and the placed ones."""
    with executor.stage(vectors.key, matrix.key, returns=PlaceResult) as stage:
        parts = RowParts(stage.files, layout.count, PUBLISHED_PART_ROWS)
        if not stage.done:
            errors = {}
            if layout.placed_sources:
                errors = _fit_sources(stage, _landmarks(stage, vectors.parts, layout, prepared), layout, prepared)
            shuffle(stage, _place, matrix.parts.ranges, vectors.parts, errors, layout, matrix, prepared, into=parts)
            stage.discard("fit-")
            stage.result = {"placed": layout.count - layout.solved, "host": layout.host}
    return replace(vectors, key=stage.key, parts=parts)


def _fit_sources(
    stage: Stage[PlaceResult], landmarks: RowParts, layout: Layout, sources: Sequence[Prepared]
) -> dict[int, RowParts]:
    """Store each placed source's map. Returns the map's errors on the source's shared words."""
    ranges = {f"fit-{name}": span for name, span in gram_ranges(layout.shared).items()}
    stage.map(_sum_moments, ranges, landmarks, layout, sources)
    fitted = stage.map(_fit_map, {f"fit-map-{n}": n for n in layout.placed_sources}, list(ranges), layout)
    errors = {
        number: RowParts(stage.files, each["shared"], _ERROR_PART_ROWS, prefix=f"fit-errors-{number}")
        for number, each in zip(layout.placed_sources, fitted, strict=True)
    }
    calls = {
        name: (_store_errors, span, number, landmarks, layout, sources[number])
        for number, parts in errors.items()
        for name, span in parts.ranges.items()
    }
    stage.tasks(calls)
    return errors


def _landmarks(stage: Stage[PlaceResult], merged: RowParts, layout: Layout, sources: Sequence[Prepared]) -> RowParts:
    """The shared words' rows. If a host stays put, they are moved to where they would lie among its own words."""
    if (host := layout.host) is None:
        return merged
    parts = RowParts(stage.files, layout.shared, merged.size, prefix="fit-landmarks")
    stage.one(_fit_host, merged, layout, sources[host], host, name="fit-host")
    stage.map(_write_host_images, parts.ranges, merged, layout, sources[host], host)
    return parts


def _fit_host(part: Part, merged: RowParts, layout: Layout, source: Prepared, host: int) -> None:
    alone = np.flatnonzero(layout.sole_source() == host)
    sample = alone[:: -(-len(alone) // _HOST_SAMPLE)]
    own = extended(source.take(layout.lookup()[sample, host]), np.ones(len(sample)))
    gram, cross = ((own.T @ other).astype(np.float64) for other in (own, to_float32(merged.take(sample))))
    part.save(part.name, ridge_map(gram, cross, _HOST_RIDGE))


def _write_host_images(part: Part, span: slice, merged: RowParts, layout: Layout, source: Prepared, host: int) -> None:
    rows = merged.read(span)
    own = layout.lookup()[span, host]
    rows[own >= 0] = compact_rows(mapped(source.take(own[own >= 0]), part.work.files.array("fit-host")))
    part.save(part.name, rows)


def _sum_moments(part: Part, span: slice, landmarks: RowParts, layout: Layout, sources: Sequence[Prepared]) -> None:
    """For each placed source, `Xᵀ [X P]` over its shared words in this range."""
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
    has = layout.lookup()[: layout.shared, number] >= 0
    part.save(f"{part.name}.shared", np.flatnonzero(has))
    part.save(f"{part.name}.error-row", np.cumsum(has, dtype=np.int32) - 1)
    return {"shared": int(has.sum())}


def _store_errors(part: Part, span: slice, number: int, landmarks: RowParts, layout: Layout, source: Prepared) -> None:
    linear_map, shared = (part.work.files.array(f"fit-map-{number}{suffix}") for suffix in ("", ".shared"))

    def errors(rows: np.ndarray) -> np.ndarray:
        missed = to_float32(landmarks.take(rows)) - source.take(layout.lookup()[rows, number]) @ linear_map
        return to_int16(np.clip(missed / _LARGEST_ERROR, -1, 1))

    blocks = (errors(shared[block]) for block in blocks_of(span))
    part.save_blocks(part.name, (span.stop - span.start, linear_map.shape[1]), np.int16, blocks)


def _place(
    part: Part,
    span: slice,
    merged: RowParts,
    errors: dict[int, RowParts],
    layout: Layout,
    matrix: WeightMatrix,
    sources: Sequence[Prepared],
) -> tuple[np.ndarray, np.ndarray]:
    """A partition's rows and their published places. A placed word's row is its image plus its neighbours' errors."""
    if span.start < layout.solved:
        return merged.read(span), layout.published()[span]
    starts, columns, weights = matrix.moves(span)
    lookup = layout.lookup()
    sole = layout.sole_source()[span]
    array = part.work.files.array
    blocks = []
    # Each source's words are adjacent.
    for words in np.split(np.arange(len(sole)), np.flatnonzero(np.diff(sole)) + 1):
        number = int(sole[words[0]])
        own = starts[words[0] : words[-1] + 2]
        rows = sources[number].take(lookup[span.start + words, number]) @ array(f"fit-map-{number}")
        error_rows = array(f"fit-map-{number}.error-row")[columns[own[0] : own[-1]]]
        add_product(rows, own - own[0], error_rows, _LARGEST_ERROR * weights[own[0] : own[-1]], errors[number])
        blocks.append(compact_rows(rows))
    return np.concatenate(blocks), layout.published()[span]
