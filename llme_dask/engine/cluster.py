"""Connects to a Dask cluster, or starts one on loopback."""

import asyncio
import logging
import os
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, comm
from distributed.versions import VersionMismatchWarning

from llme_dask.config.settings import Resources
from llme_dask.errors import LlmeError

_CONNECT_SECONDS = 10
_PROBE_SECONDS = 3
_WORKER_START_SECONDS = 120
_ONE_BLAS_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_LOCAL_SETTINGS = {
    "distributed.worker.profile.enabled": False,
    # A long kernel is expected to keep a worker's event loop waiting.
    "distributed.scheduler.worker-ttl": None,
    # Queued tasks ignore priorities. These carry only paths, so the worker may hold them all.
    "distributed.scheduler.worker-saturation": float("inf"),
}


@contextmanager
def connect(resources: Resources) -> Iterator[Client]:
    cluster = _remote(resources.scheduler) if resources.scheduler else _local(resources.workers or CPU_COUNT)
    with _dask_silenced(), cluster as client:
        yield client


@contextmanager
def _dask_silenced() -> Iterator[None]:
    """Dask logs a traceback for faults that reach the user as one message anyway."""

    roots = ("distributed", "bokeh")

    def is_not_dasks(record: logging.LogRecord) -> bool:
        """A handler may serve the caller's own loggers too."""
        return record.name.partition(".")[0] not in roots

    with ExitStack() as stack:
        for handler in (handler for root in roots for handler in logging.getLogger(root).handlers):
            stack.callback(handler.removeFilter, is_not_dasks)
            handler.addFilter(is_not_dasks)
        yield


@contextmanager
def _remote(address: str) -> Iterator[Client]:
    """TLS is set up by Dask's own configuration."""
    try:
        if comm.parse_address(address)[0] == "tcp":
            with ThreadPoolExecutor(1) as pool:  # a notebook's own thread already runs an event loop
                pool.submit(asyncio.run, _shake_hands(address)).result()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", VersionMismatchWarning)  # what matters is checked before work starts
            client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # Dask raises several kinds, from OSError to AssertionError
        raise LlmeError(f"cannot reach the Dask scheduler at {address}: {_cause(address, error)}") from None
    with client:
        yield client


async def _shake_hands(address: str) -> None:
    """Without TLS, a client would wait for ever on another program's port, such as the dashboard's."""
    async with asyncio.timeout(_CONNECT_SECONDS + _PROBE_SECONDS):
        connection = await comm.connect(address, _CONNECT_SECONDS)
        await connection.close()


def _cause(address: str, error: BaseException) -> str:
    if address.startswith("tls://") and not dask.config.get("distributed.comm.tls.client.cert", None):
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
def _local(threads: int) -> Iterator[Client]:
    """One worker process with several threads, which share the mapped sources.

    It is a plain subprocess, so the caller's script needs no `__main__` guard.
    """
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="llme-", ignore_cleanup_errors=True)))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Port 8787 is already in use")
            cluster = LocalCluster(
                n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:8787", silence_logs=False
            )
        stack.enter_context(cluster)
        command = [sys.executable, "-P", "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--host=127.0.0.1", "--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        # Stages size their tasks from --memory. Dask's own limit would count mapped files and kill the worker.
        command += [f"--nthreads={threads}", "--memory-limit=0", f"--local-directory={scratch}", "--death-timeout=30"]
        log_file = stack.enter_context((scratch / "worker.log").open("wb"))
        environment = os.environ | _ONE_BLAS_THREAD | {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"}
        worker = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file)
        # Every write is atomic, so there is nothing to wait for.
        stack.callback(worker.wait)
        stack.callback(worker.kill)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        deadline = time.monotonic() + _WORKER_START_SECONDS
        while not client.nthreads():
            if worker.poll() is not None or time.monotonic() > deadline:
                raise LlmeError(f"the local Dask worker did not start:\n{Path(log_file.name).read_text()[-2000:]}")
            time.sleep(0.05)
        yield client
