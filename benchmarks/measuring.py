"""What the benchmarks share: timed calls and `llme` commands, and the tables that they print."""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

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


def print_markdown(headings, rows):
    """The table that `make figures` puts into the docs. All other output goes to standard error."""
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(cells)} |")


def print_stages(manifest):
    """Each stage's core seconds, its worker's peak memory and the disk that it leaves."""
    for stage in dict.fromkeys(record["stage"] for record in manifest["stages"]):
        records = [record for record in manifest["stages"] if record["stage"] == stage]
        computed = [record for record in records if not record["reused"]]
        seconds = sum(record["task_seconds"] for record in computed)
        disk = sum(record["disk_bytes"] for record in computed)
        memory = max(record["peak_memory"] for record in records)
        print(f"{stage:12}{seconds:8.1f} s{memory / GIB:7.2f} GiB{disk / GIB:7.2f} GiB of disk", file=sys.stderr)


def llme(*arguments):
    """Run the installed command as a user would."""
    started = time.perf_counter()
    peak = 0
    process = psutil.Popen([Path(sys.executable).with_name("llme"), *map(str, arguments)], stdout=sys.stderr)
    while process.poll() is None:
        try:
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            process.wait(0.2)
        except (psutil.TimeoutExpired, psutil.NoSuchProcess):
            pass
    if process.returncode:
        sys.exit(f"llme {arguments[0]} failed")
    return Cost(time.perf_counter() - started, peak)
