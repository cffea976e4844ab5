"""From a path or URL to a stream of bytes, out of any archive and decompressed."""

import io
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from fsspec.compression import compr
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from llme_dask.errors import LlmeError
from llme_dask.formats.containers.transport import errors_prefixed_by, file_name, is_web, locate
from llme_dask.formats.rows import BLOCK_BYTES

_HEAD_BYTES = 1 << 16
_NOT_DATA = re.compile(r"/$|^__MACOSX/|(^|/)(\.[^/]*|(readme|licen[cs]e)(\.\w+)?)$", re.IGNORECASE)
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)


@dataclass(frozen=True)
class Opened:
    """A decompressed file. `head` is a copy of its first bytes; `stream` still starts at the beginning."""

    stream: IO[bytes]
    head: bytes
    name: str
    size: int | None
    is_plain: bool = False  # The file is stored as it is, and any range of it can be fetched.
    local_path: Path | None = None

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """The file itself, or a temporary copy, for the libraries that need a path."""
        if self.local_path:
            yield self.local_path
            return
        with tempfile.TemporaryDirectory(prefix="llme-") as folder:
            copy = Path(folder, "copy")
            with copy.open("wb") as file:
                shutil.copyfileobj(self.stream, file, BLOCK_BYTES)
            yield copy

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """The file itself, or a temporary copy, for the formats that are not read front to back."""
        if self.is_plain:
            yield self.stream
        else:
            with self.on_disk() as path, path.open("rb") as copy:
                yield copy


def is_tar(location: str) -> bool:
    return bool(_TAR.search(file_name(location)))


def suffix_and_codec(name: str) -> tuple[str, str | None]:
    """The suffix under any compression, in lower case, and that compression."""
    codec = _codec_of(name)
    return Path(Path(name).stem if codec else name).suffix.lower(), codec


def content_suffix(location: str) -> str:
    """The suffix that says what a file holds. For an archive, it is that of the one file inside."""
    suffix, codec = suffix_and_codec(file_name(location))
    if codec != "zip" and not is_tar(location):
        return suffix
    with errors_prefixed_by(location), open_file(location) as file:
        return file.suffix


def is_packed(location: str) -> bool:
    """Whether the name is that of an archive or a compressed file."""
    return is_tar(location) or bool(_codec_of(file_name(location)))


@contextmanager
def open_file(location: str, member: str | None = None) -> Iterator[Opened]:
    """Open a file, or one `member` of an archive. Its name says how it is packed."""
    with ExitStack() as stack:
        file = _stored(location, stack)
        if is_tar(location):
            file = _tar_member(stack.enter_context(file.seekable()), member, stack)
        elif file.suffix == ".zip":
            file = _zip_member(stack.enter_context(file.seekable()), member, stack)
        elif member:
            raise LlmeError("--member is for zip and tar archives, and this is not one")
        codec = _codec_of(file.name)
        if codec not in (None, "zip"):
            name = Path(file.name).stem
            if codec == "gzip" and is_web(location) and not file.head.startswith(b"\x1f\x8b"):
                file = replace(file, name=name)  # It was served with Content-Encoding, which the client undoes.
            elif codec == "zstd":
                file = _streamed(stack.enter_context(pa.CompressedInputStream(file.stream, "zstd")), name)
            else:
                file = _streamed(stack.enter_context(compr[codec](file.stream, mode="rb")), name)
        yield file


@contextmanager
def open_plain(location: str) -> Iterator[IO[bytes]]:
    """Open a file that `is_plain` to read ranges of it, fetching nothing else."""
    files, path = locate(location)
    with files.open(path, "rb", cache_type="none") as stream:
        yield stream


def _codec_of(name: str) -> str | None:
    # fsspec knows Zstandard only if another package is installed, but pyarrow has it built in.
    return "zstd" if name.lower().endswith(".zst") else infer_compression(name)


def _stored(location: str, stack: ExitStack) -> Opened:
    files, path = locate(location)
    name = file_name(location)
    is_local = isinstance(files, LocalFileSystem)
    # fsspec's own opener seeks, which a pipe cannot.
    stream = stack.enter_context(Path(path).open("rb") if is_local else files.open(path, "rb"))  # noqa: SIM115
    if is_web(location) or not stream.seekable():
        return _streamed(stream, name)
    head = stream.read(_HEAD_BYTES)
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    return Opened(stream, head, name, size, is_plain=True, local_path=Path(path) if is_local else None)


def _streamed(stream: Any, name: str, size: int | None = None) -> Opened:
    # `peek` reads only once, and a server may answer a read in part; the inner reader waits for the rest.
    inner: Any = io.BufferedReader(stream)
    buffered = io.BufferedReader(inner, _HEAD_BYTES)
    return Opened(buffered, buffered.peek(), name, size)


def _zip_member(stream: IO[bytes], member: str | None, stack: ExitStack) -> Opened:
    archive = stack.enter_context(zipfile.ZipFile(stream))
    entry = archive.getinfo(_choose_member(archive.namelist(), member))
    return _streamed(stack.enter_context(archive.open(entry)), entry.filename, entry.file_size)


def _tar_member(stream: IO[bytes], member: str | None, stack: ExitStack) -> Opened:
    archive = stack.enter_context(tarfile.open(fileobj=stream))  # noqa: SIM115
    entries = {}
    for entry in filter(tarfile.TarInfo.isfile, archive):
        entries[entry.name] = entry
        if entry.name == member:
            break  # A tar has no table of contents, so listing the rest would read it all.
    entry = entries[_choose_member(list(entries), member)]
    return _streamed(archive.extractfile(entry), entry.name, entry.size)


def _choose_member(names: list[str], wanted: str | None) -> str:
    if wanted in names:
        return wanted
    members = [name for name in names if not _NOT_DATA.search(name)]
    matches = [name for name in members if wanted in (None, Path(name).name)]
    if len(matches) == 1:
        return matches[0]
    if not members:
        raise LlmeError("the archive holds no file of data")
    listing = ", ".join(map(repr, members[:20])) + (", ..." if len(members) > 20 else "")
    fault = f"has no single member {wanted!r}" if wanted else f"has {len(members)} members"
    raise LlmeError(f"the archive {fault}; choose one of {listing} with --member")
