"""What the speed benchmarks share: the machine's own rates, and timed `llme` commands."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_info, threadpool_limits

GIB = 2**30


class Cost(NamedTuple):
    seconds: float
    memory: int  # the peak of all processes together, mapped files included


def best_seconds(work, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def product_rate(cores=CPU_COUNT):
    """Float32 operations per second, with one BLAS thread on each core."""
    rows = np.random.default_rng(0).standard_normal((2, 4096, 300), np.float32)

    def multiply(_):
        out = np.empty((4096, 4096), np.float32)
        for _ in range(5):
            np.matmul(rows[0], rows[1].T, out=out)

    with threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
        return cores * 5 * 2 * 4096**2 * 300 / best_seconds(lambda: list(pool.map(multiply, range(cores))))


def blas_name():
    return next(f"{info['internal_api']} {info.get('architecture', '')}" for info in threadpool_info())


def print_markdown(headings, rows):
    """The table that `make figures` puts into the docs. All other output goes to standard error."""
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(cells)} |")


def print_stages(manifest):
    """Each stage's core seconds, its worker's peak memory and the disk that it leaves."""
    for stage in dict.fromkeys(record["stage"] for record in manifest["stages"]):
        records = [record for record in manifest["stages"] if record["stage"] == stage]
        seconds, disk = (sum(r[name] * (not r["reused"]) for r in records) for name in ("task_seconds", "disk_bytes"))
        memory = max(record["peak_memory"] for record in records)
        print(f"{stage:12}{seconds:8.1f} s{memory / GIB:7.2f} GiB{disk / GIB:7.2f} GiB of disk", file=sys.stderr)


def llme(*arguments, program=None):
    """Run the installed command, or another `program`, as a user would."""
    started = time.perf_counter()
    peak = 0
    process = psutil.Popen([program or Path(sys.executable).with_name("llme"), *map(str, arguments)], stdout=sys.stderr)
    while process.poll() is None:
        try:
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            process.wait(0.2)
        except (psutil.TimeoutExpired, psutil.NoSuchProcess):
            pass
    if process.returncode:
        sys.exit(f"llme {arguments[0]} failed")
    return Cost(time.perf_counter() - started, peak)
