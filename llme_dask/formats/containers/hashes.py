"""Tells whether a file's content has changed, without reading it again where that can be avoided."""

import hashlib
import time
from functools import lru_cache
from pathlib import Path
from typing import Any

import fsspec
import xxhash
from fsspec.implementations.local import LocalFileSystem

from llme_dask.errors import without_secrets
from llme_dask.formats.containers.transport import is_web, locate, refuse_pipe

_SETTLED_SECONDS = 2
# What S3 and HTTP, Azure, Google Cloud Storage and the Hugging Face Hub call an object's revision.
_REVISION_KEYS = ("ETag", "etag", "md5Hash", "blob_id")


def fingerprint_of_file(location: str) -> str:
    files, path = locate(location)
    return fingerprint_of_entry(files, path, files.info(path))


def fingerprint_of_entry(files: fsspec.AbstractFileSystem, path: str, facts: dict[str, Any]) -> str:
    """The revision that the file system lists among the file's `facts`, or else a hash of its content."""
    if revision := next((facts[key] for key in _REVISION_KEYS if facts.get(key)), None):
        # A web server's tag is often just a time and a size, so it means something only at its own address.
        return f"{revision} {facts['size']} {without_secrets(path) if is_web(path) else ''}"
    if not isinstance(files, LocalFileSystem):
        return _of_content(files, path)
    refuse_pipe(path)
    status = Path(path).stat()
    # A second change within one tick of the file system's clock would leave the same times.
    if time.time() - max(status.st_mtime, status.st_ctime) < _SETTLED_SECONDS:
        return _of_content(files, path)
    return _of_settled_file(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(1024)
def _of_settled_file(path: str, stamp: tuple[int, ...]) -> str:
    return _of_content(LocalFileSystem(), path)


def _of_content(files: fsspec.AbstractFileSystem, path: str) -> str:
    with files.open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
