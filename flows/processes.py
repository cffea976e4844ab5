"""Keeps long-lived child processes running, and stops them in order."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from llme_dask.errors import LlmeError, log

_START_SECONDS = 600
_RESTART_PAUSE_SECONDS = 10


@dataclass
class Service:
    """`python -m ARGUMENTS`, writing to `log_file` or else to our own output."""

    name: str
    arguments: Sequence[str]
    environment: Mapping[str, str]
    log_file: Path | None = None
    stop_seconds: float = 10
    _process: psutil.Popen = field(init=False)
    _started: float = field(init=False)

    def __enter__(self) -> "Service":
        self._start()
        return self

    def __exit__(self, *exception: object) -> None:
        family = [self._process]
        try:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                family += self._process.children(recursive=True)
                self._process.terminate()
                self._process.wait(self.stop_seconds)
        finally:
            for member in family:
                with suppress(psutil.Error):
                    member.kill()
            self._process.wait()

    def _start(self) -> None:
        command = [sys.executable, "-P", "-m", *self.arguments]
        output = self.log_file.open("ab") if self.log_file else None
        with _ctrl_c_blocked():
            self._process = psutil.Popen(
                command, env=self.environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        self._started = time.monotonic()
        if output:
            output.close()

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        while not is_ready():
            if self._process.poll() is not None or time.monotonic() > self._started + _START_SECONDS:
                tail = f":\n{self.log_file.read_text(errors='replace')[-1500:]}" if self.log_file else ""
                raise LlmeError(f"{self.name} did not start{tail}")
            time.sleep(0.2)

    def revive(self) -> None:
        status = self._process.poll()
        if status is not None and time.monotonic() > self._started + _RESTART_PAUSE_SECONDS:
            where = f"; see {self.log_file}" if self.log_file else ""
            log.warning(f"{self.name} ended with status {status}, and is being started again{where}")
            self._start()


@contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """A child inherits the blocked signal, so the server is still there when the runs report that they stop."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
