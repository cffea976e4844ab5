"""A run's hold on its cluster: connecting, vetting workers, and waiting on them."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from queue import Empty, Queue
from typing import Any

from distributed import Client, Future, KilledWorker

from llme_dask.config.settings import Resources
from llme_dask.engine.cluster import connect
from llme_dask.engine.progress import Progress
from llme_dask.errors import LlmeError

WAIT_FOR_WORKERS_SECONDS = 120
_FETCH_SECONDS = 10


class Cluster:
    """A Dask client that connects on first use, so a run with nothing to do starts no cluster.

    `vet(client, workers)` raises if any of these workers of a remote cluster is unfit.
    """

    def __init__(
        self,
        resources: Resources,
        progress: Progress,
        stack: ExitStack,
        vet: Callable[[Client, list[str]], None] = lambda client, workers: None,
    ) -> None:
        self.resources, self._progress, self._stack, self._vet = resources, progress, stack, vet
        self._client: Client | None = None
        self._lock = threading.RLock()
        self._ready = False
        self._vetted: set[str] = set()
        self._deserted_since: float | None = None
        self.stopping = threading.Event()

    def connect(self) -> Client:
        with self._lock:
            if self._client is None:
                self._client = self._stack.enter_context(connect(self.resources))
                self._progress.note(f"Dask dashboard: {self._client.dashboard_link}")
        return self._client

    @property
    def client(self) -> Client:
        """A client with at least one worker, all of them fit."""
        with self._lock:
            if not self._ready:
                self._check_not_stopped()
                self.connect()
                if self.resources.scheduler:
                    while not self._has_workers():
                        time.sleep(0.2)
                    self._vet_newcomers()
                self._ready = True
        return self.connect()

    @property
    def threads(self) -> int:
        client = self.client
        with self.translating_errors():
            return max(1, sum(client.nthreads().values()))

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Dask has many ways to say that its scheduler has gone."""
        try:
            yield
        except LlmeError:
            raise
        except Exception as error:
            if self.connect().status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            raise LlmeError("lost the Dask scheduler, or it cancelled the work; run again to resume") from error

    def next_finished(self, finished: Queue[Future]) -> Future:
        """Wait for a task, for as long as there are workers to run it."""
        while True:
            self._check_not_stopped()
            try:
                return finished.get(timeout=0.5)
            except Empty:
                self._has_workers()

    def result(self, future: Future, title: str) -> Any:
        """A finished task's value. If its worker has died since, the task is waited for again."""
        while True:
            try:
                with self.translating_errors():
                    try:
                        return future.result(_FETCH_SECONDS)
                    except TimeoutError:
                        self._has_workers()
            except KilledWorker:
                raise LlmeError(f"workers keep dying in {title}; give them more memory or lower --memory") from None
            except Exception as error:
                if future.status == "error":
                    self._vet_newcomers()  # an unfit worker that joined late is the better explanation
                if isinstance(error, LlmeError):
                    raise
                raise LlmeError(f"{title} failed: {type(error).__name__}: {error}") from error

    def _vet_newcomers(self) -> None:
        if self.resources.scheduler:
            with self._lock, self.translating_errors():
                if newcomers := sorted(self.connect().nthreads().keys() - self._vetted):
                    self._vet(self.connect(), newcomers)
                    self._vetted.update(newcomers)

    def _has_workers(self) -> bool:
        """Raises once there has been none for too long."""
        self._check_not_stopped()
        with self.translating_errors():
            if self.connect().nthreads():
                self._deserted_since = None
                return True
        if not self.resources.scheduler:
            raise LlmeError("the Dask worker died; it may have run out of memory. Run again to resume")
        if (since := self._deserted_since) is None:
            since = self._deserted_since = time.monotonic()
            self._progress.note(f"The cluster has no workers; waiting up to {WAIT_FOR_WORKERS_SECONDS} s for one.")
        if time.monotonic() - since > WAIT_FOR_WORKERS_SECONDS:
            raise LlmeError(f"the cluster at {self.resources.scheduler} has no workers; start some and run again")
        return False

    def _check_not_stopped(self) -> None:
        if self.stopping.is_set():
            raise LlmeError("the run was stopped")
