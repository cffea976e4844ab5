"""A whole job: check it, merge, write a version, and make that the latest."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from llme_dask import formats
from llme_dask.config.job import Job, make_job
from llme_dask.config.locations import Location
from llme_dask.config.source import SourceLike
from llme_dask.engine.context import JobContext, Step, call_directly, open_job
from llme_dask.engine.kinds import StageKind
from llme_dask.engine.progress import Progress
from llme_dask.merge.inputs import Inputs, recorded
from llme_dask.merge.languages import Language, language_jobs, map_languages
from llme_dask.merge.merging import merge_sources, merge_stages
from llme_dask.merge.writing import write_languages
from llme_dask.release.gate import check_release, gate_stages, release_version
from llme_dask.release.outcome import record_failure, recording_run
from llme_dask.release.previous import existing_version, following_dim, last_sound, predecessor, previous_of
from llme_dask.release.texts import text_identity
from llme_dask.release.writing import writing_stages
from llme_dask.result.reader import Result
from llme_dask.stages.languages.mapping import map_language
from llme_dask.store import Folder, Output, key_of
from llme_dask.store.manifest import read_manifest
from llme_dask.store.work import content_of


def run(sources: Iterable[SourceLike] = (), out: Location | None = None, **options: Any) -> Result:
    """Merge `sources` into the folder `out`, and open the result.

    A source is a path, a URL, or a dict of source options. `options` are those of `llme run`, with underscores.
    """
    return Result(run_job(make_job(sources, out, **options)))


def run_job(job: Job, progress: Progress | None = None, step: Step = call_directly) -> Folder:
    """Build the job's version and make it the latest, unless it is held back. `llme status` gets the outcome."""
    try:
        for source in job.sources:
            formats.check_readable(source)
        check_release(job.release)
        language_jobs(job, align=False)  # to refuse a wrong language before the folder is made
        with open_job(job, progress, step) as context, recording_run(context.executor.output):
            version = build(context, job.release.align)
            release_version(context, version)
            context.executor.delete_temporary()
    except Exception as error:
        record_failure(job.out, error)
        raise
    return version


class LanguageStages(NamedTuple):
    job: Job  # with that language's sources and settings
    merging: list[StageKind[Any]]
    later: list[StageKind[Any]]  # those that work in the shared space


def job_stages(job: Job) -> dict[str | None, LanguageStages]:
    """The stages that a run of `job` takes for each language, in order."""
    latest = None if job.release.align is False else last_sound(Output(Folder(job.out)))
    stages = _version_stages(language_jobs(job, job.release.align), latest)
    next(iter(stages.values())).later.extend(gate_stages(job.release))
    return stages


def _version_stages(jobs: dict[str | None, Job], previous: Folder | None) -> dict[str | None, LanguageStages]:
    """Those that write a version which follows `previous`."""
    stages: dict[str | None, LanguageStages] = {}
    for code, job in jobs.items():
        writing = writing_stages(job, previous_of(code, previous, not stages))
        stages[code] = LanguageStages(job, merge_stages(job.settings), [map_language, *writing] if stages else writing)
    return stages


def is_unchanged(job: Job) -> bool:
    """Whether a run of `job` would take no stage, since its version is already there."""
    output = Output(Folder(job.out))
    jobs = language_jobs(job, job.release.align)
    fingerprint = output.latest() and _fingerprint(jobs, {code: Inputs.of_job(own) for code, own in jobs.items()})
    return bool(fingerprint and existing_version(output, fingerprint, job.settings, job.release.align))


def build(context: JobContext, align: bool | None = False) -> Folder:
    """Write the version for `context.job`, leaving the latest as it is. Use `JobContext.for_job` to build several."""
    output = context.executor.output
    jobs = language_jobs(context.job, align)
    inputs = {code: Inputs.of_job(job) for code, job in jobs.items()}
    fingerprint = _fingerprint(jobs, inputs)
    if existing := existing_version(output, fingerprint, context.job.settings, align):
        since = "the latest version" if existing == output.latest() else f"version {existing.name}"
        context.executor.progress.note(f"Nothing has changed since {since}.")
        return existing
    previous = predecessor(output, fingerprint, align)
    followed = {code: previous_of(code, previous, not place) for place, code in enumerate(jobs)}
    if previous and align:
        code, job = next(iter(jobs.items()))
        jobs[code] = replace(job, settings=following_dim(job.settings, previous))
    languages = _merge_languages(context, _version_stages(jobs, previous), inputs)
    tied_to = previous and (previous.name, content_of(read_manifest(previous)["files"]), bool(align))
    version = output.version(key_of(fingerprint, [each.merged.vectors.key for each in languages], tied_to))
    write_languages(version, fingerprint, languages, followed, bool(align))
    return version


def _fingerprint(jobs: dict[str | None, Job], inputs: dict[str | None, Inputs]) -> str:
    """It covers all that shapes a version but the one that it follows."""
    parts: list[Any] = []
    for code, (job, merging, later) in _version_stages(jobs, None).items():
        versions = [(kind.name, kind.version) for kind in (*merging, *later)]
        parts.append([code, versions, inputs[code].identity, recorded(job.settings), text_identity(job)])
    return key_of(parts)


def _merge_languages(
    context: JobContext, stages: dict[str | None, LanguageStages], inputs: dict[str | None, Inputs]
) -> list[Language]:
    """Merge each language apart, and map the further ones into the space of the first."""
    kinds = [(kind, inputs[code]) for code, own in stages.items() for kind in (*own.merging, *own.later)]
    context.executor.progress.expect(sum(len(own.entries) if kind.each_source else 1 for kind, own in kinds))
    languages: list[Language] = []
    for code, (job, _, later) in stages.items():
        own = context.for_job(job).for_source(code) if languages else replace(context, job=job)
        merged = merge_sources(own, inputs[code], [] if languages else later, code if len(stages) > 1 else None)
        languages.append(Language(code, own, inputs[code], merged))
    return [languages[0], *map_languages(languages[0], languages[1:])]
