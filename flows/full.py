"""meta-embed/full: the whole job, with one Prefect task per stage and source."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from uuid import UUID

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import get_client
from prefect.runtime import deployment, flow_run
from prefect.states import Cancelled, Completed, Failed, State

from llme_dask.config.job import Job, make_job, read_config
from llme_dask.config.locations import absolute
from llme_dask.config.release import Release
from llme_dask.config.resources import Resources
from llme_dask.config.settings import Settings
from llme_dask.errors import LlmeError, log, without_secrets
from llme_dask.merge.pipeline import run_job
from llme_dask.release.outcome import record_failure
from llme_dask.store import Folder, Output
from llme_dask.store.locks import BusyError, exclusive
from llme_dask.store.manifest import read_manifest
from llme_dask.store.output import HeldBackError

from .artifacts import ProgressArtifacts, headlines, leave_tables
from .cancelling import RunCancelledError, polling_for_cancellation
from .credentials import Credentials
from .languages import arrange_sources
from .outcomes import failure, logging_to_prefect
from .parameters import given_parameters, options_of, parameters_of
from .vanished import refuse_vanished
from .watching import WATCH, find_sources, run_folder

# Models trained on the last version should keep working when nobody is there to retrain them.
_UNATTENDED = {"align": True}


@flow(name="meta-embed", description="Merge the sources and publish a version.", persist_result=False)
@parameters_of(Settings, Release, Resources, defaults=_UNATTENDED)
def full(
    sources: str | list[str | dict[str, Any]] | None = None,
    out: str | None = None,
    config: str | None = None,
    include: list[str] | None = None,
    allow_removed: bool = False,
    **options: Any,
) -> State:
    """Merge the sources and publish a version.

    Args:
        sources: A folder or s3:// URL that holds the sources, or a list of paths and tables of source options.
        out: The output folder or s3:// URL.
        config: A TOML file of sources and options, read by each run. Parameters win.
        include: Take only the folder's entries whose names match one of these patterns.
        allow_removed: Publish even if a source of the latest version is missing.
    """
    parameters = given_parameters(options | {"sources": sources, "out": out, "config": config, "include": include})
    with logging_to_prefect(), ExitStack() as stack:
        try:
            progress = ProgressArtifacts()
            out = parameters.get("out") or options_of(parameters).get("out")
            if out:
                stack.enter_context(_showing_life(Output(Folder(absolute(out)))))
            with _recording_failure(out):
                job = _job(_as_deployed(parameters))
            with polling_for_cancellation(), progress.shown():
                version = _run_in_turn(job, progress, allow_removed)
            manifest = read_manifest(version)
        except RunCancelledError:
            return Cancelled()
        except Exception as error:
            return failure(error)
        leave_tables(version, progress.records)
        message = without_secrets(f"{headlines(manifest)} Version {version.name} is in {job.out}.")
        log.info(message)
        return Completed(message=message)


def _as_deployed(parameters: dict[str, Any]) -> dict[str, Any]:
    """The run's parameters with their private URLs. A scheduler or cluster of its own replaces the deployment's."""
    with get_client(sync_client=True) as client:
        deployed = client.read_deployment(UUID(deployment.id)).parameters if deployment.id else {}
    places = {"scheduler", "cluster"} & parameters.keys()
    inherited = {name for name in places if parameters[name] == deployed.get(name)}
    if inherited != places:
        parameters = {name: value for name, value in parameters.items() if name not in inherited}
    return Credentials(deployed, read_config(parameters.get("config"))).restored(parameters)


@contextmanager
def _showing_life(output: Output) -> Iterator[None]:
    """Hold this run's own lock, by which the watcher tells that its process lives."""
    output.claim()
    try:
        with exclusive(output.root / WATCH / run_folder(flow_run.id)):
            yield
    finally:
        with suppress(OSError):
            (output.root / WATCH).remove(run_folder(flow_run.id))


@contextmanager
def _recording_failure(out: str | None) -> Iterator[None]:
    """For `llme status`, as `run_job` does for the failures that it meets."""
    try:
        yield
    except Exception as error:
        if out:
            record_failure(out, error)
        raise


def _job(parameters: dict[str, Any]) -> Job:
    parameters = given_parameters(parameters)
    options = dict(parameters)
    sources = options.pop("sources", [])
    include = options.pop("include", None)
    if isinstance(sources, str):
        folder = sources
        sources = arrange_sources(find_sources(parameters), parameters)
        if not sources:
            matching = f" that match {' or '.join(include)}" if include else ""
            raise LlmeError(f"there are no sources in {folder}{matching}")
    chosen = options_of(parameters)
    options |= {name: default for name, default in _UNATTENDED.items() if name not in chosen}
    return make_job(sources, options.pop("out", None), **options)


def _run_in_turn(job: Job, progress: ProgressArtifacts, allow_removed: bool) -> Folder:
    """Queue on the output's own lock.

    A Prefect concurrency limit would not see `llme run`, and would end the run if the server lost its lease.
    """
    output = Output(Folder(job.out))
    waiting = False
    compared_with = None
    while True:
        latest = output.latest()  # the run ahead of this one may have published
        if not allow_removed and latest != compared_with:
            with _recording_failure(job.out):
                refuse_vanished(output, job.sources)
            compared_with = latest
        try:
            return run_job(job, progress, _as_task)
        except HeldBackError as error:
            if error.version:
                leave_tables(error.version, progress.records)
            raise
        except BusyError as error:
            if not waiting:
                log.info(f"Waiting, as {error}.")
        waiting = True
        time.sleep(random.uniform(2, 4))


def _as_task(title: str, stage: Callable[[], Any]) -> Any:
    """A stage's value stays out of Prefect's hands: the store is the only cache."""
    values = []
    errors = []

    @task(name=title.partition(" ")[0], task_run_name=lambda: title, cache_policy=NO_CACHE, persist_result=False)
    def call() -> State | None:
        try:
            values.append(stage())
        except Exception as error:
            errors.append(error)
            return Failed(message="The flow run has the cause.")
        return None

    state = call(return_state=True)
    if not values:
        raise errors[0] if errors else RuntimeError(f"Prefect ended the task {title}: {state.message}")
    return values[0]
