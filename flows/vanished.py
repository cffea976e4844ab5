"""Keeps an unattended run from publishing a version that has lost a source."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from llme_dask import formats
from llme_dask.config.source import Source
from llme_dask.errors import LlmeError, without_secrets
from llme_dask.partitions.loaded import Loaded
from llme_dask.stages.load.source import stored_source
from llme_dask.store import Output
from llme_dask.store.manifest import by_language, read_manifest


class PublishedSource(NamedTuple):
    """A source of the latest version."""

    path: str
    name: str
    language: str | None
    fingerprint: str
    load_key: str | None  # names the copy of its rows in the work folder


def published_sources(output: Output) -> list[PublishedSource]:
    """The latest version's sources in every language, without its encoders."""
    latest = output.latest()
    try:
        manifests = by_language(read_manifest(latest)) if latest else {}
    except LlmeError:
        return []  # The next run rebuilds a damaged version.
    published = []
    for language, manifest in manifests.items():
        load_keys = {stage["source"]: stage["key"] for stage in manifest["stages"] if stage["stage"] == "load"}
        for entry in manifest["sources"]:
            if "encoder" not in entry:
                name = entry["name"]
                source = PublishedSource(entry["path"], name, language, entry["fingerprint"], load_keys.get(name))
                published.append(source)
    return published


def refuse_vanished(output: Output, sources: Sequence[Source]) -> None:
    """Fail if a source of the latest version has gone. One that was renamed, moved or converted has not."""
    published = published_sources(output)
    old_paths = {old.path for old in published}
    paths = {without_secrets(source.path) for source in sources}
    arrivals = [source for source in sources if without_secrets(source.path) not in old_paths]
    missing = [old for old in published if old.path not in paths]
    gone = [old.path for old in missing if not any(_replaces(new, old, output) for new in arrivals)]
    if gone:
        raise LlmeError(
            f"the latest version has sources that are now missing: {', '.join(gone)}. "
            "Put them back, or publish without them by a run with the parameter allow_removed=true"
        )


def _replaces(new: Source, old: PublishedSource, output: Output) -> bool:
    """Whether `new` has the name or the content of `old`."""
    is_other_language = new.language and old.language and new.language != old.language
    if new.name == old.name and not is_other_language:
        return True
    if formats.same_content(old.fingerprint, formats.fingerprint(new)):
        return True
    # An object's fingerprint comes from its ETag, which a rename may change. Only the rows can tell then.
    stored = stored_source(output, old.name, old.load_key) if old.load_key else None
    return stored is not None and _has_rows_of(new, stored)


def _has_rows_of(source: Source, stored: Loaded) -> bool:
    """Whether the source has every stored row, in order. It may have more, since loading leaves some out."""
    batches = formats.read_batches(source, warn=lambda message: None, compose=True)
    unread = (row for batch in batches for row in zip(batch.words, map(bytes, batch.vectors), strict=True))
    return all(row in unread for row in _stored_rows(stored))


def _stored_rows(stored: Loaded) -> Iterator[tuple[str, bytes]]:
    for shard in range(len(stored.shards)):
        vectors = (bytes(vector) for block in stored.blocks(shard) for vector in block)
        yield from zip(stored.words(shard).to_pylist(), vectors, strict=True)
