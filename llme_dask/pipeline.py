"""A whole job: check it, merge, write a version, and make that the latest."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

from llme_dask import formats, planning
from llme_dask.job import Job, make_job
from llme_dask.locations import Location, without_secrets
from llme_dask.merge import merge
from llme_dask.progress import Progress
from llme_dask.release import check_release, gate, predecessor
from llme_dask.result import Result
from llme_dask.running import Run, Step, call_directly, open_run
from llme_dask.source import Source, SourceLike
from llme_dask.stages.align import align
from llme_dask.stages.publish import publish
from llme_dask.stages.tasks import WORK_VERSION
from llme_dask.store import Folder, key_of
from llme_dask.store.output import MANIFEST, read_manifest, whole_manifest

__all__ = ["build", "open_run", "run", "run_job"]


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
    with open_run(job, progress, step) as current:
        version = build(current)
        if job.release.gate_benchmarks and version != current.runner.output.latest():
            previous = predecessor(current.runner.output, read_manifest(version)["fingerprint"])
            current.do("gate", gate, version, previous, job.release.gate_benchmarks, job.release.gate_margin)
        current.runner.output.point_to(version)
    return version


def build(current: Run) -> Folder:
    """Write the version for `current.job`, leaving the latest as it is. Use `Run.for_job` to build several."""
    job = current.job
    fingerprints = current.side_by_side(formats.fingerprint, job.sources)
    names = [source.name for source in job.sources]
    settings = job.settings.model_dump()
    fingerprint = key_of(WORK_VERSION, fingerprints, names, [source.weight for source in job.sources], settings)
    latest = current.runner.output.latest()
    if latest and (latest.read_json(MANIFEST) or {}).get("fingerprint") == fingerprint and whole_manifest(latest):
        current.runner.progress.note("Nothing has changed since the latest version.")
        return latest
    previous = predecessor(current.runner.output, fingerprint) if job.release.align else None
    planning.check_dim(job.settings, current.side_by_side(_peek_dim, job.sources))
    merged = merge(current, fingerprints)
    sources = [
        source.model_dump(exclude_defaults=True)
        | {"path": without_secrets(source.path)}
        | {"weight": source.weight, "fingerprint": own, "words": loaded.count, "dim": loaded.dim}
        for source, own, loaded in zip(job.sources, fingerprints, merged.sources, strict=True)
    ]
    about: dict[str, Any] = {"fingerprint": fingerprint, "settings": settings, "sources": sources}
    about["ordered_columns"] = job.settings.method not in ("conc", "avg")
    alignment = current.do("align", align, merged.union, merged.vectors, previous) if previous else None
    return current.do("publish", publish, merged.union, merged.vectors, names, about, alignment)


def _peek_dim(source: Source) -> int:
    with closing(formats.read_batches(source, lambda warning: None)) as batches:  # type: ignore[type-var]
        return next(batches).vectors.shape[1]
