"""Place: a word that only one source knows gets its row from that source's shared words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np
from scipy import sparse

from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.linear import extended, mapped, ridge_map
from llme_dask.kernels.placement import PLACEMENT_RIDGE
from llme_dask.kernels.rows import blocks_of, to_float32, to_int16, unit_rows
from llme_dask.stages.blocks import gram_ranges, summed
from llme_dask.stages.layout import Layout
from llme_dask.stages.prepare import Prepared
from llme_dask.stages.vectors import Vectors, add_product
from llme_dask.stages.weights import WeightMatrix
from llme_dask.store import Part, RowParts

_HOST_SAMPLE = 32768
_HOST_RIDGE = 1e-4


class PlaceResult(TypedDict):
    placed: int
    host: int | None


def place(
    executor: StageExecutor, merged: Vectors, layout: Layout, matrix: WeightMatrix, sources: Sequence[Prepared]
) -> Vectors:
    """All the union's rows: those of `merged`, then the placed ones. `sources` are in the layout's order."""
    if not layout.placed_sources:
        return merged
    landmarks = merged.parts if layout.host is None else _host_images(executor, merged, layout, sources, layout.host)
    with executor.stage("place", merged.key, matrix.key, returns=PlaceResult) as stage:
        parts = replace(matrix.parts, files=stage.files)
        if not stage.done:
            ranges = {f"fit-{name}": span for name, span in gram_ranges(layout.shared).items()}
            stage.map(_sum_moments, ranges, landmarks, layout, sources)
            stage.one(_fit_maps, list(ranges), layout, name="fit-maps")
            stage.map(_place, parts.ranges, merged.parts, landmarks, layout, matrix, sources)
            stage.discard("fit-")
            stage.result = {"placed": layout.count - layout.solved, "host": layout.host}
    return replace(merged, key=stage.key, parts=parts)


def _host_images(
    executor: StageExecutor, merged: Vectors, layout: Layout, sources: Sequence[Prepared], host: int
) -> RowParts:
    """The shared words' rows, moved to where they would lie among the host's own words."""
    with executor.stage("landmarks", merged.key) as stage:
        parts = RowParts(stage.files, layout.shared, merged.parts.size)
        if not stage.done:
            stage.one(_fit_host, merged.parts, layout, sources[host], host, name="host")
            stage.map(_write_host_images, parts.ranges, merged.parts, layout, sources[host], host)
    return parts


def _fit_host(part: Part, merged: RowParts, layout: Layout, source: Prepared, host: int) -> None:
    alone = np.flatnonzero(layout.sole_source() == host)
    sample = alone[:: -(-len(alone) // _HOST_SAMPLE)]
    own = extended(source.take(layout.lookup()[sample, host]), np.ones(len(sample)))
    gram, cross = ((own.T @ other).astype(np.float64) for other in (own, to_float32(merged.take(sample))))
    part.save(part.name, ridge_map(gram, cross, _HOST_RIDGE))


def _write_host_images(part: Part, span: slice, merged: RowParts, layout: Layout, source: Prepared, host: int) -> None:
    rows, own = merged.read(span), layout.lookup()[span, host]
    rows[own >= 0] = to_int16(unit_rows(mapped(source.take(own[own >= 0]), part.work.files.array("host"))))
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


def _fit_maps(part: Part, names: list[str], layout: Layout) -> None:
    for number in layout.placed_sources:
        moments = summed(part.work.files, names, f".{number}")
        gram, cross = np.hsplit(moments, [len(moments)])
        part.save(f"{part.name}.{number}", ridge_map(gram, cross, PLACEMENT_RIDGE))


def _place(
    part: Part,
    span: slice,
    merged: RowParts,
    landmarks: RowParts,
    layout: Layout,
    matrix: WeightMatrix,
    sources: Sequence[Prepared],
) -> None:
    """Write `(x - w X) T + w P` for each word of a partition, where `X` and `P` have its neighbours' rows."""
    if span.start < layout.solved:
        return part.save(part.name, merged.read(span))
    starts, columns, values = matrix.moves(part.name)
    weights = sparse.csr_array((values, columns, starts), (span.stop - span.start, layout.count))
    lookup, sole, blocks = layout.lookup(), layout.sole_source()[span], []
    # Each source's words are adjacent.
    for words in np.split(np.arange(len(sole)), np.flatnonzero(np.diff(sole)) + 1):
        number, own = int(sole[words[0]]), weights[words[0] : words[-1] + 1]
        unexplained = sources[number].take(lookup[span.start + words, number])
        add_product(unexplained, own.indptr, lookup[own.indices, number], -own.data, sources[number].parts)
        rows = unexplained @ part.work.files.array(f"fit-maps.{number}")
        add_product(rows, own.indptr, own.indices, own.data, landmarks)
        blocks.append(to_int16(unit_rows(rows)))
    return part.save(part.name, np.concatenate(blocks))
