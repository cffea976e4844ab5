"""Writes a version from its merged languages, with the record of what each was made from."""

from collections.abc import Sequence
from typing import Any, cast

from llme_dask.engine.costs import Sizes
from llme_dask.engine.kinds import StageKind
from llme_dask.merge.inputs import recorded
from llme_dask.merge.languages import Language
from llme_dask.merge.methods import method_of
from llme_dask.merge.planning import hold_to_memory
from llme_dask.release.writing import finish_result, write_result, writing_stages
from llme_dask.result.reader import Result
from llme_dask.stages.publish.align import align
from llme_dask.stages.publish.version import publish
from llme_dask.store import Folder
from llme_dask.store.manifest import (
    LinksEntry,
    Manifest,
    Provenance,
    RecordedSettings,
    SourceEntry,
    language_folder,
    read_manifest,
)


def write_languages(
    version: Folder,
    fingerprint: str,
    languages: Sequence[Language],
    followed: dict[str | None, Folder | None],
    keep_rows: bool,
) -> None:
    """The first language's manifest is written last, so a version never lacks a language that it lists."""
    first = languages[0]
    output = languages[0].context.executor.output

    def write(language: Language, folder: Folder, like: Result | None = None) -> Manifest:
        merged = language.merged
        previous = followed[language.code]
        _plan_writing(language, previous)
        provenance = _provenance(fingerprint, language, first)
        return write_result(
            language.context, folder, merged.union, merged.vectors, provenance, previous, keep_rows, like
        )

    manifest = write(first, version)
    for language in languages[1:]:
        folder = language_folder(version, language.code)
        own = finish_result(output, folder, write(language, folder, Result(version, manifest=manifest)))
        manifest.setdefault("languages", {})[str(language.code)] = own
    finish_result(output, version, manifest)


def _plan_writing(language: Language, previous: Folder | None) -> None:
    """Plan again, now that it is known whether ranks must be estimated, and how large the earlier version is."""
    union = language.merged.union
    dim = language.merged.vectors.dim
    words = union.count
    ranked = any(union.overlap["frequency_order"])
    if previous:
        before = read_manifest(previous)
        words = max(words, before["words"])
        dim = max(dim, before["dim"])
    kinds: list[StageKind[Any]] = [align, publish] if previous else [publish]
    if language.map_facts:  # its merge could not plan them, as it did not know the dimension
        kinds = writing_stages(language.context.job, previous)
    hold_to_memory(language.context, kinds, Sizes((), (), words, ()), dim=dim, aligned=bool(previous), ranked=ranked)


def _provenance(fingerprint: str, language: Language, first: Language) -> Provenance:
    inputs = language.inputs
    merged = language.merged
    sources = zip(inputs.entries, merged.loaded, strict=True)
    provenance: Provenance = {
        "fingerprint": fingerprint,
        "settings": cast(RecordedSettings, recorded(merged.settings)),
        "sources": [cast(SourceEntry, entry | {"words": each.count, "dim": each.dim}) for entry, each in sources],
        "ordered_columns": not method_of(first.merged.settings).fixed_dim,
    }
    if inputs.links:
        provenance["links"] = cast(list[LinksEntry], inputs.links)
    if inputs.dictionaries:
        provenance["dictionaries"] = inputs.dictionary_entries
    if language.code:
        provenance["language"] = language.code
    if language.map_facts:
        provenance["tie"] = language.map_facts
    return provenance
