"""Makes a finished version the latest, or holds it back."""

import math
import shlex
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from llme_dask.config.release import Release
from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.context import JobContext
from llme_dask.engine.costs import MIB, Cost
from llme_dask.engine.executor import StageExecutor
from llme_dask.errors import LlmeError, log
from llme_dask.release.checks import faults
from llme_dask.release.previous import last_sound
from llme_dask.release.writing import write_manifest
from llme_dask.result.reader import Result
from llme_dask.result.summary import alignment_fault
from llme_dask.store import Folder, Output
from llme_dask.store.manifest import Manifest, by_language, read_manifest
from llme_dask.store.output import HELD_BACK, HeldBackError
from llme_dask.store.versions import rejected_as

if TYPE_CHECKING:
    from llme_dask.evaluation.task import Outcome

_ANALOGY_CANDIDATES = 50_000


def check_release(release: Release) -> None:
    """Read the gate's tasks now, rather than fail on them after the merge."""
    if release.gate_benchmarks:
        from llme_dask.evaluation.catalogue import load_tasks  # slow to import, and most runs have no gate
        from llme_dask.evaluation.parallel_texts import parallel_tasks_in

        has_items = any(map(len, load_tasks(release.gate_benchmarks).values()))
        if not has_items and not parallel_tasks_in(Path(release.gate_benchmarks)):
            raise LlmeError(f"the tasks in {release.gate_benchmarks} are empty")


def falls_in_score(version: Folder, previous: Folder | None, release: Release) -> list[str]:
    """Call the gate, if the job has one."""
    if not release.gate_benchmarks:
        return []
    return gate(version, previous, release.gate_benchmarks, release.gate_margin)


def release_version(context: JobContext, version: Folder) -> None:
    """Make `version` the latest. Raises `HeldBackError` if it has a fault, was rejected before, or scores worse."""
    output = context.executor.output
    release = context.job.release
    manifest = read_manifest(version)
    if version == output.latest():
        return
    changes = manifest.get("changes")
    before = _compared_with(output, manifest, bool(release.align))
    reasons = list(faults(manifest, read_manifest(before) if before else None, bool(release.align)))
    if rejected := rejected_as(output, manifest):
        reasons.append(f"you went back from version {rejected}, which had the same sources and settings")
    if release.gate_benchmarks:
        reasons += context.run(falls_in_score(version, last_sound(output), release))
    if reasons:
        raise _hold_back(output, version, "; ".join(reasons))
    if changes and (fault := alignment_fault(changes, manifest["dim"])):
        log.warning(
            f"the new version is not aligned with {changes['previous']}, as {fault}; "
            "a model that was trained on the old vectors must be trained again"
        )
    output.point_to(version)


def _compared_with(output: Output, manifest: Manifest, keep_rows: bool) -> Folder | None:
    """The version that any of the manifest's languages follows. With kept rows, it is otherwise the last sound one."""
    for own in by_language(manifest).values():
        if "changes" in own:
            return output.version(own["changes"]["previous"])
    return last_sound(output) if keep_rows else None


def _hold_back(output: Output, version: Folder, reason: str) -> HeldBackError:
    output.check_permit()
    version.write_text(HELD_BACK, reason)
    way_out = f"llme versions {shlex.quote(output.root.url)} --use {version.name}"
    return HeldBackError(f"version {version.name} is held back: {reason}. To publish it anyway: {way_out}", version)


@pipeline_stage("gate", version=1, cost=lambda sizes: Cost(MIB, 1, 0, 0))  # it runs on the client
def gate(executor: StageExecutor, version: Folder, previous: Folder | None, tasks: str, margin: float) -> list[str]:
    """Score `version` into its manifest, and say where it falls by more than `margin` below `previous`."""
    from llme_dask.evaluation.parallel_texts import parallel_tasks_in

    # Both are scored now, since the tasks may have changed, and analogies need the same candidates.
    reference = Result(previous or version)
    candidates = reference.words_at(reference.common_rows[:_ANALOGY_CANDIDATES])
    new = _evaluate(version, tasks, candidates)
    unscored = [name for name in parallel_tasks_in(Path(tasks)) if name not in new]
    if unscored:
        return [f"it lacks a language of the gate's task {' and '.join(unscored)}"]
    manifest = read_manifest(version)
    if "scores" not in manifest or version.name not in executor.output.history():
        write_manifest(executor.output, version, manifest | {"scores": {task: 100 * new[task].score for task in new}})
    if previous is None:
        return []
    old = _evaluate(previous, tasks, candidates)
    # A task of a new language has nothing to be compared with.
    new = {task: outcome for task, outcome in new.items() if task in old}
    if not new:
        return []
    executor.progress.note(f"gate: mean score {_mean(new):.2f}, against {_mean(old):.2f} before")
    if reasons := falls(new, old, margin):
        return [f"{'; '.join(reasons)}, where the margin below version {previous.name} is {margin:g}"]
    return []


def falls(new: dict[str, "Outcome"], old: dict[str, "Outcome"], margin: float) -> list[str]:
    """The mean if it falls by more than `margin`, and each task that falls by more than that and than its noise."""
    from llme_dask.evaluation.statistics import beats

    scores = {"its mean score": (_mean(old), _mean(new))}
    for task in new:
        if beats(old[task], new[task]):
            scores[f"its score on {task}"] = (100 * old[task].score, 100 * new[task].score)
    return [
        f"{name} fell from {before:.2f} to {after:.2f}"
        for name, (before, after) in scores.items()
        if before - after > margin
    ]


def _mean(outcomes: dict[str, "Outcome"]) -> float:
    return 100 * fmean(outcome.score for outcome in outcomes.values())


def _evaluate(version: Folder, tasks: str, candidates: list[str]) -> dict[str, "Outcome"]:
    """A task that cannot be scored counts as zero, since NaN would pass any comparison."""
    from llme_dask.evaluation.catalogue import load_tasks
    from llme_dask.evaluation.parallel_texts import parallel_tasks_in
    from llme_dask.evaluation.scoring import evaluate_result

    result = Result(version)
    outcomes = evaluate_result(result, load_tasks(tasks), candidates)
    for name, texts in parallel_tasks_in(Path(tasks)).items():
        if texts.suits(result):
            outcomes[name] = texts.evaluate(result)
    return {
        task: outcome._replace(score=float(outcome.score) if math.isfinite(outcome.score) else 0.0)
        for task, outcome in outcomes.items()
    }
