"""The layout of an output folder: its marker, lock, work, versions and the pointer to the latest."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from filelock import FileLock, Timeout

from llme_dask.errors import LlmeError
from llme_dask.store.folder import PARTIAL_SUFFIX, Folder
from llme_dask.store.work import Work, are_sound

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_MARKER = "llme.json"
_LATEST = "LATEST"
_HARMLESS = {".DS_Store", "Thumbs.db", "lost+found", ".gitkeep"}


@dataclass(frozen=True)
class Output:
    root: Folder

    def claim(self) -> None:
        """Mark the folder as ours, unless someone else's files are in it."""
        try:
            if self.root.filesystem.isfile(self.root.url):
                raise LlmeError(f"{self.root.url} is a file; the output must be a folder")
            names = {name for name in self.root.sizes() if not name.endswith(PARTIAL_SUFFIX)} - _HARMLESS
            if names and _MARKER not in names:
                raise LlmeError(
                    f"{self.root.url} holds other files, such as {min(names)}; choose an empty or new folder"
                )
            self.root.write_json(_MARKER, {"written_by": "llme"})
        except OSError as error:
            raise LlmeError(f"cannot write to {self.root.url}: {error.strerror or error}") from None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's only writer. The system frees the lock of a run that dies."""
        lock = FileLock(self.root.path("lock"), timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise LlmeError(f"another run is writing to {self.root.url}") from None
        try:
            yield
        finally:
            lock.release()

    def work(self, stage: str, key: str) -> Work:
        folder = self.root / "work" / stage / key
        return Work(key, self.version(key) if stage == "publish" else folder, folder)

    def version(self, version_id: str) -> Folder:
        return self.root / "versions" / version_id

    def latest(self) -> Folder | None:
        version_id = (self.root.read_text(_LATEST) or "").strip()
        return self.version(version_id) if version_id else None

    def point_to(self, version: Folder) -> None:
        self.root.write_text(_LATEST, f"{version.name}\n", durable=True)


def find_version(location: Folder) -> Folder | None:
    """The version that a location means: itself, or the latest of an output folder."""
    if isinstance(manifest := location.read_json(MANIFEST), dict) and "format_version" in manifest:
        return location
    return Output(location).latest()


def read_manifest(version: Folder) -> dict[str, Any]:
    manifest = version.read_json(MANIFEST)
    if not isinstance(manifest, dict):
        raise LlmeError(f"{version.url} has no readable {MANIFEST}; run the merge again to rebuild it")
    if manifest["format_version"] > FORMAT_VERSION:
        raise LlmeError(f"{version.url} has format version {manifest['format_version']}; upgrade llme to read it")
    return manifest


def whole_manifest(version: Folder) -> dict[str, Any] | None:
    """The manifest, if it and every file that it lists are sound."""
    manifest = version.read_json(MANIFEST)
    return manifest if manifest and are_sound(version, manifest["files"]) else None
