"""The second part of a job: merge each language, follow its links, map the languages into one space, and write."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from llme_dask.config.settings import Settings
from llme_dask.config.used_settings import noting_use
from llme_dask.engine.calls import calls_behind, deferred, described, for_language
from llme_dask.merge.inputs import Inputs
from llme_dask.merge.loading import Language
from llme_dask.methods.method import method_of
from llme_dask.partitions.loaded import Loaded
from llme_dask.partitions.vectors import Vectors
from llme_dask.release.previous import previous_of
from llme_dask.release.writing import Draft, write_result
from llme_dask.stages.languages.pairs import Space
from llme_dask.stages.load.links import StoredLinks, load_links
from llme_dask.stages.solve.follow import follow_links
from llme_dask.store import Folder, Output, key_of
from llme_dask.store.identity import identity_of
from llme_dask.store.manifest import MapFacts, Provenance, language_folder, read_manifest
from llme_dask.store.work import content_of


class Version(NamedTuple):
    """A version that is not written yet. Each list has the first language first."""

    drafts: list[Draft]
    recipes: list[dict[str, Any]]  # what each language is made from, as its manifest will say


class Fingerprints(NamedTuple):
    """Of what a version is made from. Neither covers the version that it follows."""

    whole: str  # the version's identity, and the stages that make it
    setup: str  # the same without the sources' content. An update needs the same as the version that it follows.


def make_version(
    output: Output, languages: Sequence[Language], fingerprints: Fingerprints, previous: Folder | None, keep_rows: bool
) -> Version:
    """Call every stage that makes a version from the loaded languages, following `previous`."""
    first, *further = languages
    spaces = []
    recipes = []
    for language in languages:
        recipe = _recipe(language)
        settings = noting_use(language.job.settings, recipe["settings"])
        with for_language(language.further_code):
            spaces.append(Space(str(language.code), language.sources.union, _merge(language, settings)))
        recipes.append(recipe)

    mapped = {}
    if further:
        from llme_dask.merge.mapping import map_languages  # its optimiser is slow to import

        recipes[0]["settings"]["seed"] = first.job.settings.seed
        mapped = map_languages(spaces, first.inputs.dictionaries, first.inputs.encoding, first.job.settings.seed)

    all_vectors = [spaces[0].vectors, *(mapped[space.language].vectors for space in spaces[1:])]
    version = _version_folder(output, fingerprints.whole, all_vectors, previous, keep_rows)
    ordered_columns = method_of(first.job.settings).fixed_dim is None
    drafts: list[Draft] = []
    for language, vectors, recipe in zip(languages, all_vectors, recipes, strict=True):
        with for_language(language.further_code):
            map_facts = None if language.is_first else mapped[str(language.code)].facts
            draft = write_result(
                version if language.is_first else deferred(language_folder)(version, language.code),
                language.sources.union,
                vectors,
                _provenance(recipe, fingerprints, language.inputs, language.sources.loaded, ordered_columns, map_facts),
                names=language.inputs.names,
                lesson=language.inputs.lesson,
                previous=previous_of(language.code, previous, language.is_first),
                keep_rows=keep_rows,
                first=None if language.is_first else drafts[0],
            )
        drafts.append(draft)
    return Version(drafts, recipes)


def fingerprints_of(output: Output, languages: Sequence[Language]) -> Fingerprints:
    version = make_version(output, languages, Fingerprints("", ""), previous=None, keep_rows=False)
    stages = described(version.drafts)
    readings = [(language.code, language.inputs.fingerprints, language.inputs.encoding) for language in languages]
    encodings = [(language.code, language.inputs.encoding) for language in languages]
    return Fingerprints(
        whole=key_of(identity_of(version.recipes), readings, stages),
        setup=key_of(identity_of(list(map(_without_content, version.recipes))), encodings, stages),
    )


def _without_content(recipe: dict[str, Any]) -> dict[str, Any]:
    """The recipe with each source known only by its place in the list. An encoder keeps its fingerprint."""
    sources = [
        entry if "encoder" in entry else entry | {"fingerprint": str(place)}
        for place, entry in enumerate(recipe["sources"])
    ]
    return recipe | {"sources": sources}


def links_of(language: Language) -> list[StoredLinks]:
    """Call the stages that read a language's links."""
    inputs = language.inputs
    union = language.sources.union
    return [load_links(path, own, union, inputs.encoding, language.code) for own, path in inputs.link_files.items()]


def _merge(language: Language, settings: Settings) -> Vectors:
    union = language.sources.union
    vectors = method_of(settings).merge(language.sources, settings)
    _refuse_whole_settings(vectors, settings)
    links = links_of(language)
    if not links:
        return vectors
    recall = 1 if settings.search == "exact" else settings.recall
    return follow_links(vectors, union, links, strength=settings.link_strength, recall=recall, seed=settings.seed)


def _refuse_whole_settings(vectors: Vectors, settings: Settings) -> None:
    """A stage would read them only as it runs, which is too late for the version to depend on them."""
    for call in calls_behind(vectors):
        if any(argument is settings for argument in (*call.arguments, *call.keywords.values())):
            raise TypeError(f"give {call.function.__name__} the settings that it needs one by one")


def _recipe(language: Language) -> dict[str, Any]:
    """The language's files, and the settings that they are read with. The merge adds the settings that it uses."""
    given = language.job.settings
    used = ["method"]
    if language.inputs.models and not method_of(given).shared_words_only:
        used.append("encoder_words")
    if language.inputs.lesson:
        used += ["texts_column", "max_texts"]
    recipe = language.inputs.recorded() | {"settings": {name: getattr(given, name) for name in used}}
    if language.code:
        recipe["language"] = language.code
    return recipe


@deferred
def _version_folder(
    output: Output, fingerprint: str, vectors: list[Vectors], previous: Folder | None, keep_rows: bool
) -> Folder:
    followed = None
    if previous:
        followed = (previous.name, content_of(read_manifest(previous)["files"]), keep_rows)
    return output.version(key_of(fingerprint, [each.key for each in vectors], followed))


@deferred
def _provenance(
    recipe: dict[str, Any],
    fingerprints: Fingerprints,
    inputs: Inputs,
    loaded: list[Loaded],
    ordered_columns: bool,
    map_facts: MapFacts | None,
) -> Provenance:
    provenance = recipe | {
        "fingerprint": fingerprints.whole,
        "setup": fingerprints.setup,
        "sources": inputs.sized_entries(loaded),
        "ordered_columns": ordered_columns,
    }
    if map_facts:
        provenance["tie"] = map_facts
    return cast(Provenance, provenance)
