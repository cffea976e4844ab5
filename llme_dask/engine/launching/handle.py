"""The run's side of the launcher process."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from llme_dask.engine.launching.messages import Request, Started
from llme_dask.engine.worker_process import WORKER_ENVIRONMENT
from llme_dask.errors import LlmeError, TransientError, is_debugging, log

_CLOSE_SECONDS = 60


class LaunchedCluster:
    """Runs for as long as it is entered. `note` gets the launcher's news, such as that jobs are waiting."""

    started: Started

    def __init__(self, request: Request, note: Callable[[str], None]) -> None:
        self._request = request
        self._note = note
        self._fault: LlmeError | None = None
        self._answered = threading.Event()
        self._listener = threading.Thread(target=self._listen, name="llme-launcher", daemon=True)

    def __enter__(self) -> Self:
        try:
            request = pickle.dumps(self._request)
        except Exception as error:  # pickle raises several kinds
            advice = "start the cluster yourself, and give that as `cluster`"
            raise LlmeError(f"the cluster's options cannot be sent to another process ({error}); {advice}") from None
        self._log = tempfile.TemporaryFile()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __package__],
            env=os.environ | WORKER_ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if is_debugging() else self._log,
            start_new_session=True,  # a signal to the run's whole group must not end it
        )
        self._listener.start()
        try:
            assert self._process.stdin
            with suppress(BrokenPipeError):  # the listener tells
                self._process.stdin.write(request)
                self._process.stdin.flush()
            self._answered.wait()
            self.raise_if_failed()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._listener.join(_CLOSE_SECONDS)
        if self._listener.is_alive():
            log.warning(f"{self._request.cluster_class} is slow to close, and goes on closing in the background")

    def raise_if_failed(self) -> None:
        if self._fault:
            raise self._fault

    def _listen(self) -> None:
        """Take the launcher's messages until it has ended."""
        assert self._process.stdout
        with self._log, self._process.stdout as messages:
            try:
                with suppress(EOFError):
                    while True:
                        self._take(pickle.load(messages))
                self._process.wait()
            finally:
                self._log.seek(0)
                last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
                ending = f"the process that held the cluster has ended: {last_line or 'it may have been killed'}"
                self._fault = self._fault or TransientError(ending)
                self._answered.set()

    def _take(self, message: Started | LlmeError | str) -> None:
        if isinstance(message, str):
            self._note(message)
            return
        if isinstance(message, Started):
            self.started = message
        else:
            self._fault = message
        self._answered.set()
