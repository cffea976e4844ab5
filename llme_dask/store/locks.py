"""One writer per output folder: a file lock on a disk, a renewed lease on S3, and a permit for the writer's tasks."""

import json
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from llme_dask.errors import TransientError
from llme_dask.store.folder import Folder

LEASE_SECONDS = 45
_RENEWALS_PER_LEASE = 5
_LOCK = "lock"
_PERMIT_PREFIX = ".writer-"


class BusyError(TransientError):
    """Another run holds the folder."""


@dataclass(frozen=True)
class Permit:
    """An empty file that lasts as long as its run holds the lock.

    Dask cannot stop a task that has started, so tasks look for the file before each write.
    """

    root: Folder
    name: str

    def check(self) -> None:
        if not self.root.has(self.name):
            raise TransientError(f"this run no longer holds the lock on {self.root.url}")


@contextmanager
def exclusive(root: Folder) -> Iterator[Permit]:
    """Be the folder's only writer for the block, or raise `BusyError`."""
    with _file_lock(root) if root.is_local else _lease(root):
        for name in root.sizes():
            if name.startswith(_PERMIT_PREFIX):
                root.remove(name)
        permit = Permit(root, f"{_PERMIT_PREFIX}{uuid.uuid4().hex}")
        root.write_text(permit.name, "")
        try:
            yield permit
        finally:
            with suppress(OSError):  # the next run removes it
                root.remove(permit.name)


def is_locked(root: Folder) -> bool:
    """Whether a living process holds the folder. It writes nothing, and makes no run fail."""
    if not root.is_local:
        return _Lease(root).read().seconds_left > 0
    try:
        with root.path(_LOCK).open("rb") as file:
            if sys.platform == "win32":
                file.read(1)  # refused while the byte is locked
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError | PermissionError)
    return False


@contextmanager
def _file_lock(root: Folder) -> Iterator[None]:
    """The system frees the lock of a run that dies."""
    lock = FileLock(root.path(_LOCK), timeout=0.2, thread_local=False)  # `is_locked` holds it for an instant
    try:
        lock.acquire()
    except Timeout:
        raise BusyError(f"another run is writing to {root.url}") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _lease(root: Folder) -> Iterator[None]:
    lease = _Lease(root)
    ended = threading.Event()
    lease.take()

    def keep_renewing() -> None:
        while not ended.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with suppress(OSError):  # the next renewal may still be in time
                lease.extend(LEASE_SECONDS)

    renewer = threading.Thread(target=keep_renewing, name="llme-lease", daemon=True)
    renewer.start()
    try:
        yield
    finally:
        ended.set()
        renewer.join()
        with suppress(OSError):  # it runs out anyway
            lease.extend(0)


class _LeaseState(NamedTuple):
    holder: str | None
    condition: dict[str, str]  # under which a put replaces just this state
    seconds_left: float  # by the store's own clock


class _Lease:
    """An object that names its holder and its term. It is only ever replaced by a conditional put."""

    def __init__(self, root: Folder) -> None:
        self._root = root
        self._holder = uuid.uuid4().hex

    def take(self) -> None:
        state = self.read()
        if state.seconds_left <= 0:
            try:
                self._put(LEASE_SECONDS, state.condition)
                return
            except OSError:
                state = self.read()
                if state.holder == self._holder:  # the put arrived, though its answer did not
                    return
                if state.seconds_left <= 0:
                    raise
        raise BusyError(
            f"another run is writing to {self._root.url}; if it has died, its lock ends in {state.seconds_left:.0f} s"
        )

    def extend(self, seconds: float) -> None:
        """If the lease has passed to another run, that run has also taken this one's permit."""
        state = self.read()
        if state.holder == self._holder:
            self._put(seconds, state.condition)

    def read(self) -> _LeaseState:
        try:
            head = self._call("head_object")
        except FileNotFoundError:
            return _LeaseState(None, {"IfNoneMatch": "*"}, 0)
        now = parsedate_to_datetime(head["ResponseMetadata"]["HTTPHeaders"]["date"])
        age = (now - head["LastModified"]).total_seconds()
        terms = self._root.read_json(_LOCK) or {}
        seconds = terms.get("seconds", 0)
        seconds_left = seconds - age if seconds else 0  # a released lease is free, even if its age is negative
        return _LeaseState(terms.get("holder"), {"IfMatch": head["ETag"]}, seconds_left)

    def _put(self, seconds: float, condition: dict[str, str]) -> None:
        # The nonce gives each renewal a new ETag, so a run that saw the lease expire cannot replace a renewed one.
        terms = {"holder": self._holder, "seconds": seconds, "nonce": uuid.uuid4().hex}
        self._call("put_object", Body=json.dumps(terms).encode(), **condition)

    def _call(self, method: str, **arguments: Any) -> dict[str, Any]:
        with self._root.translating_errors() as filesystem:
            bucket, key, _ = filesystem.split_path((self._root / _LOCK).url)
            return filesystem.call_s3(method, filesystem.s3_additional_kwargs, Bucket=bucket, Key=key, **arguments)
