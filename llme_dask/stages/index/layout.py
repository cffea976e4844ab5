"""Layout: the order in which the union is computed, and which words are solved for and which are placed."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import xxhash

from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import StageExecutor
from llme_dask.engine.kinds import stage_kind
from llme_dask.kernels.identity import drawn
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.placement import choose_placed
from llme_dask.kernels.variant import Variant
from llme_dask.partitions.layout import Layout
from llme_dask.partitions.union import Union, save_maps
from llme_dask.stages.index.cells import Index
from llme_dask.store import Part

# The solver reads a sample of a source's placed words, of at least this size and at least this share.
FEWEST_COUNTED = 16384
_MOST_STOOD_FOR = 8


class LayoutResult(TypedDict):
    shared: int
    solved: int
    counted: int
    host: int | None
    placed_sources: list[int]
    candidates: list[int]
    anchoring: list[int]
    orders: list[str]


def _cost(sizes: Sizes) -> Cost:
    words = sizes.words
    rows = sizes.rows
    sources = len(sizes.counts)
    memory = 30 * MIB + (78 + 18 * sources) * words + 24 * rows
    disk = (13 + 4 * sources) * words + 28 * rows
    return Cost(memory, 1, disk, 6e-7 * rows, 6e-7 * rows)


@stage_kind("layout", version=2, cost=_cost)
def lay_out(
    executor: StageExecutor,
    union: Union,
    indexes: Sequence[Index],
    influence: Influence,
    variant: Variant,
    tolerance: float | None,
) -> Layout:
    """Order the union. The paper's variant places no word, and a given `tolerance` has the solver read every word."""
    keys = [index.key for index in indexes]
    stood_for = 1 if tolerance else _MOST_STOOD_FOR
    with executor.stage(union.key, keys, repr(influence), variant.anchored, stood_for, returns=LayoutResult) as stage:
        if not stage.done:
            stage.result = stage.one(_lay_out, union, indexes, influence, variant, stood_for)
    return Layout(stage.key, stage.files, union.count, **stage.result)


def _lay_out(
    part: Part, union: Union, indexes: Sequence[Index], influence: Influence, variant: Variant, most_stood_for: int
) -> LayoutResult:
    lookup = union.lookup()
    loaded = [index.prepared.loaded for index in indexes]
    sole = influence.sole_source(lookup >= 0) if variant.anchored else np.full(union.count, -1)
    host, placed = choose_placed(lookup >= 0, sole, [source.dim for source in loaded], influence.trust)
    run = (sole >= 0).astype(np.int64)
    stands_for = np.ones(union.count, np.float32)
    for number in placed:
        words = np.flatnonzero(sole == number)
        is_drawn = drawn(indexes[number].prepared.ids()[lookup[words, number]], FEWEST_COUNTED, most_stood_for)
        run[words] = 3 - is_drawn
        stands_for[words] = len(words) / is_drawn.sum()
    order = np.argsort(_places(union, indexes, sole) + (run << 56), kind="stable")
    lookup = lookup[order]
    (shared, solved, counted) = np.searchsorted(run[order], (1, 2, 3)).tolist()
    importance = (influence.importance(lookup >= 0) * stands_for[order]).astype(np.float32)
    part.save("published", order.astype(np.int32))
    part.save("sole", sole[order].astype(np.int8))
    part.save("attestation", influence.attestation(lookup >= 0).astype(np.float32))
    part.save("importance", importance[:counted])
    result = LayoutResult(
        shared=shared,
        solved=solved,
        counted=counted,
        host=host,
        placed_sources=placed,
        candidates=[],
        anchoring=[],
        orders=[],
    )
    for number, shares in enumerate(influence.shares(lookup >= 0).T):
        ends = shared if number in placed else solved, counted
        group = _renumber(part, number, indexes[number], lookup[:, number], ends, importance * shares)
        result["candidates"].append(int((group == 0).sum()))
        result["anchoring"].append(int((group < 2).sum()))
        result["orders"].append(xxhash.xxh3_64_hexdigest(indexes[number].key.encode() + group.tobytes()))
    save_maps(part, lookup, [source.count for source in loaded])
    return result


def _places(union: Union, indexes: Sequence[Index], sole: np.ndarray) -> np.ndarray:
    """Sort keys within a run. A word sits by its cells in its sole source, or else in the largest that has it."""
    places = np.empty(union.count, np.int64)
    loaded = [index.prepared.loaded for index in indexes]
    for rank, number in enumerate(sorted(range(len(loaded)), key=lambda n: (loaded[n].count, loaded[n].key))):
        rows = union.rows_of(number)
        own = np.isin(sole[rows], (-1, number))
        places[rows[own]] = (len(loaded) - rank << 40) + _by_cells(indexes[number].cells_of_row.read()[own])
    return places


def _renumber(
    part: Part, number: int, index: Index, lookup: np.ndarray, ends: tuple[int, int], pull: np.ndarray
) -> np.ndarray:
    """Order a source's rows in three groups that end at these rows of the layout, and update its column `lookup`.

    Returns each loaded row's group.
    """
    cells = index.cells_of_row.read()
    words = np.flatnonzero(lookup >= 0)
    rows = np.empty(len(cells), np.int32)
    rows[lookup[words]] = words
    group = np.searchsorted(ends, rows, side="right")
    origin = np.argsort(_by_cells(cells) + (group << 40), kind="stable").astype(np.int32)
    lookup[rows[origin]] = np.arange(len(rows))
    arrays = {
        "origin": origin,
        "destination": lookup[rows],
        "ids": index.prepared.ids()[origin],
        "cells": cells[origin],
    }
    for name, array in (arrays | {"pull": pull[rows[origin]].astype(np.float32)}).items():
        part.save(f"{name}-{number}", array)
    return group.astype(np.int8)


def _by_cells(cells: np.ndarray) -> np.ndarray:
    """Sort keys: by a word's first cell, then by its second."""
    return cells[:, 0].astype(np.int64) << 20 | cells[:, 1]
