"""Chooses a worker for each task when the work is in an object store, so that it finds its input in the cache.

A step's tasks take consecutive ranges of rows, so the task that is a third of the way through one step mostly reads
what was written a third of the way through the last. Each such position therefore keeps its worker.
"""

import math
from collections.abc import Sequence

_POSITIONS = 1024


class Placement:
    """A source's steps start on that source's share of the workers, and all other steps on all of them."""

    def __init__(self, sources: Sequence[str]) -> None:
        self._sources = list(sources)
        self._moved: dict[tuple[str | None, int], str] = {}

    def workers_for(self, source: str | None, count: int, workers: Sequence[str]) -> list[str]:
        """The preferred one of `workers` for each of a step's `count` tasks."""
        if source in self._sources:
            share, shares = self._sources.index(source), len(self._sources)
        else:
            share, shares = 0, 1
        chosen = []
        for number in range(count):
            position = (2 * number + 1) * _POSITIONS // (2 * count)  # the middle of this task's rows
            usual = workers[(share * _POSITIONS + position) * len(workers) // (shares * _POSITIONS)]
            moved_to = self._moved.get((source, position), usual)
            chosen.append(moved_to if moved_to in workers else usual)
        return chosen

    def note_move(self, source: str | None, number: int, count: int, worker: str) -> None:
        """An idle worker took this task, so it now has the rows that the following steps need."""
        start = number * _POSITIONS // count
        stop = math.ceil((number + 1) * _POSITIONS / count)
        for position in range(start, stop):
            self._moved[source, position] = worker
