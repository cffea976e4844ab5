"""Writes one file that the user has named, whole or not at all."""

import glob
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from llme_dask.config.locations import Location, absolute
from llme_dask.store.folder import Folder, partial_name


@contextmanager
def writing_file(location: Location, *, durable: bool = False) -> Iterator[Path]:
    """As `Folder.writing`, for a path or URL. It also removes what a killed writer of the same file left."""
    parent, name = os.path.split(absolute(os.fspath(location).removeprefix("file://")))
    folder = Folder(parent)
    for earlier in Path(parent).glob(partial_name(glob.escape(name), "?" * 32)) if folder.is_local else ():
        with suppress(OSError), earlier.open("rb") as file:
            _lock(file)  # fails while its writer lives
            earlier.unlink()
    with folder.writing(name, durable=durable) as path, path.open("wb") as file:
        with suppress(OSError):  # not every file system has locks
            _lock(file)
        yield path


def _lock(file: IO[bytes]) -> None:
    """Hold a lock until the file is closed. Windows needs none, as it does not delete an open file."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
