"""Runs work that releases the GIL a few items ahead of its consumer."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
_MAX_THREADS = 4


def map_ahead(function: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[tuple[Item, Outcome]]:
    """Yield each item with its outcome, in order, holding only a few at a time."""
    threads = min(_MAX_THREADS, os.cpu_count() or 1)
    pending: deque[tuple[Item, Future[Outcome]]] = deque()
    with ThreadPoolExecutor(threads, "llme-formats") as pool:
        for item in items:
            pending.append((item, pool.submit(function, item)))
            if len(pending) > threads + 1:
                item, outcome = pending.popleft()
                yield item, outcome.result()
        for item, outcome in pending:
            yield item, outcome.result()
