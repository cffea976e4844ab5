"""The second part of a job: merge each language, follow its links, map the languages into one space, and write."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from llme_dask.config.settings import Settings
from llme_dask.config.used_settings import noting_use
from llme_dask.engine.calls import calls_behind, deferred, described, for_language
from llme_dask.merge.languages import map_languages
from llme_dask.merge.loading import Language
from llme_dask.methods.method import method_of
from llme_dask.partitions.loaded import Loaded
from llme_dask.partitions.vectors import Vectors
from llme_dask.release.previous import previous_of
from llme_dask.release.writing import Draft, write_result
from llme_dask.stages.languages.pairs import Space
from llme_dask.stages.load.links import load_links
from llme_dask.stages.solve.follow import follow_links
from llme_dask.store import Folder, Output, key_of
from llme_dask.store.identity import identity_of
from llme_dask.store.manifest import MapFacts, Provenance, language_folder, read_manifest
from llme_dask.store.work import content_of


class Version(NamedTuple):
    """A version that is not written yet. Each list has the first language first."""

    drafts: list[Draft]
    recipes: list[dict[str, Any]]  # what each language is made from, as its manifest will say


def make_version(
    output: Output, languages: Sequence[Language], fingerprint: str, previous: Folder | None, keep_rows: bool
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
        recipes[0]["settings"]["seed"] = first.job.settings.seed
        mapped = map_languages(spaces, first.inputs.dictionaries, first.inputs.encoding, first.job.settings.seed)

    all_vectors = [spaces[0].vectors, *(mapped[space.language][0].vectors for space in spaces[1:])]
    version = _version_folder(output, fingerprint, all_vectors, previous, keep_rows)
    ordered_columns = method_of(first.job.settings).fixed_dim is None
    drafts: list[Draft] = []
    for language, vectors, recipe in zip(languages, all_vectors, recipes, strict=True):
        with for_language(language.further_code):
            map_facts = None if language.is_first else mapped[str(language.code)][1]
            draft = write_result(
                version if language.is_first else deferred(language_folder)(version, language.code),
                language.sources.union,
                vectors,
                _provenance(recipe, fingerprint, language.sources.loaded, ordered_columns, map_facts),
                names=language.inputs.names,
                lesson=language.inputs.lesson,
                previous=previous_of(language.code, previous, language.is_first),
                keep_rows=keep_rows,
                first=None if language.is_first else drafts[0],
            )
        drafts.append(draft)
    return Version(drafts, recipes)


def fingerprint_of(output: Output, languages: Sequence[Language]) -> str:
    """It covers all that shapes a version but the one that it follows: its identity, and the stages that make it."""
    version = make_version(output, languages, fingerprint="", previous=None, keep_rows=False)
    readings = [(language.code, language.inputs.fingerprints, language.inputs.encoding) for language in languages]
    return key_of(identity_of(version.recipes), readings, described(version.drafts))


def _merge(language: Language, settings: Settings) -> Vectors:
    inputs = language.inputs
    union = language.sources.union
    vectors = method_of(settings).merge(language.sources, settings)
    _refuse_whole_settings(vectors, settings)
    if not inputs.link_files:
        return vectors
    links = [load_links(path, own, union, inputs.encoding, language.code) for own, path in inputs.link_files.items()]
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
    recipe: dict[str, Any], fingerprint: str, loaded: list[Loaded], ordered_columns: bool, map_facts: MapFacts | None
) -> Provenance:
    sources = [
        entry | {"words": source.count, "dim": source.dim}
        for entry, source in zip(recipe["sources"], loaded, strict=True)
    ]
    provenance = recipe | {"fingerprint": fingerprint, "sources": sources, "ordered_columns": ordered_columns}
    if map_facts:
        provenance["tie"] = map_facts
    return cast(Provenance, provenance)
