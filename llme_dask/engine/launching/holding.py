"""Runs in the launcher: starts the cluster, keeps its workers coming, and closes it."""

import math
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from distributed.utils import format_dashboard_link

from llme_dask.engine.launching.classes import ClusterClass
from llme_dask.engine.launching.jobs import QueuedJobs
from llme_dask.engine.launching.messages import Request, Started
from llme_dask.engine.local import LOOPBACK
from llme_dask.errors import LlmeError
from llme_dask.store.files import scratch_folder

_WORKER_WAIT_SECONDS = 1800
_LOOK_SECONDS = 0.5


def hold_cluster(request: Request, send: Callable[[object], None], ended: threading.Event) -> None:
    """Hold the requested cluster until `ended` is set. `send` takes the messages for the run."""
    chosen = ClusterClass(request.cluster_class, request.options)
    jobs = None
    with ExitStack() as stack:
        try:
            if chosen.is_batch_queue:
                folder = stack.enter_context(scratch_folder(chosen.folder_for_jobs(request.shared_folder)))
                arguments = chosen.queue_arguments(folder)
                cluster = stack.enter_context(chosen.factory(**arguments))
                jobs = QueuedJobs(cluster, Path(arguments["log_directory"]), send)
                stack.callback(jobs.cancel_all)
            else:
                cluster = _start_with_workers(chosen, request.workers, stack)
        except Exception as error:
            raise chosen.cannot_start(error) from error
        if not request.may_be_open and not cluster.scheduler_address.startswith("tls://"):
            raise LlmeError(f"{chosen.name} did not use the keys that it was given; --open-cluster allows that")
        if jobs:
            jobs.submit_for(request.workers or request.options.get("n_workers") or 1, ended)
        # Slurm tells when a job has failed, so there is no need to guess that from the time.
        worker_wait = math.inf if jobs and jobs.is_slurm else _WORKER_WAIT_SECONDS
        send(Started(cluster.scheduler_address, getattr(cluster, "security", None), _dashboard(cluster), worker_wait))
        while not ended.wait(_LOOK_SECONDS):
            if not jobs:
                continue
            try:
                jobs.look_after()
            except LlmeError as error:
                send(error)
                ended.wait()  # if the scheduler went first, the run would report that in place of the cause


def _start_with_workers(chosen: ClusterClass, workers: int | None, stack: ExitStack) -> Any:
    arguments = chosen.arguments()
    if workers and "n_workers" in chosen.parameters:
        arguments["n_workers"] = workers  # some classes size their workers by it
    cluster = chosen.factory(**arguments)
    stack.callback(cluster.close)
    if workers:
        cluster.scale(workers)
    return cluster


def _dashboard(cluster: Any) -> str:
    """Dask's own link names the scheduler's address, even if the dashboard listens on loopback only."""
    server = getattr(getattr(cluster, "scheduler", None), "http_server", None)
    if server and server.address == LOOPBACK:
        return format_dashboard_link(LOOPBACK, server.port)
    return cluster.dashboard_link
