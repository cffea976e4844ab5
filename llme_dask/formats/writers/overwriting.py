"""The guard that keeps a command from writing over anything that it reads."""

import os
from collections.abc import Hashable, Iterable
from pathlib import Path

from fsspec.implementations.local import LocalFileSystem

from llme_dask.config.locations import Location
from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.containers.transport import errors_prefixed_by, locate
from llme_dask.formats.readers.fingerprints import files_read


def refuse_overwriting(written: Iterable[Location | None], read: Iterable[Source | Location | None]) -> None:
    """Raise `LlmeError` if a file to be written is one that is read, or another that is written.

    A `Source` stands for all its files, such as its word lists. Links are followed, and `None` is skipped.
    """
    taken: dict[Hashable, str] = {}
    for item in filter(None, read):
        for location in files_read(item) if isinstance(item, Source) else [os.fspath(item)]:
            taken[_identity(location)] = location
    for location in (os.fspath(item) for item in written if item):
        identity = _identity(location)
        if identity in taken:
            alias = "" if taken[identity] == location else f" (as {taken[identity]})"
            raise LlmeError(f"{location} is already an input or output of this command{alias}; write to another name")
        taken[identity] = location


def _identity(location: str) -> Hashable:
    with errors_prefixed_by(location):
        files, path = locate(location)
    if not isinstance(files, LocalFileSystem):
        return files.unstrip_protocol(path)
    try:
        status = Path(path).stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino
