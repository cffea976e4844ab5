"""Runs work that releases the GIL a few items ahead of its consumer."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from llme_dask.errors import LlmeError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
_MAX_THREADS = 4


def map_ahead(function: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[tuple[Item, Outcome]]:
    """Yield each item with its outcome, in order, holding only a few at a time."""
    threads = min(_MAX_THREADS, os.cpu_count() or 1)
    pending: deque[tuple[Item, Future[Outcome]]] = deque()
    pool = ThreadPoolExecutor(threads, "llme-formats")
    fault = None
    try:
        try:
            for item in items:
                pending.append((item, pool.submit(function, item)))
                if len(pending) > threads + 1:
                    item, outcome = pending.popleft()
                    yield item, outcome.result()
        except (LlmeError, EOFError) as error:
            # A fault further on waits its turn: the consumer may stop, or find its own, before it.
            fault = error
        for item, outcome in pending:
            yield item, outcome.result()
    finally:
        # The garbage collector may close this generator inside `threading`'s own lock, where a join would deadlock.
        pool.shutdown(wait=False, cancel_futures=True)
    if fault:
        raise fault
