"""The cost model: each stage's memory, disk and time, from a job's sizes alone.

The constants are fitted to the runs in docs/performance.md.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from llme_dask.config.settings import Settings
from llme_dask.engine.executor import part_rows
from llme_dask.stages.neighbours import is_exact

MIB = 2**20
IDLE_MEMORY = 750 * MIB  # the client and a worker, with their libraries
REFERENCE_RATE = 90e9  # float32 operations per second of the core that the times were measured on
_DISK_RATE = 1e9
_DISTINCT_NEIGHBOURS = 0.85  # sources partly agree on a word's neighbours


@dataclass(frozen=True)
class Sizes:
    counts: tuple[int, ...]
    dims: tuple[int, ...]
    words: int  # in the union
    only: tuple[int, ...]  # words that no other source has


class Cost(NamedTuple):
    stage: str
    shared: float  # bytes that a worker's tasks share
    tasks: list[float]  # each task's own bytes
    disk: float
    seconds: float  # of one reference core
    longest: float = 0  # the longest task that cannot be split

    def memory(self, at_once: int) -> float:
        return IDLE_MEMORY + self.shared + sum(sorted(self.tasks)[-at_once:])


def stage_costs(sizes: Sizes, settings: Settings, block: int, panel: int) -> list[Cost]:
    """`block` and `panel` are the solver's widths."""
    counts, dims, n = np.array(sizes.counts, float), np.array(sizes.dims, float), sizes.words
    own = 4 * counts * dims
    dim = {"conc": dims.sum(), "avg": dims.max()}.get(settings.method, settings.dim)
    result, parts = 4.0 * n * dim, -(-n // part_rows(n))
    first = [
        _by_source("load", 150 * MIB + 150 * counts, own.sum(), 2.4e-8 * own),
        Cost("union", 0, [150 * counts.sum()], (16 + 8 * len(own)) * n, 1e-6 * counts.sum(), 1e-6 * counts.sum()),
        _by_source("prepare", 0 * own + 150 * MIB, own.sum(), 8e-9 * own),
    ]
    joint = 8 * (dims.sum() + len(dims)) ** 2
    gram_seconds = 2.5 * (counts * dims).sum() * dims.mean() * 2 / REFERENCE_RATE + own.sum() / _DISK_RATE
    gram = Cost("gram", own.sum(), [6 * joint + 4096 * 12 * dims.sum()] * 16, 16 * joint, gram_seconds + 1)
    publish = Cost(
        "publish", 0, [3.5 * 4 * min(n, 65536) * dim + 30 * n] * -(-n // 65536), 1.25 * result, 1e-8 * result
    )
    if settings.method in ("anchored", "lle"):
        return [*first, *_locally_linear(sizes, settings, block, panel, gram), publish]
    project = Cost("project", own.sum(), [4096 * 12 * dims.sum()] * parts, result, 4e-9 * (result + own.sum()))
    return [*first, *([] if settings.method in ("conc", "avg") else [gram]), project, publish]


def _by_source(stage: str, tasks: np.ndarray, disk: float, seconds: np.ndarray) -> Cost:
    return Cost(stage, 0, tasks.tolist(), disk, seconds.sum(), seconds.max())


def _search_seconds(queries: float, among: float, dim: float, k: int, search: str) -> float:
    """The words scanned per query grow about as the square root of the source's size."""
    if search == "exact":
        return queries * among * 2.4 * dim / REFERENCE_RATE
    each = 0.4e-6 * k + 2e-10 * (dim + 50) * among**0.5 * (k / 50) ** 0.5
    return queries * each * (50 if search == "annoy" else 1) + 2400 * among * dim / REFERENCE_RATE


def _locally_linear(sizes: Sizes, settings: Settings, block: int, panel: int, gram: Cost) -> list[Cost]:
    counts, dims, only = (np.array(each, float) for each in (sizes.counts, sizes.dims, sizes.only))
    n, k, anchored, own = sizes.words, settings.neighbours, settings.method == "anchored", 4 * counts * dims
    entries, listed = _DISTINCT_NEIGHBOURS * k * counts.sum(), k * len(counts)
    rows = part_rows(n, listed // 2 + 1)
    partitions, result = -(-n // rows), 4.0 * n * settings.dim
    per_word = 2e-8 * k * dims if settings.weight_solver == "adagrad" else 3.3e-11 * k * k * (dims + listed)
    passes = 3 if anchored else 40
    one_pass = entries * block * (0.45e-9 + 60e-9 / panel) + anchored * 1.5 * own.sum() * block / REFERENCE_RATE
    rounds_seconds = 3 * n * block * (10 * block / REFERENCE_RATE + 40 / _DISK_RATE / 4)
    solver_task = 8.0 * n * panel + 16 * n * len(counts) + 8 * rows * listed + 40 * MIB
    panels, solving = -(-block // panel), passes * one_pass + rounds_seconds
    searching = sum(
        _search_seconds(count, count, dim, k, "exact" if is_exact(settings.search, count) else settings.search)
        for count, dim in zip(sizes.counts, sizes.dims, strict=True)
    )
    costs = [
        _by_source("index", 2.4 * own + 200 * MIB, 1.55 * own.sum(), 5.8e-8 * own),
        Cost("neighbours", 1.5 * own.max(), [200 * MIB] * partitions, 4 * k * counts.sum(), searching),
        Cost("weights", own.sum(), [30 * rows * listed + 4 * listed**2] * partitions, 12 * entries, counts @ per_word),
        Cost("assemble", 0, [40 * rows * listed] * partitions, 4 * entries, 7e-8 * entries),
        gram,
        Cost("solve", own.sum(), [solver_task] * panels, 16.0 * n * block, solving, solving * min(1, panel / block)),
    ]
    if anchored:
        costs.append(Cost("sharpen", 0, [200 * MIB] * partitions, result, 1e-8 * result))
        errors = 4 * (counts - only) * settings.dim
        searching = sum(
            _search_seconds(alone, count - alone, dim, k, "refined")
            for alone, count, dim in zip(sizes.only, sizes.counts, sizes.dims, strict=True)
        )
        seconds = searching + only @ per_word + 5e-9 * errors.sum()
        costs.append(Cost("place", (own + errors).sum(), [250 * MIB] * partitions, result, seconds))
    return costs
