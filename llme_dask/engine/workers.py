"""A run's hold on its cluster: connecting, checking workers as they join, and running tasks on them."""

import math
import operator
import pickle
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby

from dask.task_spec import Task
from distributed import Client, Future, KilledWorker, as_completed
from distributed.system import memory_limit

from llme_dask.config.resources import Resources
from llme_dask.engine.cluster import Connection, connect
from llme_dask.engine.placement import Placement
from llme_dask.engine.progress import Progress
from llme_dask.engine.tasks import JsonDict, PartTask, pickled
from llme_dask.errors import LlmeError, TransientError

_POLL_SECONDS = 0.5
_LOWEST_PRIORITY = -(10**9)
_BYTES_PER_SUBMISSION = 4 << 20  # Dask warns of larger graphs


class Cluster:
    """A Dask client that connects on first use, so a run with nothing to do starts no cluster.

    `check_workers(client, addresses)` raises if any of these workers of a remote cluster is unfit. A thread calls it
    for each worker that joins, and ends the run's tasks if one is unfit or if no worker is left.
    """

    def __init__(
        self,
        resources: Resources,
        progress: Progress,
        stack: ExitStack,
        check_workers: Callable[[Client, list[str]], None] = lambda client, workers: None,
        sources: Sequence[str] = (),
        shared_folder: str | None = None,
    ) -> None:
        self.resources = resources
        self._progress = progress
        self._stack = stack
        self._check_workers = check_workers
        self._shared_folder = shared_folder
        self._connection: Connection | None = None
        self._lock = threading.RLock()
        self._monitored = False
        self._placement = Placement(sources)
        self._workers = list[str]()
        self._checked: set[str] = set()
        self._empty_since: float | None = None
        self._running: dict[as_completed, list[Future]] = {}
        self._request: Future | None = None
        self._fault: Exception | None = None
        self._stopping = threading.Event()

    def connect(self) -> Connection:
        with self._lock:
            if self._connection is None:
                self._raise_if_stopped()
                try:
                    connecting = connect(self.resources, self._progress.note, self._shared_folder)
                    self._connection = self._stack.enter_context(connecting)
                except LlmeError as error:
                    self._fault = error  # or each waiting thread would try, and wait, again
                    raise
                self._progress.dashboard(self._connection.dashboard_link())
        return self._connection

    def connect_and_check(self) -> None:
        """Connect now, and check in the background the workers that are there, which makes them load llme."""
        client = self.connect().client
        background = self._stack.enter_context(ThreadPoolExecutor(1, "llme-check"))
        background.submit(self._check_new_workers, client)  # a fault is found again, and raised, on first use

    @property
    def client(self) -> Client:
        """A client with at least one worker, all of them fit."""
        if not self._monitored:
            with self._lock:
                self._raise_if_stopped()
                while not self._monitored and not self._survey_workers():
                    time.sleep(0.2)
                    self._raise_if_stopped()
                if not self._monitored:
                    closed = threading.Event()
                    self._stack.callback(closed.set)
                    threading.Thread(target=self._monitor, args=(closed,), name="llme-workers", daemon=True).start()
                    self._monitored = True
        assert self._connection
        return self._connection.client

    def run(
        self, tasks: Sequence[PartTask], title: str, source: str | None = None
    ) -> Generator[tuple[str, JsonDict], None, None]:
        """Yield each task's name and receipt as it ends. Closing the generator withdraws the other tasks."""
        client = self.client
        names = dict[Future, str]()
        finished = as_completed(loop=client.loop)
        workers = self._workers
        is_placed = len(workers) > 1 and not all(task.work.files.is_local for task in tasks)
        preferred = self._placement.workers_for(source, len(tasks), workers) if is_placed else [None] * len(tasks)
        try:
            with self._translating_errors():
                futures = _submit(client, tasks, preferred)
                names = {future: task.name for future, task in zip(futures, tasks, strict=True)}
                finished.update(list(names))
                self._running[finished] = list(names)
                self._raise_if_stopped()
                for batch in finished.batches():
                    holders_by_key = client.who_has(batch) if is_placed else {}
                    for (*_, number), holders in holders_by_key.items():
                        if holders and preferred[number] not in holders:
                            self._placement.note_move(source, number, len(tasks), holders[0])
                    for future, receipt in zip(batch, client.gather(batch), strict=True):
                        future.release()  # or Dask would compute it again if its worker left
                        yield names.pop(future), receipt
            if names:
                self._raise_if_stopped()
        except KilledWorker:
            raise TransientError(f"workers keep dying in {title}; give them more memory or lower --memory") from None
        except Exception:
            self._raise_if_stopped()
            if any(future.status == "error" for future in names):
                self._survey_workers()  # an unfit worker that has just joined is the better explanation
            raise
        finally:
            self._running.pop(finished, None)
            self._cancel(list(names))

    @contextmanager
    def stopping(self) -> Iterator[None]:
        """Within this block, every thread that runs tasks gets an error."""
        self._stopping.set()
        try:
            self._end_tasks()
            yield
        finally:
            self._stopping.clear()

    def _monitor(self, closed: threading.Event) -> None:
        while not closed.wait(_POLL_SECONDS):
            try:
                if self._running:
                    self._survey_workers()
                    self._progress.still_running()
                else:
                    self._empty_since = None  # an adaptive cluster has no workers while it has no tasks
            except Exception as error:
                self._fault = error
                self._end_tasks()
                return

    def _survey_workers(self) -> bool:
        """Check the workers that are new. Returns whether there is any; raises once there has been none for long."""
        with self._lock:
            connection = self.connect()
            client = connection.client
            if connection.launched:
                connection.launched.raise_if_failed()
            workers = self._check_new_workers(client)
        if workers:
            self._empty_since = None
            return True
        if self.resources.is_local:
            raise TransientError("the Dask worker died; it may have run out of memory. Run again to resume")
        patience = self.resources.worker_wait
        if patience is None:
            patience = connection.usual_worker_wait
        since = self._empty_since
        if since is None:
            since = time.monotonic()
            self._empty_since = since
            limit = "" if math.isinf(patience) else f" up to {patience:g} s"
            self._progress.note(f"The cluster has no workers; waiting{limit} for one.")
            self._ask_for_a_worker(client)
        if time.monotonic() - since > patience:
            if connection.launched:
                raise TransientError(f"the cluster has no workers after {patience:g} s; raise --worker-wait")
            address = self.resources.scheduler or client.scheduler.address
            advice = "start some and run again, or raise --worker-wait"
            raise TransientError(f"the cluster at {address} has no workers; {advice}")
        return False

    def _check_new_workers(self, client: Client) -> list[str]:
        """Returns all the workers."""
        with self._lock, self._translating_errors():
            workers = sorted(client.nthreads())
            new = [worker for worker in workers if worker not in self._checked]
            if new and not self.resources.is_local:
                self._check_workers(client, new)
                self._checked.update(new)
            self._workers = workers
        return workers

    def _ask_for_a_worker(self, client: Client) -> None:
        """An adaptive cluster starts a worker only for a waiting task, and keeps one that holds a result."""
        if not self._running:
            with self._translating_errors():
                self._request = client.submit(int, pure=False)

    def _end_tasks(self) -> None:
        for finished, futures in self._running.copy().items():
            finished.clear()
            self._cancel(futures)

    def _cancel(self, futures: list[Future]) -> None:
        if futures and self._is_connected():
            with suppress(OSError):
                futures[0].client.cancel(futures)

    def _is_connected(self) -> bool:
        return self._connection is not None and self._connection.client.status == "running"

    def _raise_if_stopped(self) -> None:
        if self._fault:
            raise self._fault
        if self._stopping.is_set():
            raise TransientError("the run was stopped")

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turn Dask's many ways to say that its scheduler has gone into one error."""
        try:
            yield
        except LlmeError:
            raise
        except Exception as error:
            if self._is_connected() and not isinstance(error, OSError | CancelledError):
                raise
            raise TransientError("lost the Dask scheduler, or it cancelled the work; run again to resume") from error


def _submit(client: Client, tasks: Sequence[PartTask], preferred: Sequence[str | None]) -> list[Future]:
    """Hand Dask only bytes and the standard library.

    So a scheduler needs no llme, and a worker without it fails the task instead of crashing on the message.
    """
    payloads = list(map(pickled, tasks))
    # A key starts with the task's group, which the dashboard shows. The scheduler queues a large group's tasks, and
    # gives each to the next free worker, even one that joins later. So all tasks of a kind share one group.
    # A task with a preferred worker is not queued, but a free worker still takes it over.
    submission = uuid.uuid4().hex
    keys = [(task.function.__name__.strip("_"), submission, number) for number, task in enumerate(tasks)]
    # Short stages go first: others wait for them, while long ones fill the idle threads.
    priority = _LOWEST_PRIORITY if any(task.can_wait for task in tasks) else -len(tasks)
    largest = max(map(len, payloads), default=1)
    step = max(1, _BYTES_PER_SUBMISSION // largest)
    futures = []
    for (_, worker), group in groupby(range(len(tasks)), lambda number: (number // step, preferred[number])):
        numbers = list(group)
        futures += client.map(  # which starts the tasks in their order
            operator.call,
            [Task(None, pickle.loads, payloads[number]) for number in numbers],
            key=[keys[number] for number in numbers],
            pure=False,
            priority=priority,
            workers=worker,
            allow_other_workers=worker is not None,
        )
    return futures


def worker_memory(client: Client) -> list[float]:
    """Each worker's memory limit in bytes. Workers that have none share their machine's memory equally."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    limits = [worker["memory_limit"] for worker in workers.values() if worker["memory_limit"]]
    unlimited = [address for address, worker in workers.items() if not worker["memory_limit"]]
    if unlimited:
        on_host = Counter(worker["host"] for worker in workers.values())
        machines = client.run(memory_limit, workers=unlimited, on_error="ignore")
        limits += [memory / on_host[workers[address]["host"]] for address, memory in machines.items()]
    return limits
