"""Agreement: how alike each two sources are, which tells noise and copies from real evidence."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, REFERENCE_RATE, Cost, Sizes
from llme_dask.engine.executor import Stage, StageExecutor
from llme_dask.engine.tasks import JsonDict
from llme_dask.errors import log
from llme_dask.kernels.influence import Influence, agreement
from llme_dask.stages.load.encode import Encoded
from llme_dask.stages.load.prepare import Prepared
from llme_dask.stages.load.union import Union
from llme_dask.store import Part

_FEWEST_WORDS = 100
_SAMPLE = 3000


def _cost(sizes: Sizes) -> Cost:
    memory = 60 * MIB + 150_000 * max(sizes.dims) + 16 * max(sizes.dims) ** 2 + 12 * sizes.words
    return Cost(memory, 1, 0, 2e4 * sum(sizes.dims) ** 2 / REFERENCE_RATE)


@pipeline_stage("agreement", version=1, cost=_cost)
def learn_influence(
    executor: StageExecutor, union: Union, prepared: Sequence[Prepared], *, source_weights: tuple[float, ...]
) -> Influence:
    """Compare each two sources on the words that they share, and give each its vote."""
    stage = _measure_agreement(executor, union, prepared)
    agreements = np.array(stage.result["agreement"], float)
    shared = np.array(union.overlap["shared"])
    encoders = sum(isinstance(source.loaded, Encoded) for source in prepared)
    influence = Influence.learnt(source_weights, agreements, shared, encoders)
    stage.record["source_weights"] = [round(weight, 4) for weight in influence.votes.tolist()]
    for source, trust, copies in zip(prepared, influence.trust, influence.copies, strict=True):
        if trust < 0.9:
            log.warning(
                f"{source.loaded.name} hardly agrees with any other source on which words are similar, "
                f"so it gets only {trust:.0%} of its weight"
            )
        if copies > 0.5:
            executor.progress.note(f"{source.loaded.name} is nearly a copy of another source, so the two count as one.")
    return influence


@pipeline_stage("agreement", version=1, cost=_cost)
def equal_influence(executor: StageExecutor, union: Union, prepared: Sequence[Prepared]) -> Influence:
    """Give every source the same vote. They are still compared, since sources that agree on nothing are held back."""
    _measure_agreement(executor, union, prepared)
    return Influence.even(len(prepared))


def _measure_agreement(executor: StageExecutor, union: Union, prepared: Sequence[Prepared]) -> Stage:
    with executor.stage(union.key, [source.key for source in prepared]) as stage:
        if not stage.done:
            stage.result = stage.one(_compare_sources, union, prepared)
    return stage


def _compare_sources(part: Part, union: Union, sources: Sequence[Prepared]) -> JsonDict:
    lookup = union.lookup()
    table: list[list[float | None]] = [[None] * len(sources) for _ in sources]
    for left, right in combinations(range(len(sources)), 2):
        shared = np.flatnonzero((lookup[:, left] >= 0) & (lookup[:, right] >= 0))
        if len(shared) >= _FEWEST_WORDS:
            step = math.ceil(len(shared) / _SAMPLE)
            rows = lookup[shared[::step]]
            left_vectors = sources[left].take(rows[:, left])
            right_vectors = sources[right].take(rows[:, right])
            table[left][right] = round(agreement(left_vectors, right_vectors), 4)
            table[right][left] = table[left][right]
    return {"agreement": table}
