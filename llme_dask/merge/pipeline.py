"""A whole job: check it, merge, write a version, and make that the latest."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

from llme_dask import formats
from llme_dask.config.job import Job, make_job
from llme_dask.config.locations import Location
from llme_dask.config.source import Source, SourceLike
from llme_dask.engine.context import JobContext, Step, call_directly, open_job
from llme_dask.engine.progress import Progress
from llme_dask.engine.tasks import WORK_VERSION
from llme_dask.merge import planning
from llme_dask.merge.inputs import load_inputs
from llme_dask.merge.methods import METHODS
from llme_dask.merge.release import check_release, gate, predecessor
from llme_dask.result.reader import Result
from llme_dask.stages.align import align
from llme_dask.stages.publish import publish
from llme_dask.store import Folder, key_of
from llme_dask.store.manifest import MANIFEST, read_manifest, whole_manifest


def run(sources: Iterable[SourceLike] = (), out: Location | None = None, **options: Any) -> Result:
    """Merge `sources` into the folder `out`, and open the result.

    A source is a path, a URL, or a dict of source options. `options` are those of `llme run`, with underscores.
    """
    return Result(run_job(make_job(sources, out, **options)))


def run_job(job: Job, progress: Progress | None = None, step: Step = call_directly) -> Folder:
    """Build the job's version and make it the latest, unless the gate holds it back."""
    for source in job.sources:
        formats.check_readable(source)
    check_release(job.release)
    with open_job(job, progress, step) as context:
        version = build(context)
        if job.release.gate_benchmarks and version != context.executor.output.latest():
            previous = predecessor(context.executor.output, read_manifest(version)["fingerprint"])
            context.run_stage("gate", gate, version, previous, job.release.gate_benchmarks, job.release.gate_margin)
        context.executor.output.point_to(version)
    return version


def build(context: JobContext) -> Folder:
    """Write the version for `context.job`, leaving the latest as it is. Use `JobContext.for_job` to build several."""
    job = context.job
    fingerprints = context.concurrently(formats.fingerprint, job.sources)
    names = [source.name for source in job.sources]
    settings = job.settings.model_dump()
    fingerprint = key_of(WORK_VERSION, fingerprints, names, [source.weight for source in job.sources], settings)
    latest = context.executor.output.latest()
    if latest and (latest.read_json(MANIFEST) or {}).get("fingerprint") == fingerprint and whole_manifest(latest):
        context.executor.progress.note("Nothing has changed since the latest version.")
        return latest
    previous = predecessor(context.executor.output, fingerprint) if job.release.align else None
    planning.check_dim(job.settings, context.concurrently(_peek_dim, job.sources))
    method = METHODS[job.settings.method]
    inputs = load_inputs(context, fingerprints, shared_only=method.shared_only)
    vectors = method.build(context, inputs, planning.fit_to_memory(context, inputs))
    sources = [
        source.without_secrets().model_dump(exclude_defaults=True)
        | {"weight": source.weight, "fingerprint": own, "words": loaded.count, "dim": loaded.dim}
        for source, own, loaded in zip(job.sources, fingerprints, inputs.sources, strict=True)
    ]
    about: dict[str, Any] = {"fingerprint": fingerprint, "settings": settings, "sources": sources}
    about["ordered_columns"] = method.ordered_columns
    alignment = context.run_stage("align", align, inputs.union, vectors, previous) if previous else None
    return context.run_stage("publish", publish, inputs.union, vectors, names, about, alignment)


def _peek_dim(source: Source) -> int:
    with closing(formats.read_batches(source, lambda warning: None)) as batches:  # type: ignore[type-var]
        return next(batches).vectors.shape[1]
