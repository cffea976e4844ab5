"""Divides a job of several languages into one job for each, since each is merged apart."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from llme_dask.config.job import Job
from llme_dask.config.knowledge import LinkSettings
from llme_dask.config.languages import Dictionary, LanguageSettings
from llme_dask.config.settings import Settings
from llme_dask.config.source import Source
from llme_dask.config.texts import TextSettings
from llme_dask.errors import LlmeError
from llme_dask.store import Folder, Output
from llme_dask.store.manifest import read_manifest

_FIRST_LANGUAGE_ONLY = {"dim", *LanguageSettings.model_fields, *TextSettings.model_fields, *LinkSettings.model_fields}


def language_jobs(job: Job, align: bool | None) -> dict[str | None, Job]:
    """The job that merges each language, starting with the first language's."""
    sources = _sources_by_language(job.sources)
    _require_languages(job.settings.dictionary, "the dictionary", sources)
    _require_languages(job.settings.parallel, "--parallel", sources)
    first = job.sources[0].language
    if len(sources) > 1 and align is not False:
        first = _published_first(job.out, sources) or first
    for table in job.settings.parallel:
        if first not in (table.source, table.target):
            raise LlmeError(f"one side of --parallel {table.path} must be in the first language, which is {first}")
    first_settings = job.settings.model_copy(update={"parallel": []})
    jobs = {first: replace(job, sources=tuple(sources.pop(first)), settings=first_settings)}
    for code, own in sources.items():
        jobs[code] = replace(job, sources=tuple(own), settings=_further_settings(job.settings, code, len(own)))
    return jobs


def _require_languages(tables: Sequence[Dictionary], called: str, sources: Mapping[str | None, list[Source]]) -> None:
    for table in tables:
        for named in (table.source, table.target):
            if named not in sources:
                raise LlmeError(
                    f"{called} {table.path} is for the language {named}, which no source has; "
                    f"give one that language, as in `-s NAME language={named}`"
                )


def _sources_by_language(sources: Sequence[Source]) -> dict[str | None, list[Source]]:
    """A source that names no language has that of the first source."""
    default = sources[0].language
    groups: dict[str | None, list[Source]] = {}
    for source in sources:
        if source.language and not default:
            raise LlmeError(
                f"{source.name} has the language {source.language}, but the first source has none; "
                f"give it one, as in `-s {sources[0].name} language=en`"
            )
        groups.setdefault(source.language or default, []).append(source)
    return groups


def _published_first(out: str, sources: Mapping[str | None, list[Source]]) -> str | None:
    """The first language of the folder's latest version, if the job still has it.

    A folder keeps that language first, since the space and every reader's default are that one's. A version that
    names no language is recognised by the names of its sources.
    """
    latest = Output(Folder(out)).latest()
    if latest is None:
        return None
    try:
        manifest = read_manifest(latest)
    except LlmeError:  # a damaged version is dealt with later
        return None
    if manifest.get("language") in sources:
        return manifest["language"]
    names = {entry["name"] for entry in manifest["sources"]}
    for code, own in sources.items():
        if any(source.name in names for source in own):
            return code
    return None


def _further_settings(settings: Settings, code: str | None, source_count: int) -> Settings:
    """A further language's settings. One source has nothing to be merged with, so its rows are taken as they are."""
    own = settings.model_dump(exclude_unset=True, exclude=_FIRST_LANGUAGE_ONLY)
    if source_count == 1:
        own = {"method": "conc", "seed": settings.seed}
    own["parallel"] = [table for table in settings.parallel if code in (table.source, table.target)]
    return Settings.checked(own | {"max_texts": settings.max_texts, "texts_encoding": settings.texts_encoding})
