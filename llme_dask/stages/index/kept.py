"""What a re-run keeps of an earlier run's neighbours. Rows are recognised by their ids."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from llme_dask.engine.executor import Earlier
from llme_dask.kernels.identity import places_in
from llme_dask.kernels.search import best_by, nearer_than
from llme_dask.stages.index.layout import Layout
from llme_dask.stages.index.searches import ExactSearch
from llme_dask.store import Folder, Part, RowParts

# Every kept row is compared with every new candidate. Past this, searching afresh is quicker.
_MOST_ADDED = 8192


class Match(TypedDict):
    worth_keeping: bool
    must_search: bool  # some rows are new, or may have lost a neighbour


def match_rows(part: Part, layout: Layout, number: int, queries: int, earlier: Earlier | None) -> Match:
    """Store a source's ids, and the maps between its rows now and in the `earlier` search."""
    ids = layout.ids(number)[:queries]
    candidates = layout.candidates[number]
    part.save("ids", ids)
    if earlier:
        old = earlier.files.array("ids")
        before = places_in(old, ids)
        after = places_in(ids[:candidates], old[: earlier.result["candidates"]])
        added = np.setdiff1d(np.arange(candidates, dtype=np.int32), after)
        if len(added) <= min(_MOST_ADDED, candidates // 2):
            for name, array in {"before": before, "after": after, "added": added}.items():
                part.save(f"shard-{name}", array)
            return {"worth_keeping": True, "must_search": bool((before < 0).any() or (after < 0).any())}
    return {"worth_keeping": False, "must_search": True}


@dataclass(frozen=True)
class KeptNeighbours:
    exact: ExactSearch
    earlier: RowParts
    files: Folder  # where `match_rows` wrote

    def fill(self, rows: np.ndarray, found: np.ndarray) -> np.ndarray:
        """Fill in `found` for the rows that still have all their earlier neighbours. Returns a mask of the others."""
        before, after, added = (self.files.array(f"shard-{name}") for name in ("before", "after", "added"))
        is_old = before[rows] >= 0
        found[is_old] = after[self.earlier.take(before[rows[is_old]])]
        stands = is_old & (found >= 0).all(axis=1)
        if len(added) and stands.any():
            found[stands] = self._with_added(rows[stands], found[stands], added)
        return ~stands

    def _with_added(self, rows: np.ndarray, found: np.ndarray, added: np.ndarray) -> np.ndarray:
        exact = self.exact
        queries = self.exact.source.take(rows)
        floors = exact.cosines(queries, found[:, -1:])[:, 0]
        nearer = nearer_than(floors, queries, rows, exact.source, added, exact.k)
        some = np.flatnonzero(nearer[:, 0] >= 0)
        if len(some):
            some = some[(exact.cosines(queries[some], nearer[some]) > floors[some, None]).any(axis=1)]
        if len(some):
            both = np.hstack([found[some], nearer[some]])
            found[some] = best_by(exact.cosines(queries[some], both), both, exact.k)
        return found
