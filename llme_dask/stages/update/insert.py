"""Insert: each changed word gets its vector from the unchanged words around it, as the last version has them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, REFERENCE_RATE, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.links import OWN_SHARE, Links, distinct, link_moves
from llme_dask.kernels.rows import row_ranges, unit_rows
from llme_dask.kernels.sharpening import gains
from llme_dask.partitions.loaded import Loaded
from llme_dask.partitions.vectors import Vectors
from llme_dask.stages.load.links import StoredLinks
from llme_dask.stages.load.union import Union
from llme_dask.stages.publish.align import COMPARED_WORDS, compare_neighbours
from llme_dask.stages.update.answers import LANDMARK_VALUES, asked_words, read_answers, store_answers
from llme_dask.stages.update.changes import RowChanges
from llme_dask.store import Part, RowParts
from llme_dask.store.manifest import NeighbourChanges

_NEIGHBOUR_VALUES = 20_000_000  # of the neighbours of one task's words
# Of a full merge's sharpening. An answer has some of it already, since its landmarks were sharpened.
_SHARPENING = 0.5


class InsertResult(TypedDict):
    mean_cosine: float  # between a kept word's last vector and its new one
    neighbours: NeighbourChanges | None


@dataclass(frozen=True)
class Updated(Vectors):
    """Every word's vector after an update. `parts` holds those of the placed words, and the last version the others."""

    changes: RowChanges

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The vectors of these union rows."""
        placed_rows = self.changes.placed()
        is_placed = np.isin(rows, placed_rows)
        vectors = np.empty((len(rows), self.dim), np.float32)
        vectors[~is_placed] = self.changes.previous.take(self.changes.last_rows()[rows[~is_placed]])
        if is_placed.any():
            vectors[is_placed] = self.parts.take(np.searchsorted(placed_rows, rows[is_placed]))
        return vectors


@dataclass(frozen=True)
class Inserted:
    vectors: Updated
    facts: InsertResult


def _cost(sizes: Sizes, neighbours: int) -> Cost:
    """For the most words that an update may have to place."""
    widest = max(*sizes.dims, sizes.dim)
    landmarks = min(sizes.words * widest, LANDMARK_VALUES)
    placed = 0.05 * sizes.words * widest
    tasks = len(sizes.dims) * task_count(placed * neighbours, _NEIGHBOUR_VALUES)
    held = 2 * (landmarks + placed) + 12 * min(landmarks, _NEIGHBOUR_VALUES)
    memory = 80 * MIB + held + (30 + 5 * len(sizes.dims)) * sizes.words
    seconds = 1e-8 * sizes.values + 0.05 * sizes.rows * landmarks / REFERENCE_RATE
    return Cost(memory, tasks, 4 * placed, seconds)


@pipeline_stage("insert", version=3, cost=_cost)
def insert_words(
    executor: StageExecutor,
    changes: RowChanges,
    union: Union,
    sources: Sequence[Loaded],
    links: Sequence[StoredLinks],
    *,
    votes: Sequence[float],
    neighbours: int,
    centre: bool,
    link_strength: float,
) -> Inserted:
    """Place the changed words. `votes` are the sources' own in the last full merge."""
    settings = list(votes), neighbours, centre, link_strength
    with executor.stage(changes.key, sorted(each.key for each in links), *settings, returns=InsertResult) as stage:
        dim = changes.previous.dim
        widest = max(dim, *(source.dim for source in sources))
        size = max(1, _NEIGHBOUR_VALUES // (neighbours * widest))
        final = RowParts(stage.files, changes.facts["placed"], size)
        parts = replace(final, prefix="step-placed") if links else final
        if not stage.done:
            store_answers(stage, parts.ranges, changes, union, sources, neighbours, centre)
            stage.map(_add_answers, parts.ranges, changes, union, np.array(votes, np.float32))
            if links:
                stage.map(_follow_own_links, final.ranges, Updated("", parts, dim, changes), links, link_strength)
            stage.result = stage.one(_measure_moves, Updated("", final, dim, changes), union, name="moved")
            stage.discard("step-")
    return Inserted(Updated(stage.key, final, dim, changes), stage.result)


def _add_answers(part: Part, span: slice, changes: RowChanges, union: Union, votes: np.ndarray) -> None:
    """Add up each word's answers. A word that only gained sources has its last vector as the others' answer."""
    known = changes.known_sources()[span]
    has_known = known.any(axis=1)
    total = np.zeros((len(known), changes.previous.dim), np.float32)
    last_vectors = changes.previous.take(changes.last_rows()[changes.placed()[span][has_known]])
    total[has_known] = (known[has_known] @ votes)[:, None] * last_vectors
    # A full merge sharpens only the words that several sources have.
    present = union.lookup()[changes.placed()[span]] >= 0
    gain = np.where(present.sum(axis=1) > 1, _SHARPENING * gains(present @ votes / votes.sum()), 0)
    for number, vote in enumerate(votes):
        is_asked = asked_words(span, changes, union, number)
        if is_asked.any():
            answers, contrasts = read_answers(part, number)
            total[is_asked] += vote * (answers + gain[is_asked, None] * contrasts)
    part.save(part.name, unit_rows(total))


def _follow_own_links(part: Part, span: slice, placed: Updated, stored: Sequence[StoredLinks], strength: float) -> None:
    """Add the part of a word's move that comes from its own links. Its landmarks have brought the rest.

    A word that only gained sources has that part already, in its last vector.
    """
    words = placed.changes.placed()[span]
    rows = placed.take(words)
    wanted = words[~placed.changes.known_sources()[span].any(axis=1)]
    reach = slice(int(words[0]), int(words[-1]) + 1)
    links = Links(*map(np.concatenate, zip(*(each.of(reach) for each in stored), strict=True)))
    is_wanted = np.isin(links.words, wanted)
    if is_wanted.any():
        links = distinct(Links(*(column[is_wanted] for column in links)))
        moves = link_moves(rows, links._replace(words=np.searchsorted(words, links.words)), placed.take)
        rows = unit_rows(rows + strength * OWN_SHARE * moves)
    part.save(part.name, rows)


def _measure_moves(part: Part, updated: Updated, union: Union) -> InsertResult:
    changes = updated.changes
    kept = changes.files.array("kept")
    moved = changes.placed()[changes.last_rows()[changes.placed()] >= 0]
    lost_cosine = 0.0
    for block in row_ranges(len(moved), 8192):
        before = changes.previous.take(changes.last_rows()[moved[block]])
        lost_cosine += float((1 - np.vecdot(before, updated.take(moved[block]))).sum())
    neighbours = None
    if len(moved) and moved[0] <= np.sort(kept[1])[:COMPARED_WORDS][-1]:
        neighbours = compare_neighbours(kept, changes.previous, union, updated.take)
    return InsertResult(mean_cosine=min(1.0, 1 - lost_cosine / kept.shape[1]), neighbours=neighbours)
