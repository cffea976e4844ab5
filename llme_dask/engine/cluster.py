"""Connects to a Dask cluster that is running, or starts one."""

import asyncio
import logging
import socket
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import dask
from distributed import Client, Security, comm
from distributed.versions import VersionMismatchWarning

from llme_dask.config.resources import Resources
from llme_dask.engine.dashboard import choose_secret, dashboard_link
from llme_dask.engine.launching.classes import ClusterClass
from llme_dask.engine.launching.handle import LaunchedCluster
from llme_dask.engine.launching.messages import Request
from llme_dask.engine.local import LocalCluster, changing_globals
from llme_dask.errors import LlmeError, TransientError, is_debugging, log

_CONNECT_SECONDS = 10
_PROBE_SECONDS = 3
_WORKER_WAIT_SECONDS = 120


class Connection(NamedTuple):
    client: Client
    launched: LaunchedCluster | None = None  # the cluster of `--cluster`

    def dashboard_link(self) -> str:
        return dashboard_link(self.client, self.launched.started.dashboard if self.launched else None)

    @property
    def usual_worker_wait(self) -> float:
        """The seconds to wait for a worker, unless the user says otherwise."""
        return self.launched.started.worker_wait if self.launched else _WORKER_WAIT_SECONDS


@contextmanager
def connect(
    resources: Resources, note: Callable[[str], None] = log.info, shared_folder: str | None = None
) -> Iterator[Connection]:
    """A cluster that is started here ends with the block. One for a batch queue keeps its keys in `shared_folder`."""
    with dask_silenced(), ExitStack() as stack:
        launched = None
        if resources.scheduler:
            client = _remote(resources.scheduler)
        elif name := resources.cluster_class:
            request = Request(name, resources.cluster_option, resources.workers, resources.open_cluster, shared_folder)
            launched = stack.enter_context(LaunchedCluster(request, note))
            client = _remote(launched.started.address, launched.started.security)
        elif resources.cluster is not None:
            client = _callers(resources.cluster)
        else:
            client = _local(resources.workers)
        yield Connection(stack.enter_context(client), launched)


def check_cluster_class(resources: Resources) -> None:
    """Refuse a class that is unknown, or open without the user's leave. This starts nothing."""
    if resources.cluster_class:
        choose_secret()  # Dask would bury the message about a bad one
        chosen = ClusterClass(resources.cluster_class, resources.cluster_option)
        if not resources.open_cluster:
            chosen.refuse_if_open()


@contextmanager
def dask_silenced() -> Iterator[None]:
    """Keep Dask's log off the terminal. It has a traceback for faults that reach the user as one message anyway."""
    roots = () if is_debugging() else ("distributed", "bokeh")

    def is_not_dasks(record: logging.LogRecord) -> bool:
        """A handler may serve the caller's own loggers too."""
        return record.name.partition(".")[0] not in roots

    with ExitStack() as stack:
        for handler in (handler for root in roots for handler in logging.getLogger(root).handlers):
            stack.callback(handler.removeFilter, is_not_dasks)
            handler.addFilter(is_not_dasks)
        yield


@contextmanager
def _callers(cluster: Any) -> Iterator[Client]:
    """The caller's own client, or a new one for the caller's cluster. What the caller gave stays open."""
    if getattr(cluster, "asynchronous", False):
        raise LlmeError("the given cluster or client is asynchronous; give an ordinary one")
    status = getattr(cluster, "status", "running")
    if getattr(status, "name", status) in ("closing", "closed"):
        raise LlmeError("the given cluster or client has been closed")
    if isinstance(cluster, Client):
        yield cluster
    else:
        with Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False) as client:
            yield client


@contextmanager
def _remote(address: str, security: Security | None = None) -> Iterator[Client]:
    """Without `security`, TLS is set up by Dask's own configuration."""
    try:
        if comm.parse_address(address)[0] == "tcp":
            with ThreadPoolExecutor(1) as pool:  # a notebook's own thread already runs an event loop
                pool.submit(asyncio.run, _shake_hands(address)).result()
        with changing_globals, warnings.catch_warnings():
            warnings.simplefilter("ignore", VersionMismatchWarning)  # what matters is checked before work starts
            client = Client(address, security=security, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # Dask raises several kinds, from OSError to AssertionError
        kind = TransientError if isinstance(error, OSError) else LlmeError
        raise kind(f"cannot reach the Dask scheduler at {address}: {_cause(address, security, error)}") from error
    with client:
        yield client


async def _shake_hands(address: str) -> None:
    """Without TLS, a client would wait for ever on another program's port, such as the dashboard's."""
    async with asyncio.timeout(_CONNECT_SECONDS + _PROBE_SECONDS):
        connection = await comm.connect(address, _CONNECT_SECONDS)
        await connection.close()


def _cause(address: str, security: Security | None, error: BaseException) -> str:
    if address.startswith("tls://") and not security and not dask.config.get("distributed.comm.tls.client.cert", None):
        return "tls:// needs Dask's distributed.comm.tls settings: ca-file, client.cert and client.key"
    silence = f"no answer in {_CONNECT_SECONDS} s"
    if isinstance(error, OSError):
        # Dask keeps only its last attempt's error, and that attempt may have had no time left.
        try:
            socket.create_connection(comm.get_address_host_port(address), _PROBE_SECONDS).close()
        except OSError as refusal:
            return refusal.strerror or silence
    while error.__cause__:
        error = error.__cause__
    return str(error).rpartition(">: ")[2] or f"{silence}; is it the scheduler's port, and does it need tls://?"


@contextmanager
def _local(threads: int | None) -> Iterator[Client]:
    with LocalCluster(threads) as cluster, cluster.client() as client:
        yield client
