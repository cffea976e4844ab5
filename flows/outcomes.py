"""How a flow's messages and failures reach Prefect."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prefect import get_run_logger
from prefect.context import TaskRunContext
from prefect.exceptions import CancelledRun, FailedRun
from prefect.states import Failed, State

from llme_dask.errors import LlmeError, is_debugging, is_transient, log, without_secrets

# The name of a failed state that running again may cure, with no change to the sources or settings.
INTERRUPTED = "Interrupted"


def failure(error: Exception) -> State:
    """The state to end in, whose message Prefect logs. Only a bug's traceback is logged as well."""
    message = str(error) if isinstance(error, LlmeError) else f"{type(error).__name__}: {error}"
    if needs_traceback(error):
        log.error(message, exc_info=error)
    return Failed(name=INTERRUPTED if is_transient(error) else "Failed", message=without_secrets(message))


def needs_traceback(error: Exception) -> bool:
    return is_debugging() or not (isinstance(error, LlmeError) or is_transient(error))


def _is_not_an_echo(record: logging.LogRecord) -> bool:
    """Prefect logs a failed state twice: a flow's with forty lines of its frames, a task's with "NoneType: None"."""
    return not (record.exc_info and isinstance(record.exc_info[1], FailedRun | CancelledRun | None))


class _ToRunLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._flow_log = get_run_logger()

    def emit(self, record: logging.LogRecord) -> None:
        run_log = get_run_logger() if TaskRunContext.get() else self._flow_log
        run_log.log(record.levelno, "%s", record.getMessage())


@contextmanager
def logging_to_prefect() -> Iterator[None]:
    """Send the `llme` log to the log of the task or flow that is running."""
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_is_not_an_echo)  # it must outlast the flow's function
    handlers, level, propagate = log.handlers, log.level, log.propagate
    log.handlers = [_ToRunLog()]
    log.propagate = False
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.handlers = handlers
        log.propagate = propagate
        log.setLevel(level)
