"""A study: the merges that a comparison needs, planned and checked first, then built in one run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llme_dask.config.job import Job
from llme_dask.config.methods import METHODS
from llme_dask.config.release import Release
from llme_dask.config.settings import Settings
from llme_dask.config.source import Source
from llme_dask.engine.context import JobContext
from llme_dask.errors import LlmeError, TransientError, log
from llme_dask.evaluation.embeddings import Embedding
from llme_dask.merge import pipeline

BASELINES = ("gcca", "svd", "conc", "avg")
_SWEEPABLE = [name for name in Settings.model_fields if name not in ("method", "preset")]


@dataclass(frozen=True)
class Study:
    """Rows are named here. The first method is the subject, which is also ablated and swept."""

    jobs: dict[str, Job]  # by row
    methods: list[str]
    without: dict[str, str]  # the row for each source that is left out
    sweeps: dict[str, dict[str, str]]  # for each setting, the row for each value


def plan_study(job: Job, methods: Sequence[str], ablate: bool, sweeps: Iterable[str]) -> Study:
    methods = _chosen_methods([method.lower() for method in methods], job.settings.method)
    jobs = {method: _changed(job, method=method) for method in methods}
    subject = methods[0]
    without = {}
    if ablate:
        scored, further = _first_language_and_others(job.sources)
        if len(scored) < 2:
            raise LlmeError("--ablate needs at least two sources" + (" in the first language" if further else ""))
        for source in scored:
            row = f"{subject} without {source.name}"
            without[source.name] = row
            kept = [other for other in scored if other != source]
            jobs[row] = replace(jobs[subject], sources=(*kept, *further))
    swept: dict[str, dict[str, str]] = {}
    for sweep in sweeps:
        setting, values = _read_sweep(sweep, jobs[subject])
        rows_by_value = swept.setdefault(setting, {})
        for value in values:
            row = f"{subject} {setting}={value}"
            rows_by_value[str(value)] = row
            jobs[row] = _changed(jobs[subject], **{setting: value})
    return Study(jobs, methods, without, swept)


def _first_language_and_others(sources: Sequence[Source]) -> tuple[list[Source], list[Source]]:
    """Scores are those of the first language. Its sources all get its code, so that any of them can come first."""
    first = sources[0].language
    named = [source.with_default_language(first) for source in sources]
    return [each for each in named if each.language == first], [each for each in named if each.language != first]


def _chosen_methods(names: list[str], configured: str) -> list[str]:
    known = list(METHODS)
    unknown = [name for name in names if name not in (*known, "all")]
    if unknown:
        raise LlmeError(f"there is no method {', '.join(unknown)}; choose from {', '.join(known)}, or all")
    if not names:
        names = [configured, *BASELINES]
    chosen = []
    for name in names:
        chosen += [configured, *known] if name == "all" else [name]
    return list(dict.fromkeys(chosen))


def _read_sweep(sweep: str, job: Job) -> tuple[str, list[Any]]:
    setting, _, listing = sweep.partition("=")
    setting = setting.strip().lower().replace("-", "_")
    values = listing.replace(",", " ").split()
    if setting not in _SWEEPABLE or not values:
        raise LlmeError(f"--sweep {sweep}: expected SETTING=A,B,... with one of {', '.join(_SWEEPABLE)}")
    return setting, sorted({getattr(_changed(job, **{setting: value}).settings, setting) for value in values})


def _changed(job: Job, **settings: Any) -> Job:
    # Nothing in a study becomes the latest version, so a config's alignment does not apply.
    given = {**job.given, **settings}
    if given.get("method", job.settings.method) != job.settings.method:
        given.pop("preset", None)  # it describes the configured method alone
    return replace(job, release=Release(), settings=Settings.checked(given), given=given)


def build_study(context: JobContext, study: Study) -> tuple[list[Embedding], list[str]]:
    """Build each merge, the subject first. Returns those that were built, and why any others were refused.

    Only a refusal of a merge's settings is passed over. A passing fault or a bug stops the study.
    """
    rows = []
    refusals = []
    for number, (name, job) in enumerate(study.jobs.items(), 1):
        context.executor.progress.note(f"Building {name} ({number} of {len(study.jobs)})")
        try:
            rows.append(Embedding(Source(path=pipeline.build(context.for_job(job)).url, name=name)))
        except LlmeError as error:
            if not rows or isinstance(error, TransientError):
                raise
            refusals.append(f"{name} was not built: {error}")
            log.warning(refusals[-1])
    context.executor.delete_temporary()
    return rows, refusals
