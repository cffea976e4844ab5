"""Which entries of a folder or bucket are sources, and whether they have changed."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from llme_dask import formats
from llme_dask.config.job import read_config
from llme_dask.config.locations import absolute
from llme_dask.config.resources import Resources
from llme_dask.config.source import Source, as_source
from llme_dask.errors import LlmeError, log, without_secrets
from llme_dask.formats.containers.transport import errors_prefixed_by, locate
from llme_dask.formats.readers.folders import find_folder
from llme_dask.formats.tables.word_lists import list_beside
from llme_dask.store import Folder, Output, key_of
from llme_dask.store.manifest import by_language, read_manifest
from llme_dask.store.output import find_version

from .parameters import texts_in

# Each input's location, and a stamp that changes whenever the input or one of its side files does.
Stamps = dict[str, str]
WATCH = "watch"  # the flows' own folder in an output

_BEING_COPIED = re.compile(r"\.(part|partial|filepart|crdownload|download|incomplete|aria2|te?mp|_copying_)$", re.I)
_NOT_A_SOURCE = re.compile(
    r"^[.~#]|~$"
    r"|^(read_?me|licen[cs]e)[-_][\w-]*(\.txt)?$"
    r"|^(read_?me|licen[cs]e|copying|notice|notes|change(log|s)|citation|(md5|sha\d+|check)sums?)(\.\w+)?$"
    r"|^(thumbs\.db|desktop\.ini|lost\+found|__macosx|_success|_metadata|_common_metadata)$"
    r"|\.(md|rst|pdf|html?|docx?|png|jpe?g|svg|json|ya?ml|toml|cfg|ini|log|py|sh|ipynb|lock|bak|swp"
    r"|md5|sha\d+|crc|sig|asc|words\.txt|metadata\.tsv)$"
    r"|\.(vectors\w*|syn\w+)\.np[yz]$",  # gensim keeps large arrays beside the model
    re.I,
)


def options_of(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A run's options: its parameters, and for the rest its config file's."""
    given = {name: value for name, value in parameters.items() if value is not None}
    return read_config(given.get("config")) | given


def find_other_inputs(parameters: Mapping[str, Any]) -> Stamps:
    """The files and folders that any other option names, such as links, texts or an encoder."""
    skipped = {"sources", "out", "config", *Resources.model_fields}
    texts = texts_in([value for name, value in options_of(parameters).items() if name not in skipped])
    return {text: key_of(_revision(text)) for text in texts if "://" in text or Path(text).is_absolute()}


def find_sources(parameters: Mapping[str, Any]) -> Stamps:
    """The sources directly inside the folder `sources`, and those that the config names elsewhere. None is read."""
    folder = parameters.get("sources")
    include = parameters.get("include")
    out = options_of(parameters).get("out")
    entries = read_config(parameters.get("config")).get("sources", [])
    configured = {source.path: source for source in map(as_source, entries)}
    folder = folder and absolute(folder).rstrip("/")
    names = _names_in(folder) if folder else []
    others = {side for source in configured.values() for side in (source.keep, source.word_list)}
    others |= {out and absolute(out).rstrip("/"), *find_other_inputs(parameters).keys() - configured.keys()}
    found = {}
    for name in names:
        path = f"{folder}/{name}"
        if path in others or _BEING_COPIED.search(name) or not (path in configured or _is_wanted(name, include)):
            continue
        # Browsers and download tools keep a marker beside the file until it is whole.
        if any(_BEING_COPIED.fullmatch(other, len(name)) for other in names if other.startswith(name)):
            continue
        arrays = [f"{folder}/{other}" for other in names if other.startswith(f"{name}.") and other.endswith(".npy")]
        source = configured.get(path) or Source(path=path)
        if not _is_other_folder(source):
            found[path] = _stamp(source, arrays)
    elsewhere = (source for path, source in configured.items() if path.rpartition("/")[0] != folder)
    return found | {source.path: _stamp(source) for source in elsewhere}


def _names_in(folder: str) -> list[str]:
    with errors_prefixed_by(folder):
        files, path = locate(folder)
        if folder.startswith("s3://") and not files.exists(path):
            files.ls(path.partition("/")[0])  # The bucket must be there, but a prefix exists only with its objects.
            return []
        if files.info(path)["type"] != "directory":
            raise LlmeError("this is a file; give the folder that holds the sources")
        # A bucket may list the object that stands for the folder itself.
        entries = {entry.rstrip("/") for entry in files.ls(path, detail=False)} - {path.rstrip("/")}
    return sorted(entry.rpartition("/")[2] for entry in entries)


def _is_wanted(name: str, include: Sequence[str] | None) -> bool:
    included = not include or any(fnmatchcase(name.lower(), pattern.lower()) for pattern in include)
    return included and not _NOT_A_SOURCE.search(name)


def _is_other_folder(source: Source) -> bool:
    files, path = locate(source.path)
    try:
        return files.isdir(path) and not find_folder(source)
    except (LlmeError, FileNotFoundError) as error:
        log.warning(f"{source.path} is left out: {error}")
        return True


def _stamp(source: Source, arrays: Iterable[str] = ()) -> str:
    parts = [source.path, source.keep, source.word_list or list_beside(source.path), *arrays]
    return key_of([_revision(location) for location in parts if location])


def _revision(location: str) -> Any:
    if location.startswith(("hf://", "http://", "https://")):
        return None  # Other people's servers are not polled.
    files, path = locate(location)
    try:
        facts = files.info(path)
        if facts["type"] != "directory":
            # `created` is the time of the last change on a disk, which even a copy that keeps dates moves on.
            return [str(facts.get(key)) for key in ("size", "mtime", "created", "ETag", "etag", "md5Hash")]
        if version := find_version(Folder(location)):
            return version.name
        names = sorted(name[len(path) :] for name in files.find(path))
        return [(name, _revision(location + name)) for name in names if "/." not in name and not name.endswith("/")]
    except FileNotFoundError:
        return None


def settled(before: Stamps, after: Stamps, known: Collection[str]) -> Stamps | None:
    """The sources that stood still between two looks, or None while a `known` one is being replaced."""
    moving = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
    for path in sorted(moving):
        log.info(f"{path} is still changing.")
    if moving.intersection(known):
        return None
    return {path: stamp for path, stamp in after.items() if path not in moving}


def published_sources(output: Output) -> list[Mapping[str, Any]]:
    latest = output.latest()
    try:
        manifests = by_language(read_manifest(latest)).values() if latest else ()
        return [entry for manifest in manifests for entry in manifest["sources"] if "encoder" not in entry]
    except LlmeError:
        return []  # The next run rebuilds a damaged version.


def refuse_vanished(output: Output, sources: Sequence[Source]) -> None:
    """Fail if a source of the latest version has gone. One that was renamed, moved or converted has not."""
    published = published_sources(output)
    paths = {without_secrets(source.path) for source in sources}
    names = {source.name for source in sources}
    gone = [old for old in published if old["path"] not in paths and old.get("name") not in names]
    if gone:
        old_paths = {old["path"] for old in published}
        contents = {formats.fingerprint(source) for source in sources if without_secrets(source.path) not in old_paths}
        gone = [old for old in gone if not any(formats.same_content(old["fingerprint"], new) for new in contents)]
    if gone:
        raise LlmeError(
            f"the latest version has sources that are now missing: {', '.join(old['path'] for old in gone)}. "
            "Put them back, or publish without them by a run with the parameter allow_removed=true"
        )


def run_folder(run_id: str) -> str:
    """A flow run locks this folder in `WATCH` for all its life. It holds the output's lock for only a part of that."""
    return f"run-{run_id}"
