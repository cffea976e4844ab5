"""What every task does on its worker, around the stage's own function."""

import errno
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import psutil
from threadpoolctl import threadpool_limits

from llme_dask.errors import LlmeError
from llme_dask.store import Part, Work

Facts = dict[str, Any]


def do_part(function: Callable[..., Facts | None], work: Work, name: str, arguments: list[Any]) -> Facts:
    """Write one partition, unless a sound one is there. Returns its receipt."""
    receipt_name = f"{name}.receipt.json"
    if receipt := work.receipt(receipt_name):
        return receipt | {"reused": True}
    _use_one_blas_thread()
    part, started = Part(work, name), time.perf_counter()
    try:
        with _peak_memory() as peak:
            facts = function(part, *arguments) or {}
        receipt = {"files": part.written, "facts": facts, "seconds": time.perf_counter() - started, "memory": peak[0]}
        work.receipts.write_json(receipt_name, receipt)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise LlmeError(f"the disk is full at {work.files.url}; free some space and run again to resume") from None
        raise
    return receipt | {"reused": False}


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
