"""The launcher process. It reads one request from standard input, and holds the cluster until that input closes."""

import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress

from llme_dask.errors import LlmeError


def _main() -> None:
    # Once its parent has gone, the launcher is no descendant of the run, so ending the run's whole tree spares it.
    if sys.platform != "win32" and os.fork():
        os._exit(0)
    to_run = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # what the cluster's class prints must not mix with the messages
    ended = threading.Event()
    signal.signal(signal.SIGTERM, lambda *arguments: ended.set())

    def send(message: object) -> None:
        with suppress(BrokenPipeError):  # the run may have been killed
            to_run.write(pickle.dumps(message))

    def wait_for_the_run() -> None:
        os.read(0, 1)
        ended.set()

    request = pickle.load(sys.stdin.buffer)
    threading.Thread(target=wait_for_the_run, daemon=True).start()

    from llme_dask.engine.launching.holding import hold_cluster

    try:
        hold_cluster(request, send, ended)
    except LlmeError as error:
        traceback.print_exc()
        send(error)


if __name__ == "__main__":
    _main()
