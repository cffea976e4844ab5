"""Chooses an update over a full merge where that is safe, and calls its stages. See docs/updates.md."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from llme_dask.engine.calls import deferred, for_language, stage_calls
from llme_dask.engine.context import JobContext
from llme_dask.engine.plan import SizesByLanguage
from llme_dask.merge.loading import Language
from llme_dask.merge.version import Fingerprints, links_of
from llme_dask.partitions.loaded import Loaded
from llme_dask.release.writing import Draft, write_update
from llme_dask.stages.load.source import load_source, stored_source
from llme_dask.stages.load.union import Union
from llme_dask.stages.update.answers import FEWEST_LANDMARKS
from llme_dask.stages.update.changes import RowChanges, find_changes
from llme_dask.stages.update.insert import Inserted, insert_words
from llme_dask.store import Folder, Output, key_of
from llme_dask.store.manifest import Manifest, Provenance, UpdateFacts, language_folder, read_manifest

MOST_CHANGED_WORDS = 0.05  # as a share of all words, since the last full merge
_MOST_CHANGED_IN_SOURCE = 0.2  # the same for one source, which may be a small part of the whole


class NoUpdateError(Exception):
    """The job needs a full merge. The message completes "This is a full merge, as ..."."""


class _Followed(NamedTuple):
    """One language of the version that an update follows."""

    folder: Folder
    manifest: Manifest


def update_version(
    context: JobContext,
    languages: Sequence[Language],
    sizes: SizesByLanguage,
    fingerprints: Fingerprints,
    previous: Folder,
    keep_rows: bool,
) -> list[Draft]:
    """Write an update of `previous` from the loaded languages, or raise `NoUpdateError` before anything is written."""
    output = context.executor.output
    _require_same_setup(languages[0], read_manifest(previous), fingerprints.setup)
    followed = []
    comparisons = []
    for language in languages:
        folder = previous if language.is_first else language_folder(previous, language.code)
        manifest = read_manifest(folder)
        loaded = context.run(language.sources.loaded)
        _require_same_shape(language, loaded, manifest, sizes[language.further_code].dim, keep_rows)
        _require_ranks(language, context.run(language.sources.union), manifest)
        earlier = _earlier_sources(output, loaded, manifest)
        with for_language(language.further_code):
            comparisons.append(find_changes(language.sources.union, loaded, earlier, folder, keep_rows=keep_rows))
        followed.append(_Followed(folder, manifest))

    context.plan(comparisons, sizes).require_fit()
    all_changes = context.run(comparisons)
    all_facts = [_facts(previous, own.manifest, each) for own, each in zip(followed, all_changes, strict=True)]
    for own, changes, facts in zip(followed, all_changes, all_facts, strict=True):
        _require_small_change(own.manifest, changes, facts)

    insertions = list(map(_insert, languages, comparisons, all_facts))
    version = _version_folder(output, fingerprints, insertions)
    drafts = []
    for language, own, inserted, facts in zip(languages, followed, insertions, all_facts, strict=True):
        folder = version if language.is_first else deferred(language_folder)(version, language.code)
        provenance = _provenance(language, context.run(language.sources.loaded), own.manifest, fingerprints)
        with for_language(language.further_code):
            union = language.sources.union
            drafts.append(write_update(folder, union, inserted, provenance, facts, language.inputs.names, keep_rows))
    context.executor.progress.note(f"Few words have changed, so this is an update of version {previous.name}.")
    context.executor.progress.expect(len(stage_calls(drafts)))
    context.plan(drafts, sizes).require_fit()
    return context.run(drafts)


def _require_same_setup(first: Language, manifest: Manifest, setup: str) -> None:
    method = first.job.settings.method
    if method != "anchored":
        raise NoUpdateError(f"the {method} method has no updates")
    if manifest.get("setup") != setup:
        raise NoUpdateError("the list of sources, another input, a setting or llme itself has changed")


def _require_same_shape(
    language: Language, loaded: Sequence[Loaded], manifest: Manifest, dim: int, keep_rows: bool
) -> None:
    for source, entry in zip(loaded, manifest["sources"], strict=True):
        if source.dim != entry["dim"]:
            raise NoUpdateError(f"{source.name} has another dimension")
    if dim != manifest["dim"]:
        raise NoUpdateError("the result gets another dimension")
    if not keep_rows and "changes" in manifest and manifest["changes"]["retired"]:
        raise NoUpdateError("the retired words are dropped without --align")


def _require_ranks(language: Language, union: Union, manifest: Manifest) -> None:
    in_frequency_order = union.overlap["frequency_order"]
    if in_frequency_order != manifest["overlap"]["frequency_order"]:
        raise NoUpdateError("a source lists its words in another order")
    # Ranks are then estimated from the language's vectors before they were mapped, which a version does not keep.
    if not language.is_first and not any(in_frequency_order):
        raise NoUpdateError(f"no source of the language {language.code} lists its common words first")


def _earlier_sources(output: Output, loaded: Sequence[Loaded], manifest: Manifest) -> list[Loaded | None]:
    """Each source as the last version read it, or `None` if it is the same. An encoder always answers the same."""
    keys = {record["source"]: record["key"] for record in manifest["stages"] if record["stage"] == load_source.name}
    earlier: list[Loaded | None] = []
    for source, entry in zip(loaded, manifest["sources"], strict=True):
        if "encoder" in entry or keys[source.name] == source.key:
            earlier.append(None)
        elif stored := stored_source(output, source.name, keys[source.name]):
            earlier.append(stored)
        else:
            raise NoUpdateError(f"the last version's copy of {source.name} is no longer in the work folder")
    return earlier


def _facts(previous: Folder, manifest: Manifest, changes: RowChanges) -> UpdateFacts:
    """Add this update's changes to those since the last full merge."""
    last = manifest.get("update") or _no_changes(previous, manifest)
    changed = changes.facts["placed"] + changes.facts["vocabulary"]["lost"]
    shares = [source["share"] for source in changes.facts["by_source"]]
    return last | {
        "placed": changes.facts["placed"],
        "changed_since_merge": last["changed_since_merge"] + changed,
        "source_shares": [before + now for before, now in zip(last["source_shares"], shares, strict=True)],
    }


def _no_changes(version: Folder, manifest: Manifest) -> UpdateFacts:
    """The facts that the first update after a full merge starts from."""
    count = len(manifest["sources"])
    learnt = (record["source_weights"] for record in manifest["stages"] if "source_weights" in record)
    votes = next(learnt, [1.0] * count)
    return UpdateFacts(merge=version.name, placed=0, changed_since_merge=0, source_shares=[0.0] * count, votes=votes)


def _require_small_change(manifest: Manifest, changes: RowChanges, facts: UpdateFacts) -> None:
    words = changes.facts["vocabulary"]
    if facts["changed_since_merge"] > MOST_CHANGED_WORDS * (words["kept"] + words["gained"]):
        raise NoUpdateError(f"over {MOST_CHANGED_WORDS:.0%} of the words have changed since the last one")
    for entry, own, share in zip(manifest["sources"], changes.facts["by_source"], facts["source_shares"], strict=True):
        if share > _MOST_CHANGED_IN_SOURCE:
            raise NoUpdateError(
                f"much of {entry['name']}, or of the words that it shares, has changed since the last one"
            )
        if own["asked"] and own["unchanged"] < max(FEWEST_LANDMARKS, entry["dim"]):
            raise NoUpdateError(f"{entry['name']} has too few unchanged words to place new ones among them")


def _insert(language: Language, changes: RowChanges, facts: UpdateFacts) -> Inserted:
    settings = language.job.settings
    with for_language(language.further_code):
        return insert_words(
            changes,
            language.sources.union,
            language.sources.loaded,
            links_of(language),
            votes=facts["votes"],
            neighbours=settings.neighbours,
            centre=settings.centre,
            link_strength=settings.link_strength,
        )


@deferred
def _version_folder(output: Output, fingerprints: Fingerprints, insertions: list[Inserted]) -> Folder:
    return output.version(key_of(fingerprints.whole, [each.vectors.key for each in insertions]))


def _provenance(language: Language, loaded: Sequence[Loaded], last: Manifest, fingerprints: Fingerprints) -> Provenance:
    """The last version's settings and map, with today's files."""
    kept = {key: value for key, value in last.items() if key in ("settings", "ordered_columns", "language", "tie")}
    files = language.inputs.recorded()
    files["sources"] = language.inputs.sized_entries(loaded)
    return cast(Provenance, kept | files | {"fingerprint": fingerprints.whole, "setup": fingerprints.setup})
