"""Follow: linked words move, and every word takes on the moves of the linked words that rebuild it."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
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
from llme_dask.partitions.vectors import Vectors
from llme_dask.stages.load.links import StoredLinks
from llme_dask.stages.load.union import Union
from llme_dask.store import Folder, Part, RowParts

PART_VALUES = 1 << 22
# Only the commonest linked words pass their moves on to others, so that a task's memory does not grow with the links.
CANDIDATE_VALUES = 20_000_000


class Following(TypedDict):
    words: int  # that have links
    candidates: int  # those of them that pass their moves on


class _Search(TypedDict):
    k: int
    reach: float


def _cost(sizes: Sizes) -> Cost:
    """The links are not counted in advance, so every word is taken to have some."""
    dim = sizes.merged_dim
    values = sizes.words * dim
    of_candidates = min(values, CANDIDATE_VALUES)
    own = min(values, PART_VALUES)
    memory = 60 * MIB + max(12 * of_candidates + 20 * own, 28 * own + 12 * LINKS_AT_ONCE * dim)
    return Cost(memory, task_count(values, PART_VALUES), 4.0 * values, 3e-7 * values)


@pipeline_stage("follow", version=2, cost=_cost)
def follow_links(
    executor: StageExecutor,
    vectors: Vectors,
    union: Union,
    links: Sequence[StoredLinks],
    *,
    strength: float,
    recall: float,
    seed: int,
) -> Vectors:
    """Move the linked words, and the words around them."""
    keys = sorted(each.key for each in links)
    with executor.stage(vectors.key, keys, strength, recall, seed, returns=Following) as stage:
        parts = RowParts(stage.files, union.count, max(1, PART_VALUES // vectors.dim))
        if not stage.done:
            moving = {f"step-{name}": span for name, span in parts.ranges.items()}
            linked = sum(each["words"] for each in stage.map(_store_moves, moving, vectors, links))
            candidates = min(linked, max(LINKED_NEIGHBOURS + 1, CANDIDATE_VALUES // vectors.dim))
            search = stage.one(
                _store_candidates, list(moving), candidates, vectors, recall, seed, name="step-candidates"
            )
            stage.map(_follow, parts.ranges, vectors, search, strength)
            stage.discard("step-")
            stage.result = Following(words=linked, candidates=candidates)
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


def _store_candidates(
    part: Part, names: Sequence[str], count: int, vectors: Vectors, recall: float, seed: int
) -> _Search:
    files = part.work.files
    rng = np.random.default_rng(seed)
    part.save(f"{part.name}.moves", _first_rows(files, [f"{name}.moves" for name in names], count))
    rows = _first_rows(files, [f"{name}.rows" for name in names], count)
    candidates = vectors.take(rows)
    part.save(f"{part.name}.rows", rows)
    part.save(f"{part.name}.vectors", candidates)
    k = min(LINKED_NEIGHBOURS, count - 1)
    centres = candidates[rng.choice(count, cell_count(count), replace=False)]
    search = MemorySearch.tuned(
        candidates, centres, rng, k=k, recall=recall, seed=seed, queries=np.arange(count), among_first=count
    )
    part.save(f"{part.name}.cells", search.cells_of_row)
    return {"k": k, "reach": search.reach}


def _follow(part: Part, span: slice, vectors: Vectors, search: _Search, strength: float) -> None:
    files = part.work.files
    rows = vectors.take(np.arange(span.start, span.stop))
    candidate_rows, candidates, moves = (
        files.array(f"step-candidates.{name}") for name in ("rows", "vectors", "moves")
    )
    own = np.full(len(rows), -1, np.int32)
    here = np.arange(*np.searchsorted(candidate_rows, [span.start, span.stop]))
    own[candidate_rows[here] - span.start] = here
    among_candidates = MemorySearch(candidates, files.array("step-candidates.cells"), search["reach"])
    nearest = among_candidates.find(rows, search["k"], own)
    moved = interpolate(rows, candidates, nearest, moves, NEIGHBOUR_RIDGE)
    linked = files.array(f"step-{part.name}.rows") - span.start
    moved[linked] = blended_moves(files.array(f"step-{part.name}.moves"), moved[linked])
    part.save(part.name, unit_rows(rows + strength * moved))
