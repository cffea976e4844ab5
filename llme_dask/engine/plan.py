"""The memory plan: what a job's stages will need, and how many of their tasks may therefore run at once."""

import inspect
from collections.abc import Mapping
from math import ceil
from typing import Any, NamedTuple

from dask.system import CPU_COUNT
from distributed import Client
from distributed.system import MEMORY_LIMIT
from pydantic import ByteSize

from llme_dask.config.resources import Resources
from llme_dask.engine.calls import Call, StageFunction, replacing_pending, stage_calls
from llme_dask.engine.costs import CLIENT_MEMORY, WORKER_MEMORY, Cost, Sizes
from llme_dask.engine.executor import planned_name
from llme_dask.engine.launching.classes import ClusterClass
from llme_dask.engine.workers import worker_memory
from llme_dask.errors import LlmeError

_DEFAULT_MEMORY_SHARE = 0.8
SizesByLanguage = Mapping[str | None, Sizes]  # the first language's are under `None`


class Capacity(NamedTuple):
    """What a cluster has."""

    memory: float  # per worker process
    threads: int  # per worker process
    processes: int = 1
    idle: float = WORKER_MEMORY + CLIENT_MEMORY  # in use before any task starts

    def fitting(self, cost: Cost) -> int:
        """How many of a stage's tasks fit in one worker's memory."""
        return max(0, int((self.memory - self.idle) // cost.task_memory))

    def at_once(self, cost: Cost) -> int:
        """How many of a stage's tasks one worker process runs together."""
        return max(1, min(self.fitting(cost), self.threads, cost.tasks))

    def peak_memory(self, cost: Cost) -> float:
        return self.idle + self.at_once(cost) * cost.task_memory

    def seconds(self, cost: Cost) -> float:
        threads = self.at_once(cost) * self.processes
        if cost.panel_width:  # every task takes the longest time, so a last, partly filled wave costs a whole one
            return cost.longest * ceil(cost.tasks / threads)
        return max(cost.seconds / threads, cost.longest)


class Plan(NamedTuple):
    capacity: Capacity
    costs: dict[str, Cost]  # by the stages' `planned_name`, in order

    def limits(self) -> dict[str, int]:
        """How many of each stage's tasks fit in one worker's memory. Stages that run side by side share it."""
        return {stage: max(1, self.capacity.fitting(cost)) for stage, cost in self.costs.items()}

    def require_fit(self) -> None:
        """Refuse the job if even one task of some stage needs more than the memory."""
        stage, cost = max(self.costs.items(), key=lambda item: item[1].task_memory)
        if not self.capacity.fitting(cost):
            needed = _size_text(self.capacity.peak_memory(cost))
            raise LlmeError(
                f"the {stage} stage needs {needed} of memory, and {_size_text(self.capacity.memory)} is allowed; "
                f"raise --memory, or make the job smaller with {cost.lowered_by}"
            )


def capacity_of(resources: Resources, client: Client | None = None) -> Capacity:
    """Of the smallest worker behind `client`, or else of the cluster that a run would start."""
    workers = client.scheduler_info(n_workers=-1)["workers"].values() if client else []
    if not workers and resources.cluster_class:
        known = ClusterClass(resources.cluster_class, resources.cluster_option).worker_size()
        limit, threads = known or (MEMORY_LIMIT, 1)
        memory = resources.memory or _DEFAULT_MEMORY_SHARE * limit
        return Capacity(memory, threads, resources.workers or 1, WORKER_MEMORY)
    if not client or not workers:
        return Capacity(resources.memory or _DEFAULT_MEMORY_SHARE * MEMORY_LIMIT, resources.workers or CPU_COUNT)
    memory = resources.memory or _DEFAULT_MEMORY_SHARE * min(worker_memory(client), default=MEMORY_LIMIT)
    return Capacity(memory, max(each["nthreads"] for each in workers), len(workers), WORKER_MEMORY)


def make_plan(results: Any, capacity: Capacity, sizes: SizesByLanguage) -> Plan:
    """Estimate every stage that the pending `results` need. A stage that runs for each source gets one entry."""
    costs: dict[str, Cost] = {}
    result_sizes: dict[Call, Any] = {}
    for stage, call in stage_calls(results):
        own = sizes[call.language]
        if call.source:
            own = own.of_source(call.source)
        cost = _quickest(_estimate(stage, call, own, result_sizes), capacity)
        result_sizes[call] = cost.result
        name = planned_name(stage.name, call.language)
        costs[name] = costs[name].plus(cost) if name in costs else cost
    return Plan(capacity, costs)


def _estimate(stage: StageFunction[Any, Any], call: Call, sizes: Sizes, result_sizes: dict[Call, Any]) -> list[Cost]:
    """Call a stage's cost function with those of the call's arguments that it names."""
    given = inspect.signature(stage.function).bind(None, *call.arguments, **call.keywords)
    _, *wanted = inspect.signature(stage.cost).parameters
    arguments = {name: given.arguments[name] for name in wanted}
    cost = stage.cost(sizes, **replacing_pending(arguments, result_sizes.get))
    return cost if isinstance(cost, list) else [cost]


def _quickest(choices: list[Cost], capacity: Capacity) -> Cost:
    """The quickest that fits in memory, or else the smallest."""
    if fitting := [cost for cost in choices if capacity.fitting(cost)]:
        return min(fitting, key=capacity.seconds)
    return min(choices, key=lambda cost: cost.task_memory)


def _size_text(size: float) -> str:
    return ByteSize(size).human_readable(separator=" ")
