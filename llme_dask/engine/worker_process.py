"""The local cluster's worker process, from both sides. Importing this module loads no heavy library.

It loads its libraries, reads its options from standard input, and ends when that closes.

It can load while its parent does, which Dask's own workers cannot, and so a cluster starts in about half the time.
Those of `LocalCluster` also need a `__main__` guard in the caller's script, and `SubprocessCluster` refuses Windows.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from typing import Any

WORKER_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1") | {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
    "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",  # a worker's pages are open to every user
}


class WorkerProcess:
    """Imports the modules in `preload`, then waits for `join`."""

    def __init__(self, *preload: str, log_file: Path | None = None) -> None:
        self._log = log_file.open("ab+") if log_file else tempfile.TemporaryFile("ab+")  # noqa: SIM115
        self._log_start = self._log.tell()  # earlier workers may have written to the same file
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *preload],
            env=os.environ | WORKER_ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            bufsize=0,
        )

    def join(self, **options: Any) -> None:
        """Become a Dask worker with these options, under a nanny if `nanny` is true."""
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `has_ended` tells
            self._process.stdin.write(json.dumps(options).encode() + b"\n")

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def last_output(self) -> str:
        """The end of what the process has printed."""
        self._log.seek(self._log_start)
        return self._log.read()[-4000:].decode(errors="replace").strip()

    def kill(self) -> None:
        """End the process at once. Every write is atomic, so there is nothing to wait for."""
        with self._process:
            self._process.kill()
        self._log.close()


_started_early: ContextVar[list[WorkerProcess]] = ContextVar("llme_started_early")


@contextmanager
def starting_early(*preload: str) -> Iterator[None]:
    """Start the next local cluster's worker now, so that it loads its libraries while this process loads its own."""
    process = WorkerProcess(*preload)
    token = _started_early.set([process])
    try:
        yield
    finally:
        if _started_early.get():
            process.kill()
        _started_early.reset(token)


def take_worker_process(log_file: Path | None = None) -> WorkerProcess:
    """The process that was started early, or else a new one. The caller kills it."""
    early = _started_early.get([])
    return early.pop() if early else WorkerProcess(log_file=log_file)


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def _main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when work stops
    gc.disable()  # imports leave little garbage, and much that each collection would walk
    import asyncio

    from distributed import Nanny, Worker

    for module in sys.argv[1:]:
        import_module(module)
    gc.freeze()
    gc.enable()
    line = sys.stdin.readline()
    if not line:
        return
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    options = json.loads(line)
    worker_class = Nanny if options.pop("nanny") else Worker

    async def work() -> None:
        async with worker_class(**options) as worker:
            await worker.finished()

    asyncio.run(work())
    os._exit(0)  # without waiting for tasks


if __name__ == "__main__":
    _main()
