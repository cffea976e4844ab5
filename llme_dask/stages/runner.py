"""Runs a stage's partitions on Dask, and keeps its record."""

import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from queue import Empty, Queue
from typing import Any

from distributed import Client, Future, KilledWorker

from llme_dask.cluster import connect
from llme_dask.errors import LlmeError
from llme_dask.progress import Progress
from llme_dask.settings import Resources
from llme_dask.stages.tasks import Facts, do_part
from llme_dask.store import Folder, Output, Work, key_of

# Raise this when any stage's files or results change, so that old work is not reused.
WORK_VERSION = 1
_CHECKPOINT = "checkpoint.json"
_WAIT_FOR_REMOTE_WORKERS_SECONDS = 120


class Cluster:
    """A Dask client that connects on first use, so a run with nothing to do starts no cluster."""

    def __init__(self, resources: Resources, progress: Progress, stack: ExitStack) -> None:
        self.resources, self._progress, self._stack = resources, progress, stack
        self._client: Client | None = None
        self._connecting = threading.Lock()
        self.stopping = threading.Event()

    @property
    def client(self) -> Client:
        with self._connecting:
            if self._client is None:
                self._client = self._stack.enter_context(connect(self.resources))
                self._progress.note(f"Dask dashboard: {self._client.dashboard_link}")
        return self._client

    @property
    def threads(self) -> int:
        return sum(self.client.nthreads().values())


@dataclass
class Runner:
    """What stages need of a run: somewhere to write, somewhere to compute, and someone to tell."""

    output: Output
    cluster: Cluster
    progress: Progress
    records: list[Facts] = field(default_factory=list)
    # How many tasks of a stage fit in memory at once, by the stage's name; no limit if it is not listed.
    at_once: dict[str, int] = field(default_factory=dict)
    _building: defaultdict[str, threading.Lock] = field(default_factory=lambda: defaultdict(threading.Lock))

    @contextmanager
    def stage(self, name: str, *depends_on: Any, source: str | None = None) -> Iterator["Stage"]:
        """Open the stage with this fingerprint. The body does its work unless `stage.done`."""
        work = self.output.work(name, key_of(WORK_VERSION, name, *depends_on))
        with self._building[work.key]:  # two sources may have the same content
            started, earlier = time.perf_counter(), work.receipt()
            stage = Stage(self, name, f"{name} {source}" if source else name, work, earlier is not None)
            if earlier:
                stage.facts, stage.written, stage.costs = earlier["facts"], earlier["files"], earlier["costs"]
            yield stage
            if not earlier:
                disk = sum(file["bytes"] for file in stage.written.values())
                stage.costs |= {"seconds": time.perf_counter() - started, "disk_bytes": disk}
                work.finish({"facts": stage.facts, "files": stage.written, "costs": stage.costs})
        record = {"stage": name, "source": source, "key": work.key, "reused": stage.done} | stage.costs | stage.facts
        self.records.append(record)
        self.progress.finish(stage.title, record)


@dataclass
class Stage:
    runner: Runner
    name: str
    title: str
    work: Work
    done: bool
    facts: Facts = field(default_factory=dict)
    written: dict[str, Any] = field(default_factory=dict)
    costs: Facts = field(default_factory=lambda: {"tasks": 0, "tasks_reused": 0, "task_seconds": 0.0, "peak_memory": 0})

    @property
    def key(self) -> str:
        return self.work.key

    @property
    def files(self) -> Folder:
        return self.work.files

    def one(self, function: Callable[..., Facts | None], *arguments: Any, name: str = "all", detail: str = "") -> Facts:
        """Run `function(part, *arguments)` as a single task."""
        return self.tasks({name: (function, *arguments)}, detail)[0]

    def map(
        self, function: Callable[..., Facts | None], parts: Mapping[str, Any], *shared: Any, detail: str = ""
    ) -> list[Facts]:
        """Run `function(part, value, *shared)` for each named part that is missing. Returns each one's facts."""
        return self.tasks({name: (function, value, *shared) for name, value in parts.items()}, detail)

    def tasks(self, calls: Mapping[str, tuple[Any, ...]], detail: str = "") -> list[Facts]:
        """Run named calls, each a function and its arguments."""
        cluster, progress = self.runner.cluster, self.runner.progress
        waiting, running, facts = iter(calls.items()), dict[Future, str](), dict[str, Facts]()
        finished: Queue[Future] = Queue()
        try:
            while len(facts) < len(calls):
                progress.update(self.title, len(facts), len(calls), detail)
                room = self.runner.at_once.get(self.name, len(calls)) - len(running)
                for name, (function, *arguments) in islice(waiting, room):
                    # The dashboard groups tasks by what comes before the first dash.
                    key = f"{function.__name__.strip('_')}-{uuid.uuid4().hex}"
                    future = cluster.client.submit(partial(do_part, function, self.work, name, arguments), key=key)
                    running[future] = name
                    future.add_done_callback(finished.put)
                future = _next_finished(cluster, finished)
                facts[running.pop(future)] = self._count(future)
        finally:
            if running and cluster.client.status == "running":
                cluster.client.cancel(list(running))
        return [facts[name] for name in calls]

    def _count(self, future: Future) -> Facts:
        try:
            receipt = future.result()
        except KilledWorker:
            raise LlmeError(f"workers keep dying in {self.title}; give them more memory or lower --memory") from None
        self.written |= receipt["files"]
        self.costs["tasks"] += 1
        self.costs["tasks_reused"] += receipt["reused"]
        self.costs["task_seconds"] += receipt["seconds"]
        self.costs["peak_memory"] = max(self.costs["peak_memory"], receipt["memory"])
        return receipt["facts"]

    def save_checkpoint(self, state: Facts, prefix: str) -> None:
        """Note that the stage can go on from `state` and the files that start with `prefix`."""
        files = {name: file for name, file in self.written.items() if name.startswith(prefix)}
        self.work.receipts.write_json(_CHECKPOINT, {"state": state, "files": files})

    def checkpoint(self) -> Facts | None:
        """The state that an interrupted run reached, if its files are sound."""
        if (receipt := self.work.receipt(_CHECKPOINT)) is None:
            return None
        self.written |= receipt["files"]
        return receipt["state"]

    def discard(self, prefix: str) -> None:
        """Delete files that were only a step on the way."""
        self.work.discard(name for name in self.files.sizes() if name.startswith(prefix))
        self.written = {name: file for name, file in self.written.items() if not name.startswith(prefix)}


def _next_finished(cluster: Cluster, finished: Queue[Future]) -> Future:
    """Wait for a task, for as long as there are workers to run it."""
    patience, idle = _WAIT_FOR_REMOTE_WORKERS_SECONDS if cluster.resources.scheduler else 0, 0
    while not cluster.stopping.is_set():
        try:
            return finished.get(timeout=1)
        except Empty:
            idle = 0 if cluster.threads else idle + 1
        if idle > patience:
            raise LlmeError("no Dask worker is left; one may have run out of memory. Run again to resume")
    raise LlmeError("the run was stopped")


def part_rows(count: int, values_per_row: int = 1) -> int:
    """Rows per partition: enough partitions to share out, none too large. It depends on the data alone."""
    return max(256, min(32768, -(-count // 8), (1 << 21) // values_per_row))
