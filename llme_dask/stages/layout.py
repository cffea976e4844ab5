"""Layout: the order in which the union is computed, and which words are solved for and which are placed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from llme_dask.engine.executor import StageExecutor, part_rows
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.placement import choose_placed
from llme_dask.kernels.rows import blocks_of
from llme_dask.stages.index import Index
from llme_dask.stages.union import RowMaps, Union, save_maps
from llme_dask.store import Part

_SHARED_PART_ROWS, _SOLE_PART_ROWS = 8192, 16384


class LayoutResult(TypedDict):
    shared: int
    solved: int
    host: int | None
    placed_sources: list[int]
    candidates: list[int]


@dataclass(frozen=True)
class Layout(RowMaps):
    """The union in three runs, each with similar words adjacent, which keeps sparse reads close.

    First come the words that several sources know, then those of one source that keep the eigensolver's rows, then
    those that are placed. Each source's rows are renumbered in this order too.
    """

    shared: int  # where the first run ends
    solved: int  # where the second ends
    host: int | None  # the source that stays put
    placed_sources: list[int]
    candidates: list[int]  # how many of each source's first rows may be neighbours

    def position(self) -> np.ndarray:
        """The row here of each published row."""
        return self.files.array("position")

    def origin(self, source: int) -> np.ndarray:
        """The row in the loaded source of each of its rows here."""
        return self.files.array(f"origin-{source}")

    def cells(self, source: int) -> np.ndarray:
        """The two cells of each of a source's rows."""
        return self.files.array(f"cells-{source}")

    def pull(self, source: int) -> np.ndarray:
        """The diagonal of the source's D, by its rows."""
        return self.files.array(f"pull-{source}")

    def attestation(self) -> np.ndarray:
        return self.files.array("attestation")

    def importance(self) -> np.ndarray:
        return self.files.array("importance")

    def sole_source(self) -> np.ndarray:
        return self.files.array("sole")

    def partitions(self, values_per_row: int) -> list[slice]:
        """Row ranges that each lie within one run."""
        size = part_rows(self.count, values_per_row)
        runs = [(0, self.shared, _SHARED_PART_ROWS), (self.shared, self.solved, _SOLE_PART_ROWS)]
        runs.append((self.solved, self.count, _SOLE_PART_ROWS))
        return [span for start, stop, most in runs for span in blocks_of(slice(start, stop), min(size, most))]


def lay_out(executor: StageExecutor, union: Union, indexes: Sequence[Index], influence: Influence | None) -> Layout:
    """Order the union. Without `influence`, as in the paper, all words count the same and all are solved for."""
    keys = [index.key for index in indexes]
    with executor.stage("layout", union.key, keys, repr(influence), returns=LayoutResult) as stage:
        if not stage.done:
            stage.result = stage.one(_lay_out, union, indexes, influence)
    return Layout(stage.key, stage.files, union.count, **stage.result)


def _lay_out(part: Part, union: Union, indexes: Sequence[Index], influence: Influence | None) -> LayoutResult:
    loaded, lookup = [index.prepared.loaded for index in indexes], union.lookup()
    counts, cells = [source.count for source in loaded], [index.cells_of_row.read() for index in indexes]
    sole = influence.sole_source(lookup >= 0) if influence else np.full(union.count, -1)
    trust = influence.trust if influence else [1.0] * len(loaded)
    host, placed = choose_placed(lookup >= 0, sole, [source.dim for source in loaded], trust)
    run = np.where(sole < 0, 0, np.where(np.isin(sole, placed), 2, 1))
    # A word sits by its cell in its sole source, or else in the largest source that has it.
    place = np.empty(union.count, np.int64)
    for rank, number in enumerate(sorted(range(len(loaded)), key=lambda n: (counts[n], loaded[n].key))):
        rows = union.rows_of(number)
        own = np.isin(sole[rows], (-1, number))
        place[rows[own]] = (len(loaded) - rank << 32) + cells[number][own, 0].astype(np.int64)
    order = np.argsort(place + (run << 40), kind="stable")
    position = np.empty(union.count, np.int32)
    position[order] = np.arange(union.count)
    part.save("position", position)
    part.save("sole", sole[order].astype(np.int8))
    lookup = lookup[order]
    present, voting = lookup >= 0, influence or Influence.even(len(loaded))
    importance, shares = voting.importance(present).astype(np.float32), voting.shares(present)
    part.save("attestation", voting.attestation(present).astype(np.float32))
    part.save("importance", importance)
    for number, has in enumerate(present.T):
        part.save(f"origin-{number}", origin := lookup[has, number])
        part.save(f"cells-{number}", cells[number][origin])
        part.save(f"pull-{number}", (importance[has] * shares[has, number]).astype(np.float32))
        lookup[has, number] = np.arange(counts[number])
    save_maps(part, lookup, counts)
    shared, solved = int((run == 0).sum()), int((run < 2).sum())
    candidates = [int(has[: shared if n in placed else solved].sum()) for n, has in enumerate(present.T)]
    return {"shared": shared, "solved": solved, "host": host, "placed_sources": placed, "candidates": candidates}
