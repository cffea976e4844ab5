"""How a flow's messages and failures reach Prefect."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from prefect import get_run_logger
from prefect.context import TaskRunContext
from prefect.states import Failed, State

from llme_dask.errors import LlmeError, log

# The name of a failed state that running again may cure, with no change to the sources or settings.
INTERRUPTED = "Interrupted"
_ABOUT_THE_MACHINES = re.compile(
    r"run again|to resume|Dask (worker|scheduler)|workers keep dying|^cannot write|^a task failed|no longer holds"
    r"|ConnectionError|TimeoutError"
)


def failure(error: Exception) -> State:
    """Log the cause, and give the state to end in. Bad input needs no traceback."""
    if not isinstance(error, LlmeError):
        get_run_logger().error("Unexpected fault", exc_info=error)
        return Failed(name=INTERRUPTED, message=f"{type(error).__name__}: {error}")
    get_run_logger().error("%s", error)
    return Failed(name=INTERRUPTED if _ABOUT_THE_MACHINES.search(str(error)) else "Failed", message=str(error))


class _ToRunLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._flow_log = get_run_logger()

    def emit(self, record: logging.LogRecord) -> None:
        (get_run_logger() if TaskRunContext.get() else self._flow_log).log(record.levelno, "%s", record.getMessage())


@contextmanager
def logging_to_prefect() -> Iterator[None]:
    """Send the `llme` log to the log of the task or flow that is running."""
    before = log.handlers, log.level, log.propagate
    log.handlers, log.propagate = [_ToRunLog()], False
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.handlers, level, log.propagate = before
        log.setLevel(level)
