"""Finds the file system behind a path or URL, and turns its faults into messages."""

import re
import tarfile
import traceback
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

import fsspec
from fsspec.implementations.local import LocalFileSystem

from llme_dask.errors import LlmeError, TransientError, is_transient
from llme_dask.store.hub import disable_hub_telemetry

_PACKAGE = Path(__file__).parents[2]
_HUB_PATH = re.compile(r"(?:(dataset|space)s/)?([^/@]+/[^/@]+)(?:@([^/]+))?(.*)")
_MISTAKES = (ArithmeticError, AssertionError, AttributeError, LookupError, NameError, TypeError)


def is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def file_name(location: str) -> str:
    return Path(urlsplit(location).path if is_web(location) else location).name


def locate(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system that holds `location`, and the path in it. Listings are never cached."""
    if "://" not in location:
        return LocalFileSystem(), str(Path(location).expanduser().absolute())
    if is_web(location):
        return _on_the_web(location)
    if location.startswith("hf://"):
        return _on_the_hub(location.removeprefix("hf://").rstrip("/"))
    try:
        return fsspec.url_to_fs(location, use_listings_cache=False)
    except ImportError:
        if location.startswith("s3"):
            raise LlmeError("s3:// needs s3fs: pip install 'llme-dask[s3]'") from None
        raise


def exists(location: str) -> bool:
    return _kind_of(*locate(location)) is not None


def _kind_of(files: fsspec.AbstractFileSystem, path: str) -> str | None:
    """Say "file" or "directory", or None if there is no such thing."""
    try:
        return files.info(path)["type"]
    except OSError as error:
        if is_transient(error):
            raise
        return None


def is_folder(location: str) -> bool:
    with errors_prefixed_by(location):
        files, path = locate(location)
        return not is_web(location) and is_directory(files, path)


def is_directory(files: fsspec.AbstractFileSystem, path: str) -> bool:
    """As `files.isdir`, which would answer no when a server is busy."""
    return _kind_of(files, path) == "directory"


def is_cached_copy(location: str, files: fsspec.AbstractFileSystem) -> bool:
    """Whether the Hub was out of reach, so that `locate` gave its client's cache, which may lack some files."""
    return location.startswith("hf://") and isinstance(files, LocalFileSystem)


def refuse_pipe(location: str) -> None:
    """Refuse a pipe or a terminal, for a job that reads its input more than once."""
    if Path(location).exists() and not (Path(location).is_file() or Path(location).is_dir()):
        raise LlmeError(
            "this is a pipe or device, and the command reads its input more than once; "
            "save it to a file first, as `llme convert /dev/stdin FILE.parquet` does for vectors"
        )


def _on_the_web(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    from aiohttp import ClientTimeout

    # aiohttp's default gives up on any download after five minutes.
    client = {"timeout": ClientTimeout(sock_connect=30, sock_read=300), "trust_env": True}
    # A signature covers the URL as it is spelt, so only what cannot be sent at all is escaped.
    files = fsspec.filesystem(
        "http", block_size=0, encoded=True, client_kwargs=client | {"requote_redirect_url": False}
    )
    return files, quote(url, safe="%/:?#[]@!$&'()*+,;=|")


def _on_the_hub(path: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The Hugging Face Hub or, when it is out of reach, the copy in its client's cache."""
    from huggingface_hub import HfFileSystem, constants, snapshot_download

    disable_hub_telemetry()
    files = HfFileSystem(skip_instance_cache=True)
    try:
        files.resolve_path(path)
    except Exception as error:
        parts = _HUB_PATH.fullmatch(path)
        if parts and is_transient(error):
            kind, repo, revision, inside = parts.groups()
            with suppress(FileNotFoundError):
                folder = snapshot_download(repo, repo_type=kind, revision=revision, local_files_only=True)
                # What the cache lacks may yet be on the Hub, unless the user has said not to look there.
                if constants.HF_HUB_OFFLINE or Path(f"{folder}{inside}").exists():
                    return LocalFileSystem(), f"{folder}{inside}"
        raise
    return files, path


@contextmanager
def errors_prefixed_by(location: str) -> Iterator[None]:
    """Raise what goes wrong as an `LlmeError` or `TransientError` that names the file, unless it is a bug of ours.

    Transports, codecs and parsers share no base exception, so whatever a library raises counts as a fault of the file.
    """
    try:
        yield
    except Exception as error:
        if _is_our_mistake(error):
            raise
        kind = TransientError if is_transient(error) else LlmeError
        raise kind(f"{location}: {_cause(error)}") from error


def _is_our_mistake(error: Exception) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return isinstance(error, _MISTAKES) and _PACKAGE in Path(frame.f_code.co_filename).parents


def _cause(error: Exception) -> str:
    if isinstance(error, LlmeError):
        return str(error)
    if isinstance(error, EOFError):
        return "the compressed data is truncated; fetch the file again"
    # fsspec reports every failed request as a missing file.
    reason = error.__cause__ if isinstance(error, FileNotFoundError) else error
    if status := getattr(reason, "status", None):
        return f"the server answered {status} {getattr(reason, 'message', '')}"
    if isinstance(error, FileNotFoundError):
        if is_transient(error):
            return f"the server cannot be reached ({reason})"
        return "no such file or folder" + (f" ({reason})" if reason else "")
    if isinstance(error, tarfile.TarError):
        return "the tar archive is truncated or damaged"
    if isinstance(error, zipfile.BadZipFile):
        return f"the zip archive is truncated or damaged ({error})"
    return getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
