"""Runs a stage's partitions on Dask, and keeps its record."""

import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from queue import Queue
from typing import Any, Generic, cast

from distributed import Future
from typing_extensions import TypeVar

from llme_dask.engine.progress import Progress
from llme_dask.engine.tasks import WORK_VERSION, JsonDict, packed
from llme_dask.engine.workers import Cluster
from llme_dask.store import Folder, Output, Work, key_of

_CHECKPOINT = "checkpoint.json"
StageResult = TypeVar("StageResult", bound=Mapping[str, Any], default=JsonDict)
TaskResult = TypeVar("TaskResult")


@dataclass
class StageExecutor:
    """What stages need of a run: somewhere to write, somewhere to compute, and someone to tell."""

    output: Output
    cluster: Cluster
    progress: Progress
    records: list[JsonDict] = field(default_factory=list)
    # How many tasks of a stage fit in memory at once, by the stage's name; no limit if it is not listed.
    at_once: dict[str, int] = field(default_factory=dict)
    _building: defaultdict[str, threading.Lock] = field(default_factory=lambda: defaultdict(threading.Lock))

    @contextmanager
    def stage(
        self, name: str, *depends_on: Any, source: str | None = None, returns: type[StageResult] | None = None
    ) -> Iterator["Stage[StageResult]"]:
        """Open the stage with this fingerprint. Unless `stage.done`, the body does its work and sets `stage.result`.

        `returns` is that result's type: a TypedDict of JSON values, which goes into the manifest.
        """
        work = self.output.work(name, key_of(WORK_VERSION, name, *depends_on))
        with self._building[work.key]:  # two sources may have the same content
            started, earlier = time.perf_counter(), work.receipt()
            stage: Stage[StageResult] = Stage(
                self, name, f"{name} {source}" if source else name, work, earlier is not None
            )
            if earlier:
                stage.result, stage.written, stage.costs = earlier["facts"], earlier["files"], earlier["costs"]
                stage.discarded = earlier.get("discarded", [])
            elif work.files.is_local:
                work.discard()
            yield stage
            if not earlier:
                disk = sum(file["bytes"] for file in stage.written.values())
                stage.costs |= {"seconds": time.perf_counter() - started, "disk_bytes": disk}
                outcome = {"facts": stage.result, "files": stage.written, "costs": stage.costs}
                work.finish(outcome | {"discarded": stage.discarded})
            stage.delete_discarded()
        record = {"stage": name, "source": source, "key": work.key, "reused": stage.done, **stage.costs, **stage.result}
        self.records.append(record)
        self.progress.finish(stage.title, record)


@dataclass
class Stage(Generic[StageResult]):
    executor: StageExecutor
    name: str
    title: str
    work: Work
    done: bool
    result: StageResult = field(default_factory=lambda: cast(StageResult, {}))
    written: dict[str, Any] = field(default_factory=dict)
    costs: JsonDict = field(
        default_factory=lambda: {"tasks": 0, "tasks_reused": 0, "task_seconds": 0.0, "peak_memory": 0}
    )
    discarded: list[str] = field(default_factory=list)

    @property
    def key(self) -> str:
        """What later stages depend on. It covers the files' content, as another CPU may rebuild them differently."""
        return key_of(self.work.key, self.written)

    @property
    def files(self) -> Folder:
        return self.work.files

    def one(
        self, function: Callable[..., TaskResult], *arguments: Any, name: str = "all", detail: str = ""
    ) -> TaskResult:
        """Run `function(part, *arguments)` as a single task."""
        return self.tasks({name: (function, *arguments)}, detail)[0]

    def map(
        self, function: Callable[..., TaskResult], parts: Mapping[str, Any], *shared: Any, detail: str = ""
    ) -> list[TaskResult]:
        """Run `function(part, value, *shared)` for each named part that is missing. Returns each one's result."""
        return self.tasks({name: (function, value, *shared) for name, value in parts.items()}, detail)

    def tasks(self, calls: Mapping[str, tuple[Any, ...]], detail: str = "") -> list[Any]:
        """Run named calls, each a function and its arguments."""
        cluster, progress = self.executor.cluster, self.executor.progress
        waiting, running, facts = iter(calls.items()), dict[Future, str](), dict[str, JsonDict]()
        finished: Queue[Future] = Queue()
        # Short stages go first: others wait for them, while long ones fill the idle threads.
        client, priority = cluster.client, -len(calls)
        self.delete_discarded()
        try:
            while len(facts) < len(calls):
                progress.update(self.title, len(facts), len(calls), detail)
                room = self.executor.at_once.get(self.name, len(calls)) - len(running)
                for name, (function, *arguments) in islice(waiting, room):
                    # The dashboard groups tasks by what comes before the first dash.
                    key = f"{function.__name__.strip('_')}-{uuid.uuid4().hex}"
                    with cluster.translating_errors():
                        future = client.submit(
                            *packed(function, self.work, name, arguments), key=key, priority=priority
                        )
                    running[future] = name
                    future.add_done_callback(finished.put)
                future = cluster.next_finished(finished)
                receipt = cluster.result(future, self.title)
                facts[running.pop(future)] = self._count(receipt)
                future.release()  # or Dask would compute it again if its worker left
        finally:
            if running and client.status == "running":
                with suppress(OSError):
                    client.cancel(list(running))
        return [facts[name] for name in calls]

    def _count(self, receipt: JsonDict) -> JsonDict:
        self.written |= receipt["files"]
        self.costs["tasks"] += 1
        self.costs["tasks_reused"] += receipt["reused"]
        self.costs["task_seconds"] += receipt["seconds"]
        self.costs["peak_memory"] = max(self.costs["peak_memory"], receipt["memory"])
        return receipt["facts"]

    def save_checkpoint(self, state: JsonDict, prefix: str) -> None:
        """Note that the stage can go on from `state` and the files that start with `prefix`."""
        files = {name: file for name, file in self.written.items() if name.startswith(prefix)}
        self.work.write_receipt(_CHECKPOINT, {"state": state, "files": files})

    def checkpoint(self) -> JsonDict | None:
        """The state that an interrupted run reached, if its files are sound."""
        if (receipt := self.work.receipt(_CHECKPOINT)) is None:
            if self.work.receipts.has(_CHECKPOINT):
                # The stage starts over, and must not meet later steps of the attempt before.
                self.work.discard([""], keep={*self.written, _CHECKPOINT})
                self.work.receipts.remove(_CHECKPOINT)
            return None
        self.written |= receipt["files"]
        return receipt["state"]

    def discard(self, prefix: str) -> None:
        """Drop files that were only a step on the way.

        They are deleted when the next tasks start or the stage is on record as done, so a kill here loses nothing.
        """
        self.discarded.append(prefix)
        self.written = {name: file for name, file in self.written.items() if not name.startswith(prefix)}

    def delete_discarded(self) -> None:
        if self.discarded:
            self.work.discard(self.discarded)
            self.discarded = []


def part_rows(count: int, values_per_row: int = 1) -> int:
    """Rows per partition: enough partitions to share out, none too large. It depends on the data alone."""
    return max(256, min(32768, -(-count // 8), (1 << 21) // values_per_row))
