"""Finds the version that a new one follows, or that makes a new one needless."""

from typing import Any

from llme_dask.config.release import Release
from llme_dask.config.settings import Settings
from llme_dask.errors import LlmeError, log
from llme_dask.store import Folder, Output
from llme_dask.store.manifest import MANIFEST, Manifest, language_folders, read_manifest, whole_manifest
from llme_dask.store.versions import version_folders


def existing_version(output: Output, fingerprint: str, settings: Settings, release: Release) -> Folder | None:
    """The version that a job with this fingerprint would only make again: the latest, or any with --no-align."""
    latest = output.latest()
    candidates = [latest] if latest else []
    if release.align is False:
        candidates += version_folders(output)
    for version in candidates:
        if _stored_fingerprint(version) == fingerprint:
            manifest = whole_manifest(version)
            if manifest and _is_as_asked(manifest, settings, release):
                return version
    return None


def _is_as_asked(manifest: Manifest, settings: Settings, release: Release) -> bool:
    """Whether a version agrees with the options that its fingerprint does not cover."""
    # A `dim` that the sources cannot give is lowered only if the user left it out.
    if settings.dim_is_given and manifest["settings"].get("dim", settings.dim) != settings.dim:
        return False
    if release.fresh and "update" in manifest:
        return False
    changes = manifest.get("changes")
    if changes is None or release.align:
        return True
    return release.align is None and not changes["retired"]


def predecessor(output: Output, fingerprint: str, align: bool | None) -> Folder | None:
    """The sound version that a new one follows. A damaged latest is rebuilt from the one that it followed."""
    latest = output.latest()
    if align is False or latest is None:
        return None
    if whole_manifest(latest):
        return latest
    if _stored_fingerprint(latest) == fingerprint:
        if not (changes := latest.read_json(MANIFEST).get("changes")):
            return None
        if whole_manifest(earlier := output.version(changes["previous"])):
            return earlier
    if align:
        raise LlmeError(
            f"the latest version, {latest.name}, is damaged, so its rows cannot be kept; "
            "go back with `llme versions --use`, or run without --align"
        )
    sound = last_sound(output)
    log.warning(
        f"the latest version, {latest.name}, is damaged, so the new one "
        + (f"is rotated onto {sound.name}" if sound else "cannot be rotated onto it")
    )
    return sound


def following_dim(settings: Settings, previous: Folder) -> Settings:
    """Unless the user gave a `dim`, keep that of `previous`, though more sources could now give more."""
    if settings.dim_is_given or not (manifest := read_manifest(previous)).get("ordered_columns", True):
        return settings
    # It must still count as left out, so that it is lowered rather than refused if the sources cannot give it.
    values: dict[str, Any] = dict(settings, dim=manifest["dim"])
    return Settings.model_construct(settings.model_fields_set, **values)


def previous_of(language: str | None, previous: Folder | None, is_first: bool) -> Folder | None:
    """The result in `previous` that a language follows. One that names no language is taken for the first."""
    if previous is None:
        return None
    folders = language_folders(previous, read_manifest(previous))
    return folders.get(language, previous if is_first and (language is None or None in folders) else None)


def last_sound(output: Output) -> Folder | None:
    """The latest version or, if that is damaged, the last sound one before it."""
    return next(filter(whole_manifest, map(output.version, output.history())), None)


def _stored_fingerprint(version: Folder) -> str | None:
    return stored.get("fingerprint") if isinstance(stored := version.read_json(MANIFEST), dict) else None
