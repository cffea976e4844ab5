"""From a path or URL to a stream of bytes. Transport and decompression are left to fsspec and zipfile."""

import io
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import fsspec
from fsspec.compression import compr
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from llme_dask.config.locations import without_secrets
from llme_dask.errors import LlmeError
from llme_dask.formats.rows import BLOCK_BYTES

_HEAD_BYTES = 1 << 16
_NOT_DATA = re.compile(r"/$|^__MACOSX/|(^|/)(\.[^/]*|(readme|licen[cs]e)(\.\w+)?)$", re.IGNORECASE)


@dataclass
class Opened:
    """A decompressed file. `head` is a copy of its first bytes; `stream` still starts at the beginning."""

    stream: IO[bytes]
    head: bytes
    name: str
    size: int | None
    plain_path: Path | None

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """The file itself, or a temporary copy, for the formats that are not read front to back."""
        if self.plain_path:
            yield self.plain_path
            return
        with tempfile.TemporaryDirectory(prefix="llme-") as folder:
            with (copy := Path(folder, "copy")).open("wb") as file:
                shutil.copyfileobj(self.stream, file, BLOCK_BYTES)
            yield copy


class _Rewound(io.RawIOBase):
    """Puts the head back in front of a stream that cannot seek."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or self._rest.readinto(buffer)  # type: ignore[attr-defined]


def is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def locate(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    if "://" not in location:
        return LocalFileSystem(), str(Path(location).expanduser().absolute())
    if is_web(location):
        from aiohttp import ClientTimeout

        # aiohttp's default gives up on any download after five minutes.
        client = {"timeout": ClientTimeout(sock_connect=30, sock_read=300), "trust_env": True}
        return fsspec.filesystem("http", block_size=0, client_kwargs=client), location
    try:
        return fsspec.url_to_fs(location, use_listings_cache=False)
    except ImportError:
        if location.startswith("s3"):
            raise LlmeError("s3:// needs s3fs: pip install 'llme-dask[s3]'") from None
        raise


def exists(location: str) -> bool:
    files, path = locate(location)
    return bool(files.exists(path))


@contextmanager
def errors_prefixed_by(location: str) -> Iterator[None]:
    """Name the file in whatever goes wrong. Transports, codecs and parsers share no base exception."""
    label = without_secrets(location)
    try:
        yield
    except LlmeError as error:
        raise LlmeError(f"{label}: {error}") from error.__cause__
    except EOFError as error:
        raise LlmeError(f"{label}: the compressed data is truncated; fetch the file again") from error
    except Exception as error:
        raise LlmeError(f"{label}: {without_secrets(_cause(error))}") from error


def _cause(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        # fsspec reports every failed request as a missing file.
        reason = error.__cause__
        if status := getattr(reason, "status", None):
            return f"the server answered {status} {getattr(reason, 'message', '')}"
        return "no such file or folder" + (f" ({reason})" if reason else "")
    if isinstance(error, zipfile.BadZipFile):
        return f"the zip archive is truncated or damaged ({error})"
    return getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"


@contextmanager
def open_file(location: str, member: str | None = None) -> Iterator[Opened]:
    files, path = locate(location)
    name = Path(urlsplit(path).path if is_web(location) else path).name
    plain_path = Path(path) if isinstance(files, LocalFileSystem) and Path(path).is_file() else None
    with ExitStack() as stack:
        stream: Any
        if isinstance(files, LocalFileSystem):
            # fsspec's own opener seeks, which a pipe cannot.
            stream = stack.enter_context(Path(path).open("rb"))
            size = plain_path.stat().st_size if plain_path else None
        else:
            stream = stack.enter_context(files.open(path, "rb"))
            size = None if is_web(location) else stream.size
        if infer_compression(name) == "zip":
            if is_web(location):
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, copy, BLOCK_BYTES)
                stream = copy
            archive = stack.enter_context(zipfile.ZipFile(stream))
            entry = archive.getinfo(_choose_member(archive.namelist(), member))
            stream, name, size = stack.enter_context(archive.open(entry)), entry.filename, entry.file_size
            plain_path = None
        elif member:
            raise LlmeError("--member is for zip archives, and this is not one")
        if (codec := infer_compression(name)) not in (None, "zip"):
            stream = stack.enter_context(compr[codec](stream, mode="rb"))
            name, size, plain_path = Path(name).stem, None, None
        head = b""
        while len(head) < _HEAD_BYTES and (more := stream.read(_HEAD_BYTES - len(head))):
            head += more
        yield Opened(io.BufferedReader(_Rewound(head, stream)), head, name, size, plain_path)


def _choose_member(names: list[str], wanted: str | None) -> str:
    if wanted in names:
        return wanted
    members = [name for name in names if not _NOT_DATA.search(name)]
    matches = [name for name in members if wanted in (None, Path(name).name)]
    if len(matches) == 1:
        return matches[0]
    if not members:
        raise LlmeError("the archive holds no vector file")
    listing = ", ".join(map(repr, members[:20])) + (", ..." if len(members) > 20 else "")
    fault = f"has no single member {wanted!r}" if wanted else f"has {len(members)} members"
    raise LlmeError(f"the archive {fault}; choose one of {listing} with --member")
