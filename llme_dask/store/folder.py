"""A folder on a disk or an object store, whose files appear whole or not at all."""

import errno
import json
import math
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import fsspec
import numpy as np

from llme_dask.errors import LlmeError, TransientError
from llme_dask.store.cache import current_cache
from llme_dask.store.npy_headers import map_array, read_header

_PARTIAL_SUFFIX = ".partial"
_NPY_HEADER = range(256)
_LASTING_FAULTS = (PermissionError, IsADirectoryError, NotADirectoryError)
# Each mapping of a page counts as memory again, so threads share one.
_mappings: WeakValueDictionary[tuple[Path, int, int], np.ndarray] = WeakValueDictionary()
# Called before each file is opened. A task whose run is over raises here, and so stops early.
before_reading: ContextVar[Callable[[], None]] = ContextVar("llme_before_reading", default=lambda: None)


def partial_name(name: str, tag: str) -> str:
    """What the file `name` is called while it is being written."""
    return f".{name}.{tag}{_PARTIAL_SUFFIX}"


def is_partial(name: str) -> bool:
    return name.startswith(".") and name.endswith(_PARTIAL_SUFFIX)


def storage_fault(error: OSError, url: str) -> LlmeError:
    """The error to report for a failed read or write under `url`. A path or a permission will not mend itself."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        where = url if "://" not in url else f"{url} or a scratch folder"
        return TransientError(f"the disk is full at {where}; free some space and run again to resume")
    if isinstance(error, _LASTING_FAULTS) or error.errno == errno.EROFS:
        return LlmeError(str(error) if error.filename else f"{url}: {error}")
    return TransientError(f"{error}; run again to resume")


@dataclass(frozen=True)
class Folder:
    url: str

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.url.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return self.url.rstrip("/").rpartition("/")[2]

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def filesystem(self) -> Any:
        if self.is_local:
            return fsspec.filesystem("file")
        try:
            return fsspec.url_to_fs(self.url, use_listings_cache=False)[0]
        except (ImportError, ValueError) as error:
            advice = "s3:// needs s3fs: pip install 'llme-dask[s3]'" if self.url.startswith("s3://") else error
            raise LlmeError(f"cannot open {self.url}: {advice}") from None

    @contextmanager
    def translating_errors(self) -> Iterator[Any]:
        """The file system. A store's client has faults of its own, which become `OSError`."""
        filesystem = self.filesystem
        try:
            yield filesystem
        except (OSError, LlmeError):
            raise
        except Exception as error:
            if self.is_local:
                raise
            raise OSError(f"{self.url}: {error}") from error

    def sizes(self) -> dict[str, int]:
        """The size of everything directly inside, by name; nothing if the folder is not there."""
        return {name: entry["size"] for name, entry in self.entries().items()}

    def entries(self) -> dict[str, dict[str, Any]]:
        """What the file system says of everything directly inside, by name."""
        try:
            with self.translating_errors() as filesystem:
                entries = filesystem.ls(self.url, detail=True)
        except FileNotFoundError:
            return {}
        # A console's "create folder" leaves an object named like the folder itself.
        inside = (entry for entry in entries if not (entry["type"] == "file" and entry["name"].endswith("/")))
        return {entry["name"].rstrip("/").rpartition("/")[2]: entry for entry in inside}

    def has(self, name: str) -> bool:
        """Unlike fsspec's `exists`, this does not take an unreachable store for a missing file."""
        try:
            with self.translating_errors() as filesystem:
                filesystem.info((self / name).url)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def remove(self, name: str) -> None:
        """Delete a file, or a folder and all in it."""
        url = (self / name).url
        with suppress(FileNotFoundError), self.translating_errors() as filesystem:
            if not self.is_local:
                filesystem.rm(url, recursive=True)
                # s3fs drops the errors of a bulk delete. Deleting what is left one by one raises them.
                for left in filesystem.find(url):
                    filesystem.rm_file(left)
            elif Path(url).is_dir() and not Path(url).is_symlink():
                shutil.rmtree(url)
            else:
                Path(url).unlink()

    def make_read_only(self) -> None:
        """Refuse writes in place to the files inside, which would kill a process that has one mapped.

        They can still be replaced and deleted. Objects, and open files on Windows, cannot change in place anyway.
        """
        if not self.is_local or os.name != "posix":
            return
        for name in self.sizes():
            path = Path(self.url, name)
            with suppress(OSError):  # not every file system has modes
                if path.is_file():
                    path.chmod(path.stat().st_mode & ~0o222)

    @contextmanager
    def writing(self, name: str, *, durable: bool = False, cached: bool = False) -> Iterator[Path]:
        """Give a local path to write to. The file takes its name only if the block ends well.

        A `durable` file survives a power cut. A `cached` object need not be downloaded to be read here.
        """
        url = (self / name).url
        if self.is_local:
            Path(self.url).mkdir(parents=True, exist_ok=True)
            partial = Path(self.url, partial_name(name, uuid.uuid4().hex))
        else:
            partial = current_cache().new_path(url)
        try:
            yield partial
            if self.is_local:
                _rename(partial, Path(url), durable)
                return
            with self.translating_errors() as filesystem:
                filesystem.put_file(str(partial), url)
                if cached:
                    current_cache().keep(filesystem, url, partial)
        finally:
            partial.unlink(missing_ok=True)

    def path(self, name: str) -> Path:
        """A local path to read from. An object is downloaded on first use."""
        before_reading.get()()
        if self.is_local:
            return Path(self.url, name)
        with self.translating_errors() as filesystem:
            return current_cache().fetch(filesystem, (self / name).url)

    def array(self, name: str, *, shared: bool = True) -> np.ndarray:
        """Map `name`.npy, read-only. A mapping that is not `shared` ends with its own last use."""
        return self.rows(name, None, shared=shared)

    def rows(self, name: str, span: slice | None, *, shared: bool = False) -> np.ndarray:
        """As `array`, for a range of its rows. Of an object, only they are downloaded."""
        try:
            path = self.path(f"{name}.npy") if self.is_local or span is None else self._path_of_rows(name, span)
            mapping = self._shared_mapping(path) if shared else map_array(path)
        except (ValueError, EOFError) as error:
            raise OSError(f"{(self / name).url}.npy is cut short or damaged") from error
        return mapping if span is None else mapping[span]

    def _shared_mapping(self, path: Path) -> np.ndarray:
        status = path.stat()
        changed = status.st_mtime_ns if self.is_local else 0  # an object's local copy changes only by filling up
        identity = (path, status.st_ino, changed)
        mapping = _mappings.get(identity)
        if mapping is None:
            mapping = _mappings.setdefault(identity, map_array(path))
        return mapping

    def _path_of_rows(self, name: str, span: slice) -> Path:
        before_reading.get()()
        url = (self / f"{name}.npy").url
        cache = current_cache()
        with self.translating_errors() as filesystem:
            path = cache.fetch(filesystem, url, _NPY_HEADER)
        with path.open("rb") as file:
            shape, _, dtype = read_header(file)
            header_bytes = file.tell()
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        start = header_bytes + int(span.start) * row_bytes
        stop = header_bytes + int(span.stop) * row_bytes
        with self.translating_errors() as filesystem:
            return cache.fetch(filesystem, url, range(start, stop))

    def read_text(self, name: str) -> str | None:
        try:
            with self.translating_errors() as filesystem:
                content = filesystem.cat_file((self / name).url)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return str(content, "utf-8", "replace")

    def write_text(self, name: str, text: str, *, durable: bool = False) -> None:
        with self.writing(name, durable=durable) as path:
            path.write_text(text, "utf-8")

    def read_json(self, name: str) -> Any:
        """The file's value, or None if it is missing or damaged."""
        try:
            return json.loads(self.read_text(name) or "null")
        except ValueError:
            return None

    def write_json(self, name: str, value: Any, *, durable: bool = False) -> None:
        self.write_text(name, json.dumps(value, indent=1), durable=durable)


def sync_file(path: Path) -> None:
    """Wait until a file's content is on the disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _rename(partial: Path, target: Path, durable: bool) -> None:
    if durable:
        sync_file(partial)
    partial.replace(target)
    if durable:
        with suppress(OSError):  # not every file system can sync a folder
            folder = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
