"""Fits a job to its data and its memory before any heavy work, or refuses it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash
from dask.system import CPU_COUNT
from distributed import Client
from distributed.system import MEMORY_LIMIT
from pydantic import ByteSize

from llme_dask import formats
from llme_dask.config.resources import Resources
from llme_dask.config.source import Source
from llme_dask.encoders.model import Model
from llme_dask.engine.context import JobContext
from llme_dask.engine.costs import CLIENT_MEMORY, WORKER_MEMORY, Cost, Sizes
from llme_dask.engine.kinds import StageKind, needs_of
from llme_dask.engine.workers import worker_memory
from llme_dask.errors import LlmeError
from llme_dask.kernels.variant import STRIP
from llme_dask.partitions.loaded import Loaded
from llme_dask.stages.load.encode import encode_words
from llme_dask.stages.load.source import load_source

_DEFAULT_MEMORY_SHARE = 0.8


class Capacity(NamedTuple):
    memory: float  # per worker process
    threads: int  # per worker process
    processes: int = 1
    idle: float = WORKER_MEMORY + CLIENT_MEMORY  # in use before any task starts


class Plan(NamedTuple):
    capacity: Capacity
    costs: dict[str, Cost]  # by stage, in order
    panel_width: int = 0

    def at_once(self, cost: Cost) -> int:
        """How many of a stage's tasks one worker process runs together; 0 if not even one fits."""
        return min(self._fitting(cost), self.capacity.threads, cost.tasks)

    def memory(self, cost: Cost) -> float:
        return self.capacity.idle + max(1, self.at_once(cost)) * cost.task_memory

    def seconds(self, cost: Cost) -> float:
        threads = self.at_once(cost) * self.capacity.processes
        if cost.in_waves:
            return cost.longest * -(-cost.tasks // threads)
        return max(cost.seconds / threads, cost.longest)

    def limits(self) -> dict[str, int]:
        """How many of each stage's tasks fit in one worker's memory. Stages that run side by side share it."""
        return {stage: max(1, self._fitting(cost)) for stage, cost in self.costs.items()}

    def _fitting(self, cost: Cost) -> int:
        return max(0, int((self.capacity.memory - self.capacity.idle) // cost.task_memory))


def capacity_of(resources: Resources, client: Client | None = None) -> Capacity:
    """Of the local cluster, or of the smallest worker behind `client`."""
    workers = client.scheduler_info(n_workers=-1)["workers"].values() if client else []
    if not client or not workers:
        return Capacity(resources.memory or _DEFAULT_MEMORY_SHARE * MEMORY_LIMIT, resources.workers or CPU_COUNT)
    memory = resources.memory or _DEFAULT_MEMORY_SHARE * min(worker_memory(client), default=MEMORY_LIMIT)
    return Capacity(memory, max(each["nthreads"] for each in workers), len(workers), WORKER_MEMORY)


def make_plan(kinds: Sequence[StageKind[Any]], capacity: Capacity, sizes: Sizes, **values: Any) -> Plan:
    """The quickest plan that fits in memory. `values` are what the stages' costs ask for."""
    block = values["variant"].block_width(values["dim"], sizes.words) if "variant" in values else 0
    plans = []
    for width in range(STRIP, max(block, 1) + STRIP, STRIP):
        known = values | {"sizes": sizes, "panel_width": width}
        plans.append(Plan(capacity, {kind.name: kind.cost(**needs_of(kind.cost, known)) for kind in kinds}, width))
    if fitting := [plan for plan in plans if all(map(plan.at_once, plan.costs.values()))]:
        return min(fitting, key=lambda plan: sum(map(plan.seconds, plan.costs.values())))
    stage, cost = max(plans[0].costs.items(), key=lambda item: item[1].task_memory)
    needed, allowed = (
        ByteSize(size).human_readable(separator=" ") for size in (plans[0].memory(cost), capacity.memory)
    )
    raise LlmeError(
        f"the {stage} stage needs {needed} of memory, and {allowed} is allowed; "
        f"raise --memory, or make the job smaller with {cost.lowered_by}"
    )


def hold_to_memory(context: JobContext, kinds: Sequence[StageKind[Any]], sizes: Sizes, **values: Any) -> Plan:
    """Plan these stages for the job's cluster and hold them to that plan, or refuse them."""
    plan = make_plan(kinds, _capacity(context), sizes, **values)
    context.executor.at_once.update(plan.limits())
    return plan


def hold_encoders(context: JobContext, models: Sequence[Model], words: int) -> None:
    """Plan the encoding of so many words, before the sources' sizes are known."""
    hold_to_memory(context, [encode_words], Sizes((), (), words, ()), models=models, encoder_words=words)


def limit_loading(context: JobContext) -> None:
    """Hold loading to the memory. Nothing is refused yet, since the plan can then name the greatest need."""
    costs = {load_source.name: load_source.cost(Sizes((), (), 0, ()))}
    context.executor.at_once.update(Plan(_capacity(context), costs).limits())


def sizes_apart(sources: Sequence[Loaded]) -> Sizes:
    """The sizes if the sources shared no word, which bounds the union before it is known."""
    counts, dims = zip(*((source.count, source.dim) for source in sources), strict=True)
    return Sizes(counts, dims, sum(counts), counts)


def _capacity(context: JobContext) -> Capacity:
    resources = context.job.resources
    return capacity_of(resources, context.executor.cluster.client if resources.scheduler else None)


def measure_sizes(sources: Sequence[Source], models: Sequence[Model], encoder_words: int) -> Sizes:
    """Read the sources through once, keeping only their words' hashes. `only` leaves the encoders out of account."""
    vocabularies = []
    dims = []
    for source in sources:
        words = []
        for batch in formats.read_batches(source):
            words.append(np.array([xxhash.xxh3_64_intdigest(word.encode()) for word in batch.words], np.uint64))
        vocabularies.append(np.concatenate(words))
        dims.append(batch.vectors.shape[1])
    rows = np.unique(np.concatenate(vocabularies), return_inverse=True)[1]
    counts = [len(words) for words in vocabularies]
    is_alone = np.bincount(rows) == 1
    only = [int(is_alone[own].sum()) for own in np.split(rows, np.cumsum(counts)[:-1])]
    counts += [min(len(is_alone), encoder_words)] * len(models)
    return Sizes(tuple(counts), (*dims, *(model.dim for model in models)), len(is_alone), (*only, *[0] * len(models)))
