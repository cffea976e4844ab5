"""An output folder's versions: listing them, going back to one, pinning one, and finding what can be deleted."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from llme_dask.config.locations import Location, absolute
from llme_dask.errors import LlmeError
from llme_dask.store.folder import Folder, is_partial
from llme_dask.store.identity import Identity, identity_of, same_identity
from llme_dask.store.manifest import (
    LANGUAGES,
    MANIFEST,
    Manifest,
    by_language,
    language_folders,
    read_manifest,
    whole_manifest,
)
from llme_dask.store.output import HELD_BACK, Output
from llme_dask.store.work import folder_of

_PINNED = "pinned.txt"  # in a version that `clean` must spare
_REJECTED = "rejected.json"  # by id, the identity of each version that the user went back from
_KEY = re.compile(r"[0-9a-f]{20}")
_VERSION_FILE = re.compile(rf"{MANIFEST}|{HELD_BACK}|{LANGUAGES}|(rotation|ranks|retired)\.npy|text.*\..+|part-\d+\..+")


class Version(NamedTuple):
    folder: Folder
    manifest: Manifest
    status: str  # latest, earlier, held back or unpublished
    reason: str | None  # why it was held back
    pinned: bool
    rejected: bool


class Leftover(NamedTuple):
    kind: str  # version, work or partial file
    folder: Folder
    sizes: dict[str, int]  # the files to delete, with the space that each frees
    whole: bool  # whether the folder goes too

    def delete(self) -> None:
        # A version without its manifest is no longer listed, so a half-deleted one is never offered.
        for name in sorted(self.sizes.keys() & {MANIFEST}) + ([] if self.whole else list(self.sizes)):
            self.folder.remove(name)
        if self.whole:
            Folder(self.folder.url.rpartition("/")[0]).remove(self.folder.name)


def existing_output(location: Location) -> Output:
    output = Output(Folder(absolute(location)))
    if not output.is_claimed:
        raise LlmeError(f"{location} is not an output folder of llme")
    return output


def version_folders(output: Output) -> Iterator[Folder]:
    """Those of unfinished versions too."""
    return _keyed(output.root / "versions")


def list_versions(output: Output) -> list[Version]:
    """The finished versions: the latest, then those published before it, then the others, newest first."""
    history = output.history()
    latest = output.latest()
    versions = []
    rejected = _rejected(output)
    for folder in version_folders(output):
        if isinstance(folder.read_json(MANIFEST), dict):
            reason = None if folder == latest else folder.read_text(HELD_BACK)
            status = "held back" if reason else "earlier" if folder.name in history else "unpublished"
            status = "latest" if folder == latest else status
            marks = folder.has(_PINNED), folder.name in rejected
            versions.append(Version(folder, read_manifest(folder), status, reason, *marks))
    versions.sort(key=lambda version: version.manifest["created"], reverse=True)
    return sorted(versions, key=lambda version: [*history, version.folder.name].index(version.folder.name))


def find_by_id(location: Folder, wanted: str) -> Folder:
    """The finished version whose id starts with `wanted`: one of an output folder's, or `location` itself."""
    folders = [location] if location.has(MANIFEST) else _keyed(location / "versions")
    found = [each for each in folders if wanted and each.name.startswith(wanted.lower()) and each.has(MANIFEST)]
    if len(found) != 1:
        fault = f"{len(found)} versions that start with" if found else "no version"
        raise LlmeError(f"{location.url} has {fault} {wanted!r}; `llme versions` lists them")
    return found[0]


def use_version(output: Output, wanted: str) -> Folder:
    """Make a version the latest. A step back rejects the versions that were published after it."""
    with output.locked() as held:
        version = find_by_id(held.root, wanted)
        if (manifest := whole_manifest(version)) is None:
            raise LlmeError(f"version {version.name} is damaged, so the latest stays as it is")
        before = _rejected(held)
        history = held.history()
        rejected = {name: each for name, each in before.items() if not same_identity(each, _identity(manifest))}
        if version.name in history and version.name not in before:
            for name in history[: history.index(version.name)]:
                with suppress(LlmeError):  # it was cleaned away, or is damaged
                    rejected[name] = _identity(read_manifest(held.version(name)))
        held.root.write_json(_REJECTED, rejected, durable=True)
        held.point_to(version)
    return version


def went_back_from(output: Output) -> str | None:
    """The id of the version that the user left for the latest one, if that was a step back."""
    history = output.history()
    return history[1] if len(history) > 1 and history[1] in _rejected(output) else None


def rejected_as(output: Output, manifest: Manifest) -> str | None:
    """The id of a version with the same inputs that the user went back from, if there is one."""
    identity = _identity(manifest)
    return next((name for name, rejected in _rejected(output).items() if same_identity(rejected, identity)), None)


def _rejected(output: Output) -> dict[str, Identity]:
    return output.root.read_json(_REJECTED) or {}


def _identity(manifest: Manifest) -> Identity:
    return identity_of(list(by_language(manifest).values()))


def pin_version(output: Output, wanted: str, pinned: bool) -> Folder:
    """It takes no lock, so that a service can pin its version while a run is in progress."""
    version = find_by_id(output.root, wanted)
    if pinned:
        version.write_text(_PINNED, "`llme clean` spares this version.\n", durable=True)
    else:
        version.remove(_PINNED)
    return version


def find_leftovers(output: Output, keep: int, *, unpublished: bool = False) -> list[Leftover]:
    """The versions after the first `keep`, and the work that no kept version was made from.

    Pinned versions stay, and those of `llme compare` go only if `unpublished`. The caller holds the lock.
    """
    if (latest := output.latest()) and whole_manifest(latest) is None:
        raise LlmeError(f"the latest version, {latest.name}, is damaged; run again or go back before cleaning")
    versions = list_versions(output)
    kept = [version for version in versions if version.status != "unpublished"][: max(keep, 1)]
    kept += [v for v in versions if v.pinned or (v.status == "unpublished" and not unpublished)]
    used = _work_of(output, [version.manifest for version in kept])
    needed = {url for version in kept for url in _file_urls(version)}
    counted = {inode for version in kept for entry in _files_in(version.folder).values() if (inode := entry.get("ino"))}
    leftovers = [_partial_files(output.root)]
    for folder in version_folders(output):
        if folder == latest or folder.has(_PINNED) or any(folder == version.folder for version in kept):
            leftovers.append(_partial_files(folder))
        else:
            leftovers.append(_unneeded_files(folder, needed, counted))
    for stage in sorted((output.root / "work").sizes()):
        for folder in _keyed(output.root / "work" / stage):
            leftovers.append(
                _partial_files(folder) if folder in used else Leftover("work", folder, folder.sizes(), True)
            )
    return [leftover for leftover in leftovers if leftover.sizes]


def _file_urls(version: Version) -> Iterator[str]:
    """Where each of a version's files lies. An update on an object store has some in earlier versions' folders."""
    manifests = by_language(version.manifest)
    for code, folder in language_folders(version.folder, version.manifest).items():
        for name, file in manifests[code]["files"].items():
            yield (folder_of(folder, file) / name).url


def _files_in(version: Folder) -> dict[str, dict[str, Any]]:
    """What the file system says of each file in a version's folder, at any depth, by its path from there."""
    with version.translating_errors() as filesystem:
        found = filesystem.find(version.url, detail=True)
    return {path.rpartition(f"/{version.name}/")[2]: entry for path, entry in found.items() if not path.endswith("/")}


def _unneeded_files(version: Folder, needed: set[str], counted: set[int]) -> Leftover:
    """A removed version's files, but for the `needed` URLs. One whose inode is `counted` already frees no space."""
    files = _files_in(version)
    sizes = {}
    for path, entry in files.items():
        top = path.partition("/")[0]
        if (_VERSION_FILE.fullmatch(top) or is_partial(top)) and (version / path).url not in needed:
            sizes[path] = 0 if entry.get("ino") in counted else entry["size"]
            if entry.get("ino"):
                counted.add(entry["ino"])
    return Leftover("version", version, sizes, whole=sizes.keys() == files.keys())


def remove_replaced_work(output: Output) -> None:
    """If the latest version is an update, remove older work of the stages that it ran, so that the folder stays small.

    The work of the version before it stays, so that an update can follow a step back. So does that of pinned versions,
    and of those that `llme compare` built. The caller holds the lock.
    """
    latest = output.latest()
    if latest is None or "update" not in (manifest := read_manifest(latest)):
        return
    history = output.history()
    kept = []
    for folder in version_folders(output):
        is_unpublished = folder.name not in history and not folder.has(HELD_BACK)
        if folder.name in history[:2] or is_unpublished or folder.has(_PINNED):
            with suppress(LlmeError):  # it is unfinished or damaged
                kept.append(read_manifest(folder))
    used = _work_of(output, kept)
    for stage in {record["stage"] for own in by_language(manifest).values() for record in own["stages"]}:
        parent = output.root / "work" / stage
        for folder in _keyed(parent):
            if folder not in used:
                output.check_permit()
                parent.remove(folder.name)


def _work_of(output: Output, manifests: Iterable[Manifest]) -> set[Folder]:
    """The work folders that these versions were made from."""
    records = (record for manifest in manifests for own in by_language(manifest).values() for record in own["stages"])
    return {output.work(record["stage"], record["key"]).receipts for record in records}


def _keyed(parent: Folder) -> Iterator[Folder]:
    return (parent / name for name in sorted(parent.sizes()) if _KEY.fullmatch(name))


def _partial_files(folder: Folder) -> Leftover:
    sizes = {name: size for name, size in folder.sizes().items() if is_partial(name)}
    return Leftover("partial files", folder, sizes, False)
