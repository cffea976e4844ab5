"""The ways to search a sharded source. Each holds its queries and one shard at a time."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from llme_dask.engine.executor import Stage
from llme_dask.kernels.best import fill_cosines
from llme_dask.kernels.cells import Cells, Membership, cell_count, pack_cells
from llme_dask.kernels.recall import REACHES
from llme_dask.kernels.rows import blocks_of, step_of, to_float32
from llme_dask.kernels.search import CellSearch, best_by, exact_among, nearer_than
from llme_dask.partitions.source_rows import SHARD_VALUES
from llme_dask.stages.index.annoy_index import build_annoy, open_annoy
from llme_dask.stages.index.layout import LaidOut, Layout
from llme_dask.store import Folder, Part

CELL_SHARD_BYTES = 48 << 20
_TREES = 20


@dataclass(frozen=True)
class ExactSearch:
    """Finds `k` neighbours among the first `candidates` rows of a source."""

    source: LaidOut
    candidates: int
    k: int

    def find(self, rows: np.ndarray) -> np.ndarray:
        """(len(rows), k) source rows, nearest first."""
        shards = self.source.parts.each(slice(0, self.candidates))
        blocks = ((np.arange(span.start, span.stop), stored) for span, stored in shards)
        return exact_among(self.source.take(rows), rows, blocks, self.k)

    def cosines(self, queries: np.ndarray, found: np.ndarray) -> np.ndarray:
        """The cosine of each query to each of its `found` rows; -inf where that is -1."""
        cosines = np.full(found.shape, -np.inf, np.float32)
        real = np.flatnonzero(found >= 0)
        for stored, places, rows in self.source.parts.holding(found.reshape(-1)[real]):
            fill_cosines(cosines, queries, stored, real[places], rows)
        return cosines * step_of(stored)


@dataclass(frozen=True)
class ScanSearch:
    """Scans all of a small source's candidates as byte codes. Its effort is how many spare ones it then ranks."""

    exact: ExactSearch
    efforts = (8.0, 2.0, 512.0)

    def find(self, rows: np.ndarray, effort: float) -> np.ndarray:
        exact = self.exact
        among = np.arange(self.exact.candidates, dtype=np.int32)
        queries = exact.source.take(rows)
        floors = np.full(len(rows), -np.inf, np.float32)
        candidates = nearer_than(floors, queries, rows, exact.source, among, exact.k + int(effort))
        return best_by(exact.cosines(queries, candidates), candidates, exact.k)


@dataclass(frozen=True)
class RefinedSearch:
    """Scans the cells that may hold a neighbour, as byte codes. Its effort is the reach."""

    exact: ExactSearch
    layout: Layout
    number: int  # of the source
    merged_cells: int  # how many of the index's cells make one here
    files: Folder
    first_cells: list[int]  # of each shard
    efforts = REACHES

    @classmethod
    def built(cls, stage: Stage[Any], exact: ExactSearch, layout: Layout, number: int) -> "RefinedSearch":
        """Group the candidates by cell, and pack the cells in shards."""
        # Cells with near numbers are similar, so they can be joined when the candidates are few.
        merged = 2 ** round(np.log2(cell_count(exact.source.loaded.count) / cell_count(exact.candidates)) - 0.25)
        cut = stage.one(_group_by_cell, exact, layout, number, merged, name="shard-groups")
        spans = {f"shard-{n:05}": slice(*ends) for n, ends in enumerate(pairwise(cut["ends"]))}
        stage.map(_pack_cells, spans, exact.source)
        return cls(exact, layout, number, merged, stage.files, cut["first_cells"])

    def find(self, rows: np.ndarray, effort: float) -> np.ndarray:
        queries = self.exact.source.take(rows)
        exact = self.exact
        cell = self.layout.cells(self.number)[rows, 0] // self.merged_cells
        home = np.searchsorted(self.first_cells[1:], cell, side="right")
        search = CellSearch(queries, rows, exact.k, exact.candidates, effort)
        order = np.argsort(cell, kind="stable")
        # A word's own shard goes first: it holds most of the neighbours, which rule out most other cells.
        for first in (True, False):
            for shard in range(len(self.first_cells)):
                chosen = order[(home[order] == shard) == first]
                if len(chosen):
                    cells = Cells(*(self.files.array(f"shard-{shard:05}.{name}") for name in Cells._fields))
                    search.visit(cells, chosen, first=first)
        candidates = search.candidates()
        return best_by(exact.cosines(queries, candidates), candidates, exact.k)


def _group_by_cell(part: Part, exact: ExactSearch, layout: Layout, number: int, merged: int) -> dict[str, list[int]]:
    membership = Membership.of(np.arange(exact.candidates), layout.cells(number)[: exact.candidates] // merged)
    for name, array in membership._asdict().items():
        part.save(f"{part.name}.{name}", array)
    slots = blocks_of(slice(0, len(membership.rows)), max(1, CELL_SHARD_BYTES // exact.source.loaded.dim))
    firsts = np.unique(np.searchsorted(membership.starts, [span.start for span in slots], side="right") - 1)
    return {"ends": [*firsts.tolist(), len(membership.numbers)], "first_cells": membership.numbers[firsts].tolist()}


def _pack_cells(part: Part, span: slice, source: LaidOut) -> None:
    membership = Membership(*(part.work.files.array(f"shard-groups.{name}") for name in Membership._fields)).part(span)
    stored = source.parts.take(membership.rows)
    cells = pack_cells(membership, lambda members: to_float32(stored[members]), source.loaded.dim)
    for name, array in cells._asdict().items():
        part.save(f"{part.name}.{name}", array)


@dataclass(frozen=True)
class AnnoySearch:
    """Asks each shard's Annoy index, and keeps the best answers. Its effort is Annoy's `search_k`."""

    exact: ExactSearch
    files: Folder
    shards: dict[str, slice]

    @classmethod
    def built(cls, stage: Stage[Any], exact: ExactSearch, seed: int) -> "AnnoySearch":
        spans = blocks_of(slice(0, exact.candidates), max(1, 2 * SHARD_VALUES // exact.source.loaded.dim))
        shards = {f"annoy-{number:05}": span for number, span in enumerate(spans)}
        stage.map(_build_annoy, shards, exact.source, seed)
        return cls(exact, stage.files, shards)

    @property
    def efforts(self) -> tuple[float, float, float]:
        return _TREES * (self.exact.k + 1.0), 2.0, 4.0 * _TREES * self.exact.candidates

    def find(self, rows: np.ndarray, effort: float) -> np.ndarray:
        queries = self.exact.source.take(rows)
        k = self.exact.k
        found = np.zeros((len(rows), 2 * k + 1), np.int32)
        distances = np.full((len(rows), 2 * k + 1), np.inf)
        for name, span in self.shards.items():
            annoy = open_annoy(self.files.path(f"{name}.ann"), queries.shape[1])
            distances[:, k:] = np.inf
            for slot, query in enumerate(queries):
                items, lengths = annoy.get_nns_by_vector(query.tolist(), k + 1, int(effort), include_distances=True)
                answer = slice(k, k + len(items))
                found[slot, answer] = np.add(items, span.start)
                distances[slot, answer] = lengths
            annoy.unload()
            distances[found == rows[:, None]] = np.inf
            found[:, :k] = best_by(-distances, found, k)
            distances[:, :k] = best_by(-distances, distances, k)
        short = np.isinf(distances[:, k - 1])  # Annoy's answer may come short
        if short.any():
            found[short, :k] = self.exact.find(rows[short])
        return found[:, :k]


Search = ScanSearch | RefinedSearch | AnnoySearch


def _build_annoy(part: Part, span: slice, source: LaidOut, seed: int) -> None:
    with part.writing(f"{part.name}.ann") as path:
        build_annoy(to_float32(source.parts.read(span)), _TREES, seed, path).unload()
