"""Layout: which words are landmarks, which the eigensolver solves for, and which are placed afterwards."""

from collections.abc import Sequence

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import Cost, Sizes
from llme_dask.engine.executor import Stage, StageExecutor
from llme_dask.kernels.identity import drawn
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.landmarks import choose_landmarks, fewest_landmarks
from llme_dask.kernels.placement import choose_placed
from llme_dask.kernels.rows import blocks_of
from llme_dask.stages.index.cells import Index
from llme_dask.stages.index.layout import (
    Group,
    Grouping,
    Layout,
    LayoutResult,
    LayoutSizes,
    layout_cost,
    save_groups,
    store_layout,
)
from llme_dask.stages.load.union import Union
from llme_dask.store import Part

# The solver reads a sample of a source's placed words, which has at least this many and at least one in so many.
FEWEST_SAMPLED = 16384
_WIDEST_STRIDE = 8
_VERSION = 3


def _shared_cost(sizes: Sizes, sample_placed: bool) -> Cost:
    candidates = {}
    sampled = 0
    for name, count, only in zip(sizes.names, sizes.counts, sizes.only, strict=True):
        candidates[name] = count - only or count
        sampled += min(only, max(2 * FEWEST_SAMPLED, only // _WIDEST_STRIDE)) if sample_placed else only
    solved = sizes.words - sum(sizes.only) or sizes.words
    return layout_cost(sizes, LayoutSizes(candidates, solved, min(sizes.words, solved + sampled)))


@pipeline_stage("layout", version=_VERSION, cost=_shared_cost)
def lay_out_shared_words(
    executor: StageExecutor, union: Union, indexes: Sequence[Index], influence: Influence, *, sample_placed: bool
) -> Layout:
    """Make the words that several sources know the landmarks. A word of one source is placed by that source."""
    stride = _WIDEST_STRIDE if sample_placed else 1
    keys = [index.key for index in indexes]
    with executor.stage("shared", union.key, keys, repr(influence), stride, returns=LayoutResult) as stage:
        if not stage.done:
            grouping = stage.one(_group_shared_words, union, indexes, influence, stride, name="step-groups")
            stage.result = store_layout(stage, union, indexes, influence, grouping)
    return _layout(stage, union, indexes)


def _group_shared_words(
    part: Part, union: Union, indexes: Sequence[Index], influence: Influence, widest_stride: int
) -> Grouping:
    lookup = union.lookup()
    present = np.asfortranarray(lookup >= 0)  # sums over a few sources are far quicker by columns
    dims = [index.prepared.loaded.dim for index in indexes]
    sole = np.concatenate([influence.sole_source(present[block]) for block in blocks_of(slice(0, union.count), 32768)])
    base_source, placed_sources = choose_placed(present, sole, dims, influence.trust)
    groups = np.where(sole < 0, Group.LANDMARK, Group.SOLVED)
    represented = np.ones(union.count, np.float32)
    for number in placed_sources:
        words = np.flatnonzero(sole == number)
        ids = indexes[number].prepared.ids()[lookup[words, number]]
        is_sampled = drawn(ids, FEWEST_SAMPLED, widest_stride)
        groups[words] = np.where(is_sampled, Group.SAMPLED, Group.PLACED)
        represented[words] = len(words) / is_sampled.sum()
    save_groups(part, groups, sole, represented)
    return Grouping(placed_sources=placed_sources, base_source=base_source)


def _landmarks_cost(sizes: Sizes, landmarks: int | None) -> Cost:
    solved = sizes.words
    if landmarks:
        solved = min(solved, landmarks + fewest_landmarks(landmarks) * len(sizes.counts))
    candidates = {name: min(count, solved) for name, count in zip(sizes.names, sizes.counts, strict=True)}
    return layout_cost(sizes, LayoutSizes(candidates, solved, solved))


@pipeline_stage("layout", version=_VERSION, cost=_landmarks_cost)
def lay_out_landmarks(
    executor: StageExecutor, union: Union, indexes: Sequence[Index], *, landmarks: int | None
) -> Layout:
    """Make about so many of the commonest words the landmarks, or all words if `landmarks` is `None`."""
    keys = [index.key for index in indexes]
    with executor.stage("landmarks", union.key, keys, landmarks, returns=LayoutResult) as stage:
        if not stage.done:
            grouping = stage.one(_group_landmarks, union, indexes, landmarks or union.count, name="step-groups")
            stage.result = store_layout(stage, union, indexes, Influence.even(len(indexes)), grouping)
    return _layout(stage, union, indexes)


def _group_landmarks(part: Part, union: Union, indexes: Sequence[Index], landmarks: int) -> Grouping:
    # The low bits of an id follow from a row alone, so the same words are drawn when a source grows.
    draws = np.empty(union.count, np.uint32)
    for number, index in enumerate(indexes):
        draws[union.rows_of(number)] = index.prepared.ids().astype(np.uint32)
    ranked = np.array(union.overlap["frequency_order"])
    is_landmark = choose_landmarks(union.lookup() >= 0, ranked, draws, landmarks)
    groups = np.where(is_landmark, Group.LANDMARK, Group.PLACED)
    save_groups(part, groups, sole_source=np.full(union.count, -1), represented=np.ones(union.count, np.float32))
    return Grouping(placed_sources=list(range(len(indexes))), base_source=None)


def _layout(stage: Stage[LayoutResult], union: Union, indexes: Sequence[Index]) -> Layout:
    names = [index.prepared.loaded.name for index in indexes]
    return Layout(stage.key, stage.files, union.count, names, **stage.result)
