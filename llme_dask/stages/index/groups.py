"""Groups: which words are landmarks, which the eigensolver solves for, and which are placed afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypedDict

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.identity import drawn
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.landmarks import choose_landmarks, fewest_landmarks
from llme_dask.kernels.placement import choose_placed
from llme_dask.kernels.rows import blocks_of
from llme_dask.stages.load.prepare import Prepared
from llme_dask.stages.load.union import Union
from llme_dask.store import Folder, Part

# The solver reads a sample of a source's placed words, which has at least this many and at least one in so many.
FEWEST_SAMPLED = 16384
_WIDEST_STRIDE = 8
_VERSION = 1


class Group(IntEnum):
    """The layout holds these groups of words, in this order."""

    LANDMARK = 0  # the eigensolver finds its row, and other words are rebuilt from it
    SOLVED = 1  # the eigensolver finds its row, but only words of its own source are rebuilt from it
    SAMPLED = 2  # it is placed after the solve, and in the solver it represents the other placed words
    PLACED = 3  # it is placed after the solve


class GroupsResult(TypedDict):
    placed_sources: list[int]  # those that place words
    base_source: int | None  # it shares so few words that its own stay where the solver put them


@dataclass(frozen=True)
class Groups:
    """What a method chose for each word, in the union's order. `GroupsResult` explains the last fields."""

    key: str
    files: Folder
    influence: Influence
    placed_sources: list[int]
    base_source: int | None

    def of_words(self) -> np.ndarray:
        """Each word's `Group`."""
        return self.files.array("groups")

    def sole_source(self) -> np.ndarray:
        """The one source that a word is taken from, or -1 if all that have it count."""
        return self.files.array("sole")

    def represented(self) -> np.ndarray:
        """How many words each one counts for in the solver."""
        return self.files.array("represented")


class LayoutSizes(NamedTuple):
    """What a layout is expected to be like, for the costs of later stages."""

    candidates: dict[str, int]  # by source
    solved: int  # words
    solver_words: int  # the solved and the sampled ones


def _cost(sizes: Sizes, expected: LayoutSizes) -> Cost:
    memory = 30 * MIB + (60 + 10 * len(sizes.counts)) * sizes.words
    seconds = 2e-7 * sizes.words
    return Cost(memory, 1, 6 * sizes.words, seconds, seconds, result=expected)


def _shared_cost(sizes: Sizes, sample_placed: bool) -> Cost:
    candidates = {}
    sampled = 0
    for name, count, only in zip(sizes.names, sizes.counts, sizes.only, strict=True):
        candidates[name] = count - only or count
        sampled += min(only, max(2 * FEWEST_SAMPLED, only // _WIDEST_STRIDE)) if sample_placed else only
    solved = sizes.words - sum(sizes.only) or sizes.words
    return _cost(sizes, LayoutSizes(candidates, solved, min(sizes.words, solved + sampled)))


@pipeline_stage("groups", version=_VERSION, cost=_shared_cost)
def group_shared_words(
    executor: StageExecutor, union: Union, sources: Sequence[Prepared], influence: Influence, *, sample_placed: bool
) -> Groups:
    """Make the words that several sources know the landmarks. A word of one source is placed by that source."""
    stride = _WIDEST_STRIDE if sample_placed else 1
    keys = [source.key for source in sources]
    with executor.stage("shared", union.key, keys, repr(influence), stride, returns=GroupsResult) as stage:
        if not stage.done:
            stage.result = stage.one(_group_shared_words, union, sources, influence, stride)
    return Groups(stage.key, stage.files, influence, **stage.result)


def _group_shared_words(
    part: Part, union: Union, sources: Sequence[Prepared], influence: Influence, widest_stride: int
) -> GroupsResult:
    lookup = union.lookup()
    present = np.asfortranarray(lookup >= 0)  # sums over a few sources are far quicker by columns
    dims = [source.loaded.dim for source in sources]
    sole = np.concatenate([influence.sole_source(present[block]) for block in blocks_of(slice(0, union.count), 32768)])
    base_source, placed_sources = choose_placed(present, sole, dims, influence.trust)
    groups = np.where(sole < 0, Group.LANDMARK, Group.SOLVED)
    represented = np.ones(union.count, np.float32)
    for number in placed_sources:
        words = np.flatnonzero(sole == number)
        ids = sources[number].ids()[lookup[words, number]]
        is_sampled = drawn(ids, FEWEST_SAMPLED, widest_stride)
        groups[words] = np.where(is_sampled, Group.SAMPLED, Group.PLACED)
        represented[words] = len(words) / is_sampled.sum()
    _save_groups(part, groups, sole, represented)
    return GroupsResult(placed_sources=placed_sources, base_source=base_source)


def _landmarks_cost(sizes: Sizes, landmarks: int | None) -> Cost:
    solved = sizes.words
    if landmarks:
        solved = min(solved, landmarks + fewest_landmarks(landmarks) * len(sizes.counts))
    candidates = {name: min(count, solved) for name, count in zip(sizes.names, sizes.counts, strict=True)}
    return _cost(sizes, LayoutSizes(candidates, solved, solved))


@pipeline_stage("groups", version=_VERSION, cost=_landmarks_cost)
def group_landmarks(
    executor: StageExecutor, union: Union, sources: Sequence[Prepared], *, landmarks: int | None
) -> Groups:
    """Make about so many of the commonest words the landmarks, or all words if `landmarks` is `None`."""
    keys = [source.key for source in sources]
    with executor.stage("landmarks", union.key, keys, landmarks, returns=GroupsResult) as stage:
        if not stage.done:
            stage.result = stage.one(_group_landmarks, union, sources, landmarks or union.count)
    return Groups(stage.key, stage.files, Influence.even(len(sources)), **stage.result)


def _group_landmarks(part: Part, union: Union, sources: Sequence[Prepared], landmarks: int) -> GroupsResult:
    # The low bits of an id follow from a row alone, so the same words are drawn when a source grows.
    draws = np.empty(union.count, np.uint32)
    for number, source in enumerate(sources):
        draws[union.rows_of(number)] = source.ids().astype(np.uint32)
    ranked = np.array(union.overlap["frequency_order"])
    is_landmark = choose_landmarks(union.lookup() >= 0, ranked, draws, landmarks)
    groups = np.where(is_landmark, Group.LANDMARK, Group.PLACED)
    _save_groups(part, groups, sole_source=np.full(union.count, -1), represented=np.ones(union.count, np.float32))
    return GroupsResult(placed_sources=list(range(len(sources))), base_source=None)


def _save_groups(part: Part, groups: np.ndarray, sole_source: np.ndarray, represented: np.ndarray) -> None:
    part.save("groups", groups.astype(np.int8))
    part.save("sole", sole_source.astype(np.int8))
    part.save("represented", represented)
