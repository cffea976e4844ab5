"""Which entries of a folder or bucket are sources, and whether they have changed."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from llme_dask.config.locations import absolute
from llme_dask.config.resources import Resources
from llme_dask.config.source import Source
from llme_dask.errors import LlmeError, log
from llme_dask.formats.containers.transport import errors_prefixed_by, locate
from llme_dask.formats.readers.folders import find_folder
from llme_dask.formats.tables.word_lists import list_beside
from llme_dask.store import Folder, key_of
from llme_dask.store.output import find_version

from .languages import is_language, named_languages
from .parameters import configured_sources, options_of, texts_in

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


def find_other_inputs(parameters: Mapping[str, Any]) -> Stamps:
    """The files and folders that any other option names, such as links, texts or an encoder."""
    skipped = {"sources", "out", "config", *Resources.model_fields}
    texts = texts_in([value for name, value in options_of(parameters).items() if name not in skipped])
    return {text: key_of(_revision(text)) for text in texts if "://" in text or Path(text).is_absolute()}


def find_sources(parameters: Mapping[str, Any]) -> Stamps:
    """The sources in the folder `sources` and its languages' subfolders, and those that the config names elsewhere.

    None is read.
    """
    configured = configured_sources(parameters)
    other_inputs = _not_sources(parameters, configured)
    folders = []
    if parameters.get("sources"):
        folder = absolute(parameters["sources"]).rstrip("/")
        subfolders = _language_folders(folder, named_languages(parameters))
        folders = [folder, *(subfolder for subfolder in subfolders if subfolder not in other_inputs)]
    skipped = {*other_inputs, *folders}
    found: Stamps = {}
    for folder in folders:
        found |= _sources_in(folder, configured, skipped, parameters.get("include"))
    for path, source in configured.items():
        if path.rpartition("/")[0] not in folders:
            found[path] = _stamp(source)
    return found


def _not_sources(parameters: Mapping[str, Any], configured: Mapping[str, Source]) -> set[str]:
    """The paths that the options name for another purpose."""
    paths = find_other_inputs(parameters).keys() - configured.keys()
    for source in configured.values():
        paths.update(filter(None, (source.keep, source.word_list)))
    if out := options_of(parameters).get("out"):
        paths.add(absolute(out).rstrip("/"))
    return paths


def _language_folders(folder: str, named: Collection[str]) -> list[str]:
    """The subfolders that are named for a language, unless they are one source, as a model's folder is."""
    paths = [f"{folder}/{name}" for name in _names_in(folder) if is_language(name, named)]
    return [path for path in paths if _is_other_folder(Source(path=path))]


def _sources_in(
    folder: str, configured: Mapping[str, Source], skipped: Collection[str], include: Sequence[str] | None
) -> Stamps:
    """The sources directly inside one folder."""
    names = _names_in(folder)
    found = {}
    for name in names:
        path = f"{folder}/{name}"
        is_wanted = path in configured or _is_wanted(name, include)
        if not is_wanted or path in skipped or _is_being_copied(name, names):
            continue
        source = configured.get(path) or Source(path=path)
        if _is_other_folder(source):
            log.warning(f"the folder {path} is left out: it is not one source, and not named for a language, as de/ is")
            continue
        arrays = [f"{folder}/{other}" for other in names if other.startswith(f"{name}.") and other.endswith(".npy")]
        found[path] = _stamp(source, arrays)
    return found


def _is_being_copied(name: str, names: Iterable[str]) -> bool:
    """Browsers and download tools mark a file's own name, or keep a marker beside the file until it is whole."""
    has_marker = any(_BEING_COPIED.fullmatch(other, len(name)) for other in names if other.startswith(name))
    return has_marker or _BEING_COPIED.search(name) is not None


def _names_in(folder: str) -> list[str]:
    with errors_prefixed_by(folder):
        files, path = locate(folder)
        if folder.startswith("s3://") and not files.exists(path):
            files.ls(path.partition("/")[0])  # The bucket must be there, but a prefix exists only with its objects.
            return []
        is_bucket = folder.startswith("s3://") and "/" not in path.rstrip("/")  # old s3fs has no info on an empty one
        if not is_bucket and files.info(path)["type"] != "directory":
            raise LlmeError("this is a file; give the folder that holds the sources")
        # A bucket may list the object that stands for the folder itself.
        entries = {entry.rstrip("/") for entry in files.ls(path, detail=False)} - {path.rstrip("/")}
    return sorted(entry.rpartition("/")[2] for entry in entries)


def _is_wanted(name: str, include: Sequence[str] | None) -> bool:
    included = not include or any(fnmatchcase(name.lower(), pattern.lower()) for pattern in include)
    return included and not _NOT_A_SOURCE.search(name)


def _is_other_folder(source: Source) -> bool:
    """Whether this is a folder that cannot be read as one source."""
    files, path = locate(source.path)
    try:
        return files.isdir(path) and not find_folder(source)
    except (LlmeError, FileNotFoundError):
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


def run_folder(run_id: str) -> str:
    """A flow run locks this folder in `WATCH` for all its life. It holds the output's lock for only a part of that."""
    return f"run-{run_id}"
