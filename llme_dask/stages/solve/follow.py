"""Follow: linked words move, and every word takes on the moves of the linked words that rebuild it."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from llme_dask.config.settings import Settings
from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.engine.kinds import stage_kind
from llme_dask.kernels.cells import cell_count
from llme_dask.kernels.links import (
    LINKED_NEIGHBOURS,
    LINKS_AT_ONCE,
    NEIGHBOUR_RIDGE,
    Links,
    blended_moves,
    distinct,
    link_moves,
)
from llme_dask.kernels.memory_search import MemorySearch
from llme_dask.kernels.neighbour_ridge import interpolate
from llme_dask.kernels.rows import unit_rows
from llme_dask.partitions.union import Union
from llme_dask.partitions.vectors import Vectors
from llme_dask.stages.load.links import StoredLinks
from llme_dask.store import Folder, Part, RowParts

PART_VALUES = 1 << 22
# Only the commonest linked words carry moves to others, so that a task's memory does not grow with the links.
CARRIER_VALUES = 20_000_000


class Following(TypedDict):
    words: int  # that have links
    carriers: int


class _Search(TypedDict):
    k: int
    reach: float


def _cost(sizes: Sizes, dim: int) -> Cost:
    """The links are not counted in advance, so every word is taken to have some."""
    values = sizes.words * dim
    carried = min(values, CARRIER_VALUES)
    own = min(values, PART_VALUES)
    memory = 60 * MIB + max(12 * carried + 20 * own, 28 * own + 12 * LINKS_AT_ONCE * dim)
    return Cost(memory, task_count(values, PART_VALUES), 4.0 * values, 3e-7 * values)


@stage_kind("follow", version=1, cost=_cost, gives="vectors")
def follow_links(
    executor: StageExecutor, vectors: Vectors, union: Union, links: Sequence[StoredLinks], settings: Settings
) -> Vectors:
    """Move the union's rows. The result is in the union's order."""
    strength = settings.link_strength
    target = 1 if settings.search == "exact" else settings.recall
    seed = settings.seed
    keys = sorted(each.key for each in links)
    with executor.stage(vectors.key, keys, strength, target, seed, returns=Following) as stage:
        parts = RowParts(stage.files, union.count, max(1, PART_VALUES // vectors.dim))
        if not stage.done:
            moving = {f"step-{name}": span for name, span in parts.ranges.items()}
            linked = sum(each["words"] for each in stage.map(_store_moves, moving, vectors, links, detail="moves"))
            carriers = min(linked, max(LINKED_NEIGHBOURS + 1, CARRIER_VALUES // vectors.dim))
            search = stage.one(_store_carriers, list(moving), carriers, vectors, target, seed, name="step-carriers")
            stage.map(_follow, parts.ranges, vectors, search, strength)
            stage.discard("step-")
            stage.result = Following(words=linked, carriers=carriers)
    return Vectors(stage.key, parts, vectors.dim)


def _store_moves(part: Part, span: slice, vectors: Vectors, stored: Sequence[StoredLinks]) -> dict[str, int]:
    links = distinct(Links(*map(np.concatenate, zip(*(each.of(span) for each in stored), strict=True))))
    rows, places = np.unique(links.words, return_inverse=True)
    part.save(f"{part.name}.rows", rows)
    part.save(f"{part.name}.moves", link_moves(vectors.take(rows), links._replace(words=places), vectors.take))
    return {"words": len(rows)}


def _first_rows(files: Folder, names: Sequence[str], count: int) -> np.ndarray:
    """The first `count` rows of the named arrays, one after another."""
    blocks = []
    for name in names:
        if count:
            blocks.append(files.array(name)[:count])
            count -= len(blocks[-1])
    return np.concatenate(blocks)


def _store_carriers(
    part: Part, names: Sequence[str], count: int, vectors: Vectors, target: float, seed: int
) -> _Search:
    files = part.work.files
    rng = np.random.default_rng(seed)
    part.save(f"{part.name}.moves", _first_rows(files, [f"{name}.moves" for name in names], count))
    part.save(f"{part.name}.rows", rows := _first_rows(files, [f"{name}.rows" for name in names], count))
    part.save(f"{part.name}.vectors", carriers := vectors.take(rows))
    k = min(LINKED_NEIGHBOURS, count - 1)
    centres = carriers[rng.choice(count, cell_count(count), replace=False)]
    search = MemorySearch.tuned(
        carriers, centres, rng, k=k, recall=target, seed=seed, queries=np.arange(count), among_first=count
    )
    part.save(f"{part.name}.cells", search.cells_of_row)
    return {"k": k, "reach": search.reach}


def _follow(part: Part, span: slice, vectors: Vectors, search: _Search, strength: float) -> None:
    files = part.work.files
    rows = vectors.take(np.arange(span.start, span.stop))
    carrier_rows, carriers, moves = (files.array(f"step-carriers.{name}") for name in ("rows", "vectors", "moves"))
    own = np.full(len(rows), -1, np.int32)
    here = np.arange(*np.searchsorted(carrier_rows, [span.start, span.stop]))
    own[carrier_rows[here] - span.start] = here
    among_carriers = MemorySearch(carriers, files.array("step-carriers.cells"), search["reach"])
    nearest = among_carriers.find(rows, search["k"], own)
    moved = interpolate(rows, carriers, nearest, moves, NEIGHBOUR_RIDGE)
    linked = files.array(f"step-{part.name}.rows") - span.start
    moved[linked] = blended_moves(files.array(f"step-{part.name}.moves"), moved[linked])
    part.save(part.name, unit_rows(rows + strength * moved))
