"""What every task does on its worker, around the stage's own function."""

import operator
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import psutil
from dask.task_spec import Task
from distributed import get_worker
from distributed.protocol.pickle import dumps
from threadpoolctl import threadpool_limits

from llme_dask.errors import LlmeError
from llme_dask.store import Part, Work
from llme_dask.store.cache import cache_in
from llme_dask.store.folder import before_reading, storage_fault

JsonDict = dict[str, Any]
# Raise this when any stage's files or results change, so that old work is not reused.
WORK_VERSION = 2
_SECONDS_BETWEEN_CHECKS = 2
_importing = threading.Lock()  # threads that import large packages side by side can deadlock


@cache
def build_name() -> str:
    """What a worker and its client must agree on."""
    return f"{version('llme-dask')} (work format {WORK_VERSION})"


def packed(function: Callable[..., JsonDict | None], work: Work, name: str, arguments: list[Any]) -> tuple[Any, ...]:
    """What to submit for one partition.

    Dask is handed only bytes and the standard library. So a scheduler needs no llme, and a worker without it
    fails the task instead of crashing on the message.
    """
    call = partial(_unpack, build_name(), dumps((function, work, name, arguments)))
    return operator.call, Task(None, pickle.loads, pickle.dumps(call))


def _unpack(build: str, payload: bytes) -> JsonDict:
    if build != build_name():
        raise LlmeError(f"a worker has llme-dask {build_name()}, and this machine has {build}")
    with _importing:
        call = pickle.loads(payload)
    return run_part(*call)


def run_part(function: Callable[..., JsonDict | None], work: Work, name: str, arguments: list[Any]) -> JsonDict:
    """Write one partition, unless a sound one is there. Returns its receipt; every fault is an `LlmeError`."""
    receipt_name = f"{name}.receipt.json"
    try:
        work.check_permit()
        if receipt := work.receipt(receipt_name):
            return receipt | {"reused": True}
        with _importing:
            _use_one_blas_thread()
        part, started = Part(work, name), time.perf_counter()
        with _reading_for(work), _peak_memory() as peak:
            facts = function(part, *arguments) or {}
        receipt = {"files": part.written, "facts": facts, "seconds": time.perf_counter() - started, "memory": peak[0]}
        work.write_receipt(receipt_name, receipt)
    except LlmeError:
        raise
    except OSError as error:
        raise storage_fault(error, work.files.url) from error
    except MemoryError as error:
        raise LlmeError(f"a worker ran out of memory in {work.files.url}; lower --memory to resume") from error
    except Exception as error:
        raise LlmeError(f"a task failed in {work.files.url}: {type(error).__name__}: {error}") from error
    return receipt | {"reused": False}


@contextmanager
def _reading_for(work: Work) -> Iterator[None]:
    """Keep downloads in the worker's scratch folder, and stop soon after the run has."""
    checked = time.monotonic()

    def check_now_and_then() -> None:
        nonlocal checked
        if time.monotonic() - checked > _SECONDS_BETWEEN_CHECKS:
            work.check_permit()
            checked = time.monotonic()

    with ExitStack() as stack:
        stack.callback(before_reading.reset, before_reading.set(check_now_and_then))
        if not work.files.is_local:
            stack.enter_context(cache_in(get_worker().local_directory).task())
        yield


@cache
def _use_one_blas_thread() -> None:
    """Dask's threads are the parallelism."""
    import scipy.linalg  # noqa: F401 - loads the BLAS that compiled kernels call

    threadpool_limits(1, "blas")


@contextmanager
def _peak_memory() -> Iterator[list[int]]:
    """Sample the whole worker's resident memory, mapped files included."""
    process, stop = psutil.Process(), threading.Event()
    peak = [process.memory_info().rss]

    def sample() -> None:
        while not stop.wait(0.1):
            peak[0] = max(peak[0], process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield peak
    finally:
        stop.set()
