"""A stage's files: partitions with receipts, under a fingerprint of what they depend on."""

import hashlib
import json
import os
import posixpath
import shutil
from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
import xxhash

from llme_dask.kernels.rows import row_ranges
from llme_dask.store.folder import Folder, is_partial, sync_file
from llme_dask.store.locks import Permit

_DONE = "done.json"
_DELETING_THREADS = 8


class FileEntry(TypedDict):
    bytes: int
    xxh3: str
    etag: NotRequired[str]  # what an object store called this content when it took it
    folder: NotRequired[str]  # the relative path of another version's folder, if the file lies there


Files = dict[str, FileEntry]


def key_of(*dependencies: Any) -> str:
    """Fingerprint plain values."""
    return hashlib.sha256(json.dumps(dependencies, sort_keys=True).encode()).hexdigest()[:20]


def content_of(files: Files) -> dict[str, Any]:
    """What the files hold, without what depends on where they lie."""
    return {name: {"bytes": file["bytes"], "xxh3": file["xxh3"]} for name, file in files.items()}


def folder_of(folder: Folder, file: FileEntry) -> Folder:
    """Where a file that `folder` lists really lies."""
    if "folder" not in file:
        return folder
    scheme, separator, path = folder.url.rpartition("://")
    return Folder(scheme + separator + posixpath.normpath(f"{path}/{file['folder']}"))


def _checksum(file: Any) -> str:
    with file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def are_sound(folder: Folder, files: Files) -> bool:
    """Whether the files are as they were written. An object whose ETag has not changed need not be read."""
    entries_in = cache(Folder.entries)

    def is_sound(name: str, file: FileEntry) -> bool:
        holder = folder_of(folder, file)
        if holder.is_local:
            return _checksum(holder.path(name).open("rb")) == file["xxh3"]
        found = entries_in(holder)
        if name not in found or found[name]["size"] != file["bytes"]:
            return False
        if "etag" in file and file["etag"] == found[name].get("ETag"):
            return True
        with holder.translating_errors() as filesystem:
            return _checksum(filesystem.open((holder / name).url)) == file["xxh3"]

    try:
        return all(is_sound(name, file) for name, file in files.items())
    except FileNotFoundError:
        return False


@dataclass(frozen=True)
class Work:
    """Where one stage keeps its `files`, and the `receipts` that vouch for them (usually the same folder)."""

    key: str
    files: Folder
    receipts: Folder
    permit: Permit | None = None

    def check_permit(self) -> None:
        if self.permit:
            self.permit.check()

    def write_receipt(self, name: str, receipt: dict[str, Any]) -> None:
        self.check_permit()
        self.receipts.write_json(name, receipt)

    def receipt(self, name: str = _DONE) -> dict[str, Any] | None:
        """A partition's receipt, or the whole stage's, if every file that it lists is sound."""
        receipt = self.receipts.read_json(name)
        return receipt if receipt and are_sound(self.files, receipt["files"]) else None

    def finish(self, record: dict[str, Any]) -> None:
        self.write_receipt(_DONE, record)

    def discard(self, prefixes: Iterable[str] = (), keep: Container[str] = ()) -> None:
        """Delete the files and receipts whose names start so, and whatever a killed writer left half written."""
        self.check_permit()
        starts = tuple(prefixes)
        # Freeing gigabytes of cached pages takes seconds, and so do many requests to S3, while every worker waits.
        with ThreadPoolExecutor(_DELETING_THREADS) as pool:
            for folder in {self.files, self.receipts}:
                names = [n for n in folder.sizes() if (n.startswith(starts) and n not in keep) or is_partial(n)]
                list(pool.map(folder.remove, names))


@dataclass
class Part:
    """One task's way to write files. It notes each one's size and checksum, for the task's receipt."""

    work: Work
    name: str
    written: Files = field(default_factory=dict)

    @contextmanager
    def writing(self, file_name: str, *, durable: bool = False) -> Iterator[Path]:
        """A `durable` file outlasts a power cut, once a manifest has been written durably into its folder."""
        files = self.work.files
        with files.writing(file_name, cached=True) as path:
            yield path
            if durable and files.is_local:
                sync_file(path)
            entry = FileEntry(bytes=path.stat().st_size, xxh3=_checksum(path.open("rb")))
            self.work.check_permit()
        if not files.is_local:
            with files.translating_errors() as filesystem:
                entry["etag"] = filesystem.info((files / file_name).url)["ETag"]
        self.written[file_name] = entry

    def share(self, file_name: str, source: Folder, file: FileEntry) -> None:
        """Take over a file that `source` lists. On a disk it is a hard link, and on an object store a reference."""
        files = self.work.files
        holder = folder_of(source, file)
        entry = file.copy()
        if files.is_local:
            entry.pop("folder", None)
            with files.writing(file_name) as path:
                _link_or_copy(holder.path(file_name), path)
                self.work.check_permit()
        else:
            entry["folder"] = posixpath.relpath(holder.url, files.url)
        self.written[file_name] = entry

    def save(self, name: str, array: np.ndarray) -> None:
        self.save_blocks(name, array.shape, array.dtype, [array])

    def save_durably(self, name: str, array: np.ndarray) -> None:
        """For a version's own files, which must outlast a power cut."""
        with self.writing(f"{name}.npy", durable=True) as path, path.open("wb") as file:
            np.save(file, array)

    def save_blocks(self, name: str, shape: tuple[int, ...], dtype: Any, blocks: Iterable[np.ndarray]) -> None:
        """Stream `name`.npy. Plain writes, since a mapped file on a full disk kills the process."""
        header = {"descr": np.lib.format.dtype_to_descr(np.dtype(dtype)), "fortran_order": False, "shape": shape}
        with self.writing(f"{name}.npy") as path, path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for block in blocks:
                file.write(np.ascontiguousarray(block, dtype).reshape(-1).view(np.uint8).data)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has hard links
        shutil.copyfile(source, target)
        sync_file(target)


@dataclass(frozen=True)
class RowParts:
    """One tall array, stored as `part-NNNNN.npy` files of at most `size` rows, or cut at the given `starts`.

    Readers map one file at a time, since the touched pages of a mapped file count as memory.
    """

    files: Folder
    count: int
    size: int
    starts: tuple[int, ...] = ()
    prefix: str = "part"

    @classmethod
    def cut_as(cls, files: Folder, spans: Sequence[slice]) -> "RowParts":
        """With these consecutive spans as its parts."""
        if not spans:
            return cls(files, 0, 1)
        largest = max(span.stop - span.start for span in spans)
        starts = tuple(span.start for span in spans)
        return cls(files, spans[-1].stop, largest, starts)

    @cached_property
    def ranges(self) -> dict[str, slice]:
        """Each part's rows, by its name."""
        if self.starts:
            spans = [slice(start, stop) for start, stop in pairwise([*self.starts, self.count])]
        else:
            spans = row_ranges(self.count, self.size)
        return {f"{self.prefix}-{number:05}": span for number, span in enumerate(spans)}

    def each(self, rows: slice | None = None) -> Iterator[tuple[slice, np.ndarray]]:
        """Each part's share of a range of rows, or of all: its span, and its values."""
        rows = rows or slice(0, self.count)
        for name, span in self.ranges.items():
            start = max(span.start, rows.start)
            stop = min(span.stop, rows.stop)
            if start < stop:
                within_part = slice(start - span.start, stop - span.start)
                yield slice(start, stop), self.files.rows(name, within_part, shared=True)

    def read(self, rows: slice | None = None) -> np.ndarray:
        """A copy of a range of rows, or of all."""
        return self.take(np.arange(rows.start, rows.stop) if rows else np.arange(self.count))

    def holding(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each part that holds some of `rows`: a range of its values, their places in `rows`, and in that."""
        names = list(self.ranges)
        starts = np.array([span.start for span in self.ranges.values()])
        parts = (np.searchsorted(starts, rows, side="right") - 1).astype(np.min_scalar_type(len(starts)))
        order = np.argsort(parts, kind="stable")
        ends = np.cumsum(np.bincount(parts))
        for number, places in enumerate(np.split(order, ends[:-1])):
            if len(places):
                own = rows[places] - starts[number]
                span = slice(own.min(), own.max() + 1)
                yield self.files.rows(names[number], span, shared=True), places, own - span.start

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Gather rows."""
        taken = None
        for stored, places, own in self.holding(rows):
            if taken is None:
                taken = np.empty((len(rows), *stored.shape[1:]), stored.dtype)
            if places[-1] - places[0] + 1 == len(places):
                np.take(stored, own, axis=0, out=taken[places[0] : places[-1] + 1], mode="clip")
            else:
                taken[places] = stored[own]
        return self.files.array(f"{self.prefix}-00000")[:0].copy() if taken is None else taken
