"""A hash of everything that reading a source depends on."""

import json
from collections.abc import Iterator
from pathlib import Path

import xxhash

from llme_dask.config.source import Source, suffixes_of
from llme_dask.formats.containers.hashes import fingerprint_of_entry, fingerprint_of_file
from llme_dask.formats.containers.transport import errors_prefixed_by, file_name
from llme_dask.formats.readers.arrays import holds_its_words
from llme_dask.formats.readers.folders import find_folder, open_result
from llme_dask.formats.tables.word_lists import find_word_list

# Raise this when a file that was read before would now give other words or values.
_READER_VERSION = 4
_NOT_CONTENT = {"path", "name", "weight", "language", "keep", "word_list", "allow_pickle"}


def fingerprint(source: Source) -> str:
    """Hash a source's content, side files, suffixes and reading options, but not its folder, name or weight.

    The part before the dash covers the content and options, and the part after it what else shapes the reading.
    """
    options = source.model_dump(exclude=_NOT_CONTENT, exclude_defaults=True)
    with errors_prefixed_by(source.path):
        content = list(_content(source))
        word_list = find_word_list(source)
    lists = []
    for location in (source.keep, word_list):
        with errors_prefixed_by(location or ""):
            lists.append(location and fingerprint_of_file(location))
    suffixes = [suffixes_of(file_name(location or "")) for location in (source.path, source.keep, word_list)]
    # Results record the first part, so its recipe, with this 1, stays as it is.
    digest = xxhash.xxh3_128_hexdigest(json.dumps([1, options, content, lists], sort_keys=True).encode())
    reading = xxhash.xxh32_hexdigest(json.dumps([_READER_VERSION, suffixes]).encode())
    return f"{digest}-{reading}"


def same_content(first: str, second: str) -> bool:
    """Whether two fingerprints are of the same content and options, even across a renaming or an upgrade of llme."""
    return first.partition("-")[0] == second.partition("-")[0]


def files_read(source: Source) -> list[str]:
    """The location of every file that reading the source may open."""
    with errors_prefixed_by(source.path):
        word_list = find_word_list(source)
        if word_list and not source.word_list and holds_its_words(source):
            word_list = None
        lists = list(filter(None, (source.keep, word_list)))
        result = open_result(source)
        if result is not None:
            return [(result.folder / name).url for name in result.folder.sizes()] + lists
        folder = find_folder(source)
        return (folder.locations if folder else [source.path, *_gensim_arrays(source)]) + lists


def _gensim_arrays(source: Source) -> list[str]:
    model = Path(source.path)
    if not (source.allow_pickle and model.is_file()):
        return []
    beside = (path for path in model.parent.iterdir() if path.name.startswith(f"{model.name}."))
    return [str(path) for path in sorted(beside) if path.suffix in (".npy", ".npz")]


def _content(source: Source) -> Iterator[str]:
    result = open_result(source)
    if result is not None:
        # A version never changes, and its manifest covers all that it was made from.
        yield json.dumps([result.version, result.manifest], sort_keys=True, default=str)
    elif folder := find_folder(source):
        yield from (fingerprint_of_entry(folder.files, entry["name"], entry) for entry in folder.entries.values())
    else:
        yield from map(fingerprint_of_file, [source.path, *_gensim_arrays(source)])
