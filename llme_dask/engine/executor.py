"""Runs a stage's partitions on Dask, and keeps its record."""

import copy
import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, cast

from typing_extensions import TypeVar

from llme_dask.engine.progress import Progress
from llme_dask.engine.tasks import WORK_FORMAT, JsonDict, PartTask
from llme_dask.engine.workers import Cluster
from llme_dask.store import Folder, Output, Work, key_of
from llme_dask.store.work import content_of

_CHECKPOINT = "checkpoint.json"
_LINEAGE = "lineage.json"
StageResult = TypeVar("StageResult", bound=Mapping[str, Any], default=JsonDict)
TaskResult = TypeVar("TaskResult")


class Earlier(NamedTuple):
    """What a stage wrote in an earlier run, for other inputs."""

    files: Folder
    result: JsonDict


@dataclass
class StageExecutor:
    """What stages need of a run: somewhere to write, somewhere to compute, and someone to tell."""

    output: Output
    cluster: Cluster
    progress: Progress
    # Which stage this is. `JobContext` hands each stage a copy with these set.
    name: str = ""
    version: int = 0
    source: str | None = None
    language: str | None = None  # unless it is the job's first
    records: list[JsonDict] = field(default_factory=list)
    # What the plan chose, by `planned_name`: how many of a stage's tasks fit in one worker's memory, with no limit if
    # the stage is not listed, and how many columns one of its tasks takes.
    at_once: dict[str, int] = field(default_factory=dict)
    panel_widths: dict[str, int] = field(default_factory=dict)
    _temporary: list[Work] = field(default_factory=list)
    _deleter: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "llme-delete"))
    _deletions: list[Future[None]] = field(default_factory=list)
    _building: defaultdict[str, threading.Lock] = field(default_factory=lambda: defaultdict(threading.Lock))
    # The receipts of the stages that this run has written or checked. It holds the lock, so once is enough.
    _finished: dict[str, JsonDict] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.name} {self.source}" if self.source else self.name

    @property
    def panel_width(self) -> int:
        return self.panel_widths[planned_name(self.name, self.language)]

    @contextmanager
    def stage(
        self,
        *depends_on: Any,
        returns: type[StageResult] | None = None,
        temporary: bool = False,
        into: Callable[[str], Folder] | None = None,
    ) -> Iterator["Stage[StageResult]"]:
        """Open the stage with this fingerprint. Unless `stage.done`, the body does its work and sets `stage.result`.

        `returns` is that result's type: a TypedDict of JSON values, which goes into the manifest. A `temporary`
        stage's files are large but quick to make again, so they are kept only until `delete_temporary`.
        `into` gives the files another folder than the receipts', by the fingerprint.
        """
        work = self.output.work(self.name, key_of(WORK_FORMAT, self.name, self.version, *depends_on))
        if into:
            work = replace(work, files=into(work.key))
        if temporary:
            self._temporary.append(work)
        with self._building[work.key]:  # two sources may have the same content
            started = time.perf_counter()
            stored = copy.deepcopy(self._finished.get(work.key)) or work.receipt()
            stage: Stage[StageResult] = Stage(self, work, stored is not None)
            if stored:
                stage.result = stored["facts"]
                stage.written = stored["files"]
                stage.costs = stored["costs"]
                stage.discarded = stored.get("discarded", [])
            elif work.files.is_local:
                work.discard()
            yield stage
            if not stored:
                disk = sum(file["bytes"] for file in stage.written.values())
                stage.costs |= {"seconds": time.perf_counter() - started, "disk_bytes": disk}
            receipt = {"facts": stage.result, "files": stage.written, "costs": stage.costs}
            if stage.lineage:
                work.write_receipt(_LINEAGE, {"lineage": stage.lineage, "finished": time.time()})
            if not stored:
                work.finish(receipt | {"discarded": stage.discarded})
            if stage.discarded:  # in the background, or every worker would wait for it
                self._deletions.append(self._deleter.submit(stage.delete_discarded))
            self._finished[work.key] = json.loads(json.dumps(receipt))
        stage.record = {"stage": self.name, "source": self.source, "key": work.key, "reused": stage.done}
        stage.record |= {**stage.costs, **stage.result}
        if self.language:
            stage.record["language"] = self.language
        self.records.append(stage.record)
        self.progress.finish(self.title, stage.record)

    def finish_deleting(self) -> None:
        """Wait until the files that finished stages discarded are gone."""
        while self._deletions:
            self._deletions.pop().result()

    def delete_temporary(self) -> None:
        self.finish_deleting()
        while self._temporary:
            work = self._temporary.pop()
            self._finished.pop(work.key, None)
            work.discard([""])


@dataclass
class Stage(Generic[StageResult]):
    executor: StageExecutor
    work: Work
    done: bool
    result: StageResult = field(default_factory=lambda: cast(StageResult, {}))
    written: dict[str, Any] = field(default_factory=dict)
    costs: JsonDict = field(
        default_factory=lambda: dict.fromkeys(
            ("tasks", "tasks_reused", "task_seconds", "peak_memory", "fetched_bytes"), 0
        )
    )
    discarded: list[str] = field(default_factory=list)
    lineage: str | None = None
    record: JsonDict = field(default_factory=dict)  # its entry in the manifest, once the stage has ended

    @property
    def key(self) -> str:
        """What later stages depend on. It covers the files' content, as another CPU may rebuild them differently."""
        return key_of(self.work.key, content_of(self.written))

    @property
    def files(self) -> Folder:
        return self.work.files

    def earlier(self, *lineage: Any) -> Earlier | None:
        """The newest finished, sound stage of this kind and source that named the same `lineage`, to start from."""
        executor = self.executor
        found = []
        self.lineage = key_of(WORK_FORMAT, executor.version, executor.source, *lineage)
        for key in (executor.output.root / "work" / executor.name).sizes():
            work = executor.output.work(executor.name, key)
            if (mark := work.receipts.read_json(_LINEAGE)) and mark["lineage"] == self.lineage:
                found.append((mark["finished"], work))
        for _, work in sorted(found, key=lambda pair: -pair[0]):
            if receipt := work.receipt():
                self.costs["started_from"] = work.key
                return Earlier(work.files, receipt["facts"])
        return None

    def one(
        self, function: Callable[..., TaskResult], *arguments: Any, name: str = "all", detail: str = ""
    ) -> TaskResult:
        """Run `function(part, *arguments)` as a single task."""
        return self.tasks({name: (function, *arguments)}, detail)[0]

    def map(
        self,
        function: Callable[..., TaskResult],
        parts: Mapping[str, Any],
        *shared: Any,
        detail: str = "",
        can_wait: bool = False,
    ) -> list[TaskResult]:
        """Run `function(part, value, *shared)` for each named part that is missing. Returns each one's result."""
        return self.tasks({name: (function, value, *shared) for name, value in parts.items()}, detail, can_wait)

    def tasks(self, calls: Mapping[str, tuple[Any, ...]], detail: str = "", can_wait: bool = False) -> list[Any]:
        """Run named calls, each a function and its arguments. Returns their results in the same order.

        They start in that order, so list the longest first. Calls that `can_wait` give way to those of other stages.
        """
        executor = self.executor
        progress = executor.progress
        at_once = executor.at_once.get(planned_name(executor.name, executor.language))
        kind = (executor.name, executor.version)
        tasks = [PartTask(call[0], self.work, name, call[1:], at_once, kind, can_wait) for name, call in calls.items()]
        results: JsonDict = {}
        self.delete_discarded()
        progress.update(executor.title, 0, len(tasks), detail)
        with closing(executor.cluster.run(tasks, executor.title, executor.source)) as receipts:
            for name, receipt in receipts:
                results[name] = self._count(receipt)
                progress.update(executor.title, len(results), len(tasks), detail)
        return [results[name] for name in calls]

    def _count(self, receipt: JsonDict) -> JsonDict:
        self.written |= receipt["files"]
        self.costs["tasks"] += 1
        if receipt["reused"]:
            self.costs["tasks_reused"] += 1
        self.costs["task_seconds"] += receipt["seconds"]
        self.costs["fetched_bytes"] += receipt.get("fetched", 0)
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


def planned_name(stage: str, language: str | None) -> str:
    """A stage's name in the plan."""
    return f"{stage} {language}" if language else stage


def part_rows(count: int, values_per_row: int = 1) -> int:
    """Rows per partition: enough partitions to share out, none too large. It depends on the data alone."""
    return max(256, min(32768, -(-count // 8), (1 << 21) // values_per_row))
