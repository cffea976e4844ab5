"""Hears of a run's cancellation even when Prefect's runner does not."""

import contextvars
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.exceptions import TerminationSignal
from prefect.runtime import deployment, flow_run

_POLL_SECONDS = 4


class RunCancelledError(Exception):
    """Prefect would take a signal that its runner did not send for a crash."""


@contextmanager
def polling_for_cancellation() -> Iterator[None]:
    """Raise `RunCancelledError` in the block if the flow run is cancelled and its runner does not stop it.

    The runner listens for cancellations on a connection that a restart of the server can end for good.
    """
    ended = threading.Event()
    signalled = threading.Event()
    if deployment.id:  # only then is the process the run's own
        arguments = (_poll, UUID(flow_run.id), ended, signalled)
        threading.Thread(target=contextvars.copy_context().run, args=arguments, daemon=True).start()
    try:
        yield
    except TerminationSignal:
        if signalled.is_set():
            raise RunCancelledError from None
        raise
    finally:
        ended.set()


def _poll(run: UUID, ended: threading.Event, signalled: threading.Event) -> None:
    while not ended.wait(_POLL_SECONDS):
        with suppress(Exception), get_client(sync_client=True) as client:  # the server may be down
            state = client.read_flow_run(run).state
            # The wait leaves the first move to the runner, which sends the same signal.
            if state and (state.is_cancelling() or state.is_cancelled()) and not ended.wait(_POLL_SECONDS):
                signalled.set()
                os.kill(os.getpid(), signal.SIGTERM)
                return
