"""The layout of an output folder: its marker, lock, work, versions and the pointer to the latest."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

from llme_dask.errors import LlmeError
from llme_dask.store.folder import Folder, is_partial, storage_fault
from llme_dask.store.locks import BusyError, Permit, exclusive
from llme_dask.store.manifest import MANIFEST
from llme_dask.store.work import Work

HELD_BACK = "held-back.txt"  # in a version that was held back: the reason
# The users' texts can be read from the work of these stages: the samples, their vectors and the token counts.
PRIVATE_STAGES = ("texts", "teach", "pairs", "translations", "tokens")
_MARKER = "llme.json"
_MARK = {"written_by": "llme"}
_LATEST = "LATEST"
_HISTORY = "history.txt"
_HARMLESS = {".DS_Store", "Thumbs.db", "lost+found", ".gitkeep"}


class HeldBackError(LlmeError):
    """A finished version was left unpublished."""

    def __init__(self, message: str, version: Folder | None = None) -> None:
        super().__init__(message)
        self.version = version


@dataclass(frozen=True)
class Output:
    root: Folder
    permit: Permit | None = None

    @property
    def is_claimed(self) -> bool:
        return self.root.read_json(_MARKER) == _MARK

    def claim(self) -> None:
        """Mark the folder as ours, unless someone else's files are in it."""
        url = self.root.url
        if not self.root.is_local and (not url.startswith("s3://") or set(url) & set("*?[")):
            raise LlmeError(f"cannot write to {url}: the output must be a folder, or an s3:// URL without * ? or [")
        with self._explaining():
            if self.is_claimed:
                return
            if self.root.filesystem.isfile(url.rstrip("/")):
                raise LlmeError(f"{url} is a file; the output must be a folder")
            names = {name for name in self.root.sizes() if not is_partial(name)} - _HARMLESS
            if names and not self.is_claimed:  # a run beside this one may just have claimed it
                raise LlmeError(f"{url} holds other files, such as {min(names)}; choose an empty or new folder")
            self.root.write_json(_MARKER, _MARK, durable=True)

    @contextmanager
    def locked(self) -> Iterator["Output"]:
        """Be the folder's only writer. What is written through the yielded `Output` stops with the lock."""
        with ExitStack() as stack:
            with self._explaining():
                permit = stack.enter_context(exclusive(self.root))
            yield replace(self, permit=permit)

    @contextmanager
    def locked_for_run(self) -> Iterator["Output"]:
        """As `locked`. It removes the private work that a killed run left, and its own however the block ends."""
        with ExitStack() as after_unlocking, self.locked() as output:
            output.remove_private_work()
            after_unlocking.callback(self._lock_and_remove_private_work)
            yield output

    def _lock_and_remove_private_work(self) -> None:
        """A stopped run's tasks may write for as long as its lock lasts, so the removal takes a lock of its own."""
        if self.private_work():
            with suppress(BusyError), self.locked() as output:  # a run that came between removes the work itself
                output.remove_private_work()

    def private_work(self) -> list[Folder]:
        """The folders of `PRIVATE_STAGES` that exist."""
        work = self.root / "work"
        return [work / stage for stage in sorted(work.sizes()) if stage in PRIVATE_STAGES]

    def remove_private_work(self) -> None:
        """The caller holds the lock."""
        for folder in self.private_work():
            (self.root / "work").remove(folder.name)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or str(error).removeprefix(f"{self.root.url}: ")
            raise type(storage_fault(error, self.root.url))(f"cannot write to {self.root.url}: {cause}") from error

    def check_permit(self) -> None:
        if self.permit:
            self.permit.check()

    def work(self, stage: str, key: str) -> Work:
        folder = self.root / "work" / stage / key
        return Work(key, folder, folder, self.permit)

    def version(self, version_id: str) -> Folder:
        return self.root / "versions" / version_id

    def latest(self) -> Folder | None:
        version_id = (self.root.read_text(_LATEST) or "").strip()
        return self.version(version_id) if version_id else None

    def history(self) -> list[str]:
        """The versions that have been the latest, most recently first."""
        latest = self.latest()
        names = (self.root.read_text(_HISTORY) or "").split()
        if latest:
            names.insert(0, latest.name)
        return list(dict.fromkeys(names))

    def point_to(self, version: Folder) -> None:
        """Make `version` the latest."""
        history = self.history()
        if history[:1] == [version.name] and self.latest():
            return
        self.check_permit()
        self.root.write_text(_HISTORY, "".join(f"{name}\n" for name in history), durable=True)
        self.root.write_text(_LATEST, f"{version.name}\n", durable=True)
        version.remove(HELD_BACK)


def output_of(version: Folder) -> Output | None:
    """The output folder that a version lies in. One that was copied elsewhere has none."""
    root, _, name = version.url.rstrip("/").rpartition("/versions/")
    output = Output(Folder(root))
    return output if name == version.name and output.latest() else None


def find_version(location: Folder) -> Folder | None:
    """The version that a location means: itself, or the latest of an output folder."""
    manifest = location.read_json(MANIFEST)
    if isinstance(manifest, dict) and "format_version" in manifest:
        return location
    return Output(location).latest()
