"""What every task does on its worker, around the stage's own function."""

import os
import pickle
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from functools import cache, partial
from importlib.metadata import version
from typing import Any, NamedTuple

import psutil
from distributed import get_worker
from distributed.protocol.pickle import dumps
from threadpoolctl import threadpool_limits

from llme_dask.errors import LlmeError, TransientError, is_network_fault, is_transient
from llme_dask.store import Part, Work
from llme_dask.store.cache import TaskReads, cache_in
from llme_dask.store.folder import before_reading, storage_fault

JsonDict = dict[str, Any]
# Raise this when tasks or receipts change. Each stage has its own version for its files.
WORK_FORMAT = 6
STAGE_VERSIONS: dict[str, int] = {}  # of the stages that this process has imported
RETRY_PAUSES_SECONDS = (1, 4)
_SECONDS_BETWEEN_CHECKS = 2
_process = cache(psutil.Process)  # making one takes longer than many a small task
_importing = threading.Lock()  # threads that import large packages side by side can deadlock


class PartTask(NamedTuple):
    """One partition's task: `function(Part(work, name), *arguments)`."""

    function: Callable[..., Any]
    work: Work
    name: str
    arguments: tuple[Any, ...]
    at_once: int | None = None  # how many such tasks fit in one worker's memory
    stage: tuple[str, int] = ("", 0)  # its name and version on the client
    can_wait: bool = False  # it is needed only much later, so it gets the threads that other tasks leave idle


@cache
def build_name() -> str:
    """The versions that a worker and its client must agree on."""
    return f"{version('llme-dask')} (work format {WORK_FORMAT})"


def pickled(task: PartTask) -> bytes:
    """A pickle of a function of no arguments that runs `task` and returns its receipt."""
    return pickle.dumps(partial(_run_pickled, build_name(), dumps(task)))


def _run_pickled(build: str, payload: bytes) -> JsonDict:
    if build != build_name():
        raise TransientError(f"a worker has llme-dask {build_name()}, and this machine has {build}")
    with _importing:
        task = pickle.loads(payload)
    name, wanted = task.stage
    own = STAGE_VERSIONS.get(name, wanted)
    if own != wanted:
        raise TransientError(f"a worker has version {own} of the {name} stage, and this machine has {wanted}")
    return run_task(task)


def run_task(task: PartTask) -> JsonDict:
    """Write one partition, and try again after a network fault. Returns its receipt.

    A bug leaves as it is, and Dask carries its traceback to the client.
    """
    pauses = iter(RETRY_PAUSES_SECONDS)
    while True:
        try:
            return _write_unless_sound(task)
        except (LlmeError, OSError, MemoryError) as error:
            if not is_network_fault(error) or (pause := next(pauses, None)) is None:
                failure = _for_the_client(error, task.work.files.url)
                break
        time.sleep(pause)
    raise failure


def _for_the_client(error: LlmeError | OSError | MemoryError, url: str) -> LlmeError:
    """An error of the right type, with its causes as a note. Dask loses the type if a cause cannot be pickled."""
    if isinstance(error, OSError):
        failure = storage_fault(error, url)
    elif isinstance(error, MemoryError):
        failure = TransientError(f"a worker ran out of memory in {url}; lower --memory to resume")
    else:
        failure = TransientError(str(error)) if is_transient(error) else type(error)(*error.args)
    failure.add_note("On the worker:\n" + "".join(traceback.format_exception(error)))
    return failure


def _write_unless_sound(task: PartTask) -> JsonDict:
    work = task.work
    receipt_name = f"{task.name}.receipt.json"
    with _memory_gate.admitted(task.at_once):
        work.check_permit()
        if receipt := work.receipt(receipt_name):
            return receipt | {"reused": True}
        with _importing:
            _use_one_blas_thread()
        part = Part(work, task.name)
        started = time.perf_counter()
        with _reading_for(work) as reads, _peak_memory() as peak:
            facts = task.function(part, *task.arguments) or {}
    receipt = {"files": part.written, "facts": facts, "seconds": time.perf_counter() - started, "memory": peak[0]}
    receipt["fetched"] = reads.fetched_bytes if reads else 0
    work.write_receipt(receipt_name, receipt)
    return receipt | {"reused": False}


class _MemoryGate:
    """Shares one worker's memory among its tasks, whichever stage or run they belong to.

    Dask's resources would need a flag on every worker, and its scheduler does not queue tasks that ask for them.
    """

    def __init__(self) -> None:
        self._free = Fraction(1)
        self._changed = threading.Condition()

    @contextmanager
    def admitted(self, at_once: int | None) -> Iterator[None]:
        """Wait until 1 / `at_once` of the memory is free, and hold it."""
        share = Fraction(1, at_once) if at_once else Fraction(0)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= share)
            self._free -= share
        try:
            yield
        finally:
            with self._changed:
                self._free += share
                self._changed.notify_all()


_memory_gate = _MemoryGate()


@contextmanager
def _reading_for(work: Work) -> Iterator[TaskReads | None]:
    """Keep downloads in the worker's scratch folder, and stop soon after the run has."""
    checked = time.monotonic()
    run = work.permit.name if work.permit else None

    def check_now_and_then() -> None:
        nonlocal checked
        if time.monotonic() - checked > _SECONDS_BETWEEN_CHECKS:
            work.check_permit()
            checked = time.monotonic()

    with ExitStack() as stack:
        stack.callback(before_reading.reset, before_reading.set(check_now_and_then))
        if work.files.is_local:
            yield None
        else:
            yield stack.enter_context(cache_in(get_worker().local_directory).task(run))


@cache
def _use_one_blas_thread() -> None:
    """Dask's threads are the parallelism."""
    import scipy.linalg  # noqa: F401 - loads the BLAS that compiled kernels call

    threadpool_limits(1, "blas")


@contextmanager
def _peak_memory() -> Iterator[list[int]]:
    """Sample the whole worker's resident memory, mapped files included."""
    process = _process(os.getpid())
    stop = threading.Event()
    peak = [process.memory_info().rss]

    def sample() -> None:
        while not stop.wait(0.1):
            peak[0] = max(peak[0], process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield peak
    finally:
        stop.set()
