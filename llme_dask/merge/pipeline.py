"""A whole job: check it, load, merge and write a version, and make that the latest."""

from collections.abc import Iterable, Sequence
from typing import Any

from llme_dask import formats
from llme_dask.config.job import Job, make_job
from llme_dask.config.locations import Location
from llme_dask.config.release import Release
from llme_dask.config.source import SourceLike
from llme_dask.engine.calls import stage_calls
from llme_dask.engine.context import JobContext, Step, call_directly, open_job
from llme_dask.engine.costs import Sizes
from llme_dask.engine.plan import Capacity, Plan, make_plan
from llme_dask.engine.progress import Progress
from llme_dask.merge.dimensions import check_given_dim
from llme_dask.merge.languages import language_jobs
from llme_dask.merge.loading import Language, load_languages
from llme_dask.merge.sizing import loaded_sizes, unloaded_sizes, with_dims
from llme_dask.merge.updating import NoUpdateError, update_version
from llme_dask.merge.version import fingerprints_of, make_version
from llme_dask.methods.method import Sources
from llme_dask.release.gate import check_release, falls_in_score, release_version
from llme_dask.release.outcome import record_failure, recording_run
from llme_dask.release.previous import existing_version, predecessor
from llme_dask.release.writing import finish_version
from llme_dask.result.reader import Result
from llme_dask.stages.load.encode import encode_words
from llme_dask.store import Folder, Output
from llme_dask.store.versions import remove_replaced_work

_ON_ITS_OWN = Release(align=False)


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
            version = build(context, job.release)
            release_version(context, version)
            context.executor.delete_temporary()
            remove_replaced_work(context.executor.output)
    except Exception as error:
        record_failure(job.out, error)
        raise
    return version


def build(context: JobContext, release: Release = _ON_ITS_OWN) -> Folder:
    """Write the version for `context.job`, leaving the latest as it is. Use `JobContext.for_job` to build several."""
    output = context.executor.output
    progress = context.executor.progress
    keep_rows = bool(release.align)
    languages = load_languages(context.job, release.align)
    fingerprints = fingerprints_of(output, languages)
    if existing := existing_version(output, fingerprints.whole, context.job.settings, release):
        since = "the latest version" if existing == output.latest() else f"version {existing.name}"
        progress.note(f"Nothing has changed since {since}.")
        return existing
    previous = predecessor(output, fingerprints.whole, release.align)
    progress.expect(len(stage_calls(make_version(output, languages, fingerprints, previous, keep_rows).drafts)))

    # The dimension, the memory plan and the choice of an update follow from the sources, so loading runs first.
    source_sizes = [loaded_sizes(sources) for sources in _run_loading(context, languages)]
    languages, sizes = with_dims(languages, source_sizes, previous, keep_rows)
    if previous and not release.fresh:
        try:
            drafts = update_version(context, languages, sizes, fingerprints, previous, keep_rows)
        except NoUpdateError as reason:
            progress.note(f"This is a full merge, as {reason}.")
        else:
            return finish_version(output, drafts, context.executor.records)
    drafts = make_version(output, languages, fingerprints, previous, keep_rows).drafts
    context.plan(drafts, sizes).require_fit()
    return finish_version(output, context.run(drafts), context.executor.records)


def _run_loading(context: JobContext, languages: Sequence[Language]) -> list[Sources]:
    """Of the sources' sizes nothing is known yet, so only an encoder can be refused as too large."""
    first = languages[0]
    check_given_dim(context, first.job, first.inputs.models)
    sources = [language.sources for language in languages]
    unknown = Sizes(words=first.job.settings.encoder_words if first.inputs.models else 0)
    plan = context.plan(sources, {language.further_code: unknown for language in languages})
    if encoding := plan.costs.get(encode_words.name):
        plan._replace(costs={encode_words.name: encoding}).require_fit()
    return context.run(sources)


def plan_job(job: Job, capacity: Capacity) -> tuple[Plan, int] | None:
    """The plan of a full merge of `job`, and its number of words. `None` if its version is there already."""
    output = Output(Folder(job.out))
    align = job.release.align
    languages = load_languages(job, align)
    fingerprints = fingerprints_of(output, languages)
    if output.latest() and existing_version(output, fingerprints.whole, job.settings, job.release):
        return None
    previous = predecessor(output, fingerprints.whole, align)
    languages, sizes = with_dims(languages, list(map(unloaded_sizes, languages)), previous, bool(align))
    drafts = make_version(output, languages, fingerprints, previous, bool(align)).drafts
    plan = make_plan([drafts, falls_in_score(drafts[0].folder, previous, job.release)], capacity, sizes)
    plan.require_fit()
    return plan, sum(each.words for each in sizes.values())
