"""A Dask cluster on loopback with a key of its own: a scheduler in this process, and one worker process."""

import threading
import time
import warnings
from contextlib import ExitStack
from pathlib import Path

import dask
import distributed
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from llme_dask.engine import dashboard
from llme_dask.engine.keys import security_options, write_key
from llme_dask.engine.worker_process import take_worker_process
from llme_dask.errors import TransientError, is_debugging
from llme_dask.store.files import scratch_folder

LOOPBACK = "127.0.0.1"
DASHBOARD_PORT = 8787
_WORKER_START_SECONDS = 120
_SCHEDULER_SETTINGS = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    # A long kernel is expected to keep a worker's event loop waiting.
    "distributed.scheduler.worker-ttl": None,
    # With one worker there is no load to balance, so it may hold every task.
    "distributed.scheduler.worker-saturation": float("inf"),
}
# Dask's configuration and Python's warning filters belong to the whole process. Threads that change them take turns.
changing_globals = threading.Lock()


class LocalCluster(ExitStack):
    """Runs for as long as it is entered. If `dashboard_port` is taken, the dashboard gets a free one.

    A `supervised` worker has the machine's memory as its limit, and a nanny that replaces it when it dies.
    """

    def __init__(
        self,
        threads: int | None = None,
        dashboard_port: int = DASHBOARD_PORT,
        *,
        supervised: bool = False,
        log_file: Path | None = None,
    ) -> None:
        super().__init__()
        self._dashboard_port = dashboard_port
        self._log_file = log_file
        self._options = {"nthreads": threads or CPU_COUNT, "nanny": supervised}
        self._options["memory_limit"] = MEMORY_LIMIT if supervised else 0

    def __enter__(self) -> "LocalCluster":
        with ExitStack() as undo:
            undo.push(self)
            self.worker = take_worker_process(self._log_file)
            undo.callback(self.worker.kill)
            self.key = write_key(self.enter_context(scratch_folder()) / "key.pem")
            self.dask = self.enter_context(self._scheduler())
            self.callback(lambda: self.worker.kill())  # whichever worker there is by then, before its scheduler
            self._join()
            undo.pop_all()
        return self

    def client(self) -> distributed.Client:
        return distributed.Client(self.dask, set_as_default=False)

    def restart_worker(self) -> None:
        self.worker.kill()
        self.worker = take_worker_process(self._log_file)
        self._join()

    def _scheduler(self) -> distributed.LocalCluster:
        dashboard.choose_secret()  # Dask would bury the message about a bad one
        with changing_globals, dask.config.set(_SCHEDULER_SETTINGS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Port \d+ is already in use")
            return distributed.LocalCluster(
                n_workers=0,
                host=LOOPBACK,
                security=distributed.Security(**security_options(self.key)),
                dashboard_address=f"{LOOPBACK}:{self._dashboard_port}",
                silence_logs=False,
                scheduler_kwargs={"dashboard": False, "preload": [dashboard.__name__]},
            )

    def _join(self) -> None:
        self.worker.join(
            scheduler_ip=self.dask.scheduler_address,
            host=LOOPBACK,
            protocol="tls",
            security=security_options(self.key),
            dashboard=False,
            dashboard_address=f"{LOOPBACK}:0",
            local_directory=str(self.key.parent),
            **self._options,
        )
        # This is the only clock. The worker needs no timeout of its own, since it ends with this process.
        deadline = time.monotonic() + _WORKER_START_SECONDS
        while not self.dask.scheduler.workers:
            if self.worker.has_ended:
                raise TransientError(f"the local Dask worker did not start: {_cause(self.worker.last_output())}")
            if time.monotonic() > deadline:
                raise TransientError(
                    f"the local Dask worker did not start within {_WORKER_START_SECONDS} s; the machine may be too busy"
                )
            time.sleep(0.01)


def _cause(output: str) -> str:
    """Why a worker ended, from what it printed."""
    if not output:
        return "it ended without a message, so it may have been killed for lack of memory"
    return output if is_debugging() else f"{output.splitlines()[-1]} (LLME_DEBUG=1 shows more)"
