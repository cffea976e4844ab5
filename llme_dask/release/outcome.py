"""How an output folder's last run ended, which `llme status` reports."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Literal, TypedDict, cast

from llme_dask.config.locations import absolute
from llme_dask.errors import LlmeError, without_secrets
from llme_dask.store import Folder, Output
from llme_dask.store.locks import BusyError, is_locked
from llme_dask.store.output import HeldBackError

_LAST_RUN = "last-run.json"
Outcome = Literal["running", "published", "unchanged", "held back", "failed"]


class LastRun(TypedDict):
    outcome: Outcome
    cause: str | None
    version: str | None  # the one that it published or held back
    time: str  # when it ended, or began if it has not


def last_run(output: Output) -> LastRun | None:
    """A run that is on record as running, but holds no lock, was killed."""
    record = output.root.read_json(_LAST_RUN)
    if record and record["outcome"] == "running" and not is_locked(output.root):
        record = output.root.read_json(_LAST_RUN)  # it may just have ended
        if record["outcome"] == "running":
            record |= {"outcome": "failed", "cause": "it was killed before it could finish; run again to resume"}
    return cast(LastRun | None, record)


@contextmanager
def recording_run(output: Output) -> Iterator[None]:
    """Keep the record of a run that holds the folder."""
    before = output.latest()
    _record(output, "running")
    try:
        yield
    except BaseException as error:
        with suppress(OSError, LlmeError):
            output.check_permit()  # a run that has lost its lease leaves the record to its successor
            _record_error(output, error)  # while the lock is held, or it would look killed
        raise
    latest = output.latest()
    _record(output, "unchanged" if latest == before else "published", version=latest)


def record_failure(out: str, error: BaseException) -> None:
    """Record the failure of a run that does not hold the folder, if `out` is an output folder that can be written.

    While another run holds it, the record is that run's, and stays as it is.
    """
    output = Output(Folder(absolute(out)))
    with suppress(OSError, LlmeError):
        if not isinstance(error, BusyError) and output.is_claimed and not is_locked(output.root):
            _record_error(output, error)


def _record_error(output: Output, error: BaseException) -> None:
    if isinstance(error, HeldBackError):
        _record(output, "held back", str(error), error.version)
    else:
        _record(output, "failed", _cause(error))


def _cause(error: BaseException) -> str:
    if isinstance(error, LlmeError):
        return str(error)
    if not isinstance(error, Exception):
        return "it was stopped; run again to resume"
    return without_secrets(f"{type(error).__name__}: {error}")


def _record(output: Output, outcome: Outcome, cause: str | None = None, version: Folder | None = None) -> None:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    record = LastRun(outcome=outcome, cause=cause, version=version.name if version else None, time=now)
    output.root.write_json(_LAST_RUN, record)
