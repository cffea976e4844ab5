"""A run in progress: the locked output folder, the cluster, and the way that steps are called."""

import contextvars
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from llme_dask.config.job import Job
from llme_dask.engine.executor import StageExecutor
from llme_dask.engine.kinds import StageKind
from llme_dask.engine.preflight import check_workers
from llme_dask.engine.progress import Progress
from llme_dask.engine.workers import Cluster
from llme_dask.store import Folder, Output
from llme_dask.store.folder import storage_fault

Item = TypeVar("Item")
Value = TypeVar("Value")
# Calls a stage, given its title. Flows pass one that makes each call a Prefect task.
Step = Callable[[str, Callable[[], Any]], Any]


def call_directly(title: str, stage: Callable[[], Value]) -> Value:
    return stage()


@dataclass(frozen=True)
class JobContext:
    job: Job
    executor: StageExecutor
    step: Step = call_directly

    def run_stage(self, kind: StageKind[Value], /, *arguments: Any, **options: Any) -> Value:
        executor = replace(self.executor, name=kind.name, version=kind.version)
        return self.step(executor.title, lambda: kind.function(executor, *arguments, **options))

    def for_source(self, source: str | None) -> "JobContext":
        """The same run, with this source's name on its stages."""
        return replace(self, executor=replace(self.executor, source=source))

    def concurrently(self, work: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
        """Drive several chains of stages at once, since some stages are a single task."""
        items = list(items)
        with ThreadPoolExecutor(len(items) or 1) as pool:
            try:
                chains = [pool.submit(contextvars.copy_context().run, work, item) for item in items]
                for chain in wait(chains, return_when=FIRST_EXCEPTION).done:
                    chain.result()
                return [chain.result() for chain in chains]
            except BaseException:
                with self.executor.cluster.stopping():
                    pool.shutdown()
                raise

    def for_job(self, job: Job) -> "JobContext":
        """The same folder and cluster, for other sources or settings."""
        return replace(self, job=job, executor=replace(self.executor, records=[], at_once={}))


@contextmanager
def open_job(job: Job, progress: Progress | None = None, step: Step = call_directly) -> Iterator[JobContext]:
    """Claim and lock the output folder. A local cluster starts when the first task needs it."""
    folder = Output(Folder(job.out))
    progress = progress or Progress()
    folder.claim()
    try:
        with folder.locked_for_run() as output, ExitStack() as stack:
            check = partial(check_workers, output=output, sources=job.sources)
            cluster = Cluster(job.resources, progress, stack, check, [source.name for source in job.sources])
            if job.resources.scheduler:
                cluster.connect()
            executor = StageExecutor(output, cluster, progress)
            stack.callback(executor.finish_deleting)
            yield JobContext(job, executor, step)
    except OSError as error:
        raise storage_fault(error, job.out) from error
