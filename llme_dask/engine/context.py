"""A run in progress: the locked output folder, the cluster, and the running of its stages."""

import contextvars
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from llme_dask.config.job import Job
from llme_dask.engine.calls import Call, calls_behind, replacing_pending
from llme_dask.engine.cluster import check_cluster_class
from llme_dask.engine.costs import Sizes
from llme_dask.engine.executor import StageExecutor
from llme_dask.engine.plan import Plan, SizesByLanguage, capacity_of, make_plan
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

    def run(self, results: Value) -> Value:
        """Run the calls behind these pending results, each as soon as its inputs exist. Returns the real results."""
        self.concurrently(self._run_call, [call for call in calls_behind(results) if not call.outcome.done()])
        return _awaited(results)

    def _run_call(self, call: Call) -> None:
        for needed in call.inputs:
            if failure := needed.outcome.exception():
                call.outcome.set_exception(failure)  # raising it again here would only lengthen its traceback
                return
        try:
            arguments = _awaited(call.arguments)
            keywords = _awaited(call.keywords)
            if call.stage:
                executor = replace(
                    self.executor,
                    name=call.stage.name,
                    version=call.stage.version,
                    source=call.source or call.language,
                    language=call.language,
                )
                result = self.step(executor.title, lambda: call.function(executor, *arguments, **keywords))
            else:
                result = call.function(*arguments, **keywords)
        except BaseException as error:
            call.outcome.set_exception(error)  # or the calls that wait for this one would never end
            raise
        call.outcome.set_result(result)

    def plan(self, results: Any, sizes: SizesByLanguage) -> Plan:
        """Plan the stages behind these pending results for this cluster, and hold their tasks to that plan."""
        resources = self.job.resources
        client = None if resources.is_local else self.executor.cluster.client
        plan = make_plan(results, capacity_of(resources, client), sizes)
        self.executor.at_once.update(plan.limits())
        self.executor.panel_widths.update({stage: cost.panel_width for stage, cost in plan.costs.items()})
        return plan

    def run_in_memory(self, results: Value, sizes: Sizes) -> Value:
        """Plan and run the stages of one language, or refuse them if they cannot fit in memory."""
        self.plan(results, {None: sizes}).require_fit()
        return self.run(results)

    def concurrently(self, work: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
        """Do the work for each item in a thread of its own. The first failure stops the others."""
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
        return replace(self, job=job, executor=replace(self.executor, records=[], at_once={}, panel_widths={}))


def _awaited(value: Value) -> Value:
    return replacing_pending(value, lambda call: call.outcome.result())


@contextmanager
def open_job(job: Job, progress: Progress | None = None, step: Step = call_directly) -> Iterator[JobContext]:
    """Claim and lock the output folder. A cluster starts only when there is work for it."""
    check_cluster_class(job.resources)
    folder = Output(Folder(job.out))
    progress = progress or Progress()
    folder.claim()
    try:
        with folder.locked_for_run() as output, ExitStack() as stack:
            check = partial(check_workers, output=output, sources=job.sources)
            names = [source.name for source in job.sources]
            shared_folder = job.out if output.root.is_local else None
            cluster = Cluster(job.resources, progress, stack, check, names, shared_folder)
            if job.resources.scheduler:
                cluster.connect_and_check()
            executor = StageExecutor(output, cluster, progress)
            stack.callback(executor.finish_deleting)
            yield JobContext(job, executor, step)
    except OSError as error:
        raise storage_fault(error, job.out) from error
