"""A folder on a disk or an object store, whose files appear whole or not at all."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import fsspec
import numpy as np
import xxhash

PARTIAL_SUFFIX = ".partial"
# Each mapping of a page counts as memory again, so threads share one.
_mappings: WeakValueDictionary[tuple[Path, int, int], np.memmap] = WeakValueDictionary()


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
        return fsspec.url_to_fs(self.url, use_listings_cache=False)[0]

    def sizes(self) -> dict[str, int]:
        """The size of everything directly inside, by name; nothing if the folder is not there."""
        try:
            entries = self.filesystem.ls(self.url, detail=True)
        except FileNotFoundError:
            return {}
        return {entry["name"].rstrip("/").rpartition("/")[2]: entry["size"] for entry in entries}

    def remove(self, name: str) -> None:
        if self.filesystem.exists((self / name).url):
            self.filesystem.rm((self / name).url, recursive=True)

    @contextmanager
    def writing(self, name: str, *, durable: bool = False) -> Iterator[Path]:
        """Give a local path to write to. The file takes its name only if the block ends well."""
        target = self._on_disk(name)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{name}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
        try:
            yield partial
            if not self.is_local:
                self.filesystem.put_file(str(partial), (self / name).url)
                return
            if durable:
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def path(self, name: str) -> Path:
        """A local path to read from. An object is downloaded on first use."""
        if self.is_local:
            return self._on_disk(name)
        url = (self / name).url
        cache = Folder(str(self._on_disk(name).parent))
        cached = f"{xxhash.xxh3_64_hexdigest(self.filesystem.ukey(url).encode())}-{name}"
        if not cache.path(cached).exists():
            with cache.writing(cached) as partial, self.filesystem.open(url) as source, partial.open("wb") as file:
                shutil.copyfileobj(source, file, 1 << 24)
        return cache.path(cached)

    def _on_disk(self, name: str) -> Path:
        if self.is_local:
            return Path(self.url, name)
        return Path(tempfile.gettempdir(), "llme-cache", xxhash.xxh3_64_hexdigest(self.url.encode()), name)

    def array(self, name: str, *, shared: bool = True) -> np.ndarray:
        """Map `name`.npy, read-only. A mapping that is not `shared` ends with its own last use."""
        path = self.path(f"{name}.npy")
        if not shared:
            return np.load(path, mmap_mode="r").view(np.ndarray)
        status = path.stat()
        identity = (path, status.st_ino, status.st_mtime_ns)
        if (mapping := _mappings.get(identity)) is None:
            mapping = _mappings.setdefault(identity, np.load(path, mmap_mode="r"))
        return mapping.view(np.ndarray)

    def read_text(self, name: str) -> str | None:
        try:
            return str(self.filesystem.cat_file((self / name).url), "utf-8")
        except (FileNotFoundError, NotADirectoryError):
            return None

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
