"""What a stage needs of memory, disk and time, and the sizes of a job that this follows from.

Each stage states its own cost, and `engine/plan.py` adds them up.
"""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any, NamedTuple, Self

MIB = 2**20
WORKER_MEMORY = 380 * MIB  # a worker's libraries and compiled kernels
CLIENT_MEMORY = 300 * MIB  # counted when the client shares the machine
REFERENCE_RATE = 70e9  # float32 operations per second of the core that the times were measured on


@dataclass(frozen=True)
class Sizes:
    """How large one language's job is. The tuples have an entry for each source, encoders included."""

    names: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()
    dims: tuple[int, ...] = ()
    only: tuple[int, ...] = ()  # words that no other source has
    words: int = 0  # in the union
    ranked: bool = True  # some source lists common words first
    merged_dim: int = 0  # of this language's own merge
    dim: int = 0  # of the result, which is the first language's `merged_dim`
    previous_words: int = 0  # of the version that the result follows, if any
    previous_dim: int = 0
    texts: int = 0  # the most that the text model is fitted on
    teacher_dim: int = 0  # of the encoder or the first language that it is fitted to
    teacher_words: int = 0  # of that language

    @property
    def rows(self) -> int:
        return sum(self.counts)

    @property
    def values(self) -> int:
        return sum(count * dim for count, dim in zip(self.counts, self.dims, strict=True))

    @property
    def shards(self) -> int:
        return task_count(self.values, 1 << 23)

    @property
    def written_words(self) -> int:
        """The most words that the stages which write a version hold: its own, or those of the one that it follows."""
        return max(self.words, self.previous_words)

    @property
    def written_dim(self) -> int:
        return max(self.dim, self.previous_dim)

    def of_source(self, name: str) -> Self:
        """The same job with only this source, or with none if its size is not known yet."""
        own = slice(0, 0)
        if name in self.names:
            own = slice(self.names.index(name), self.names.index(name) + 1)
        return replace(self, names=self.names[own], counts=self.counts[own], dims=self.dims[own], only=self.only[own])


class Cost(NamedTuple):
    task_memory: float  # the most that one task needs, mapped pages included
    tasks: int
    disk: float
    seconds: float  # of one reference core
    longest: float = 0  # the longest task that cannot be split
    lowered_by: str = "--first"  # what makes a task need less memory
    # Of a stage that gives each task a panel of columns. Such a stage states a cost for each width that it could take.
    panel_width: int = 0
    result: Any = None  # the sizes of the stage's result, for the costs of the stages that take it

    def plus(self, other: "Cost") -> "Cost":
        """The cost of two calls of one stage together."""
        return self._replace(
            task_memory=max(self.task_memory, other.task_memory),
            tasks=self.tasks + other.tasks,
            disk=self.disk + other.disk,
            seconds=self.seconds + other.seconds,
            longest=max(self.longest, other.longest),
        )


def task_count(amount: float, per_task: float) -> int:
    return max(1, ceil(amount / per_task))
