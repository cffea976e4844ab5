"""A merge on stock Dask workers: under a memory cap, or as a replay of sixteen workers.

usage: python benchmarks/cluster.py capped --limit 1GiB --out DIR SOURCE...
       python benchmarks/cluster.py replay --out DIR SOURCE...

capped  Two one-thread workers, which Dask kills at the limit. Mapped pages count.
replay  Four processes of four threads, on however few cores there are. While c tasks run on m cores, sixteen real
        cores would take min(c, m) / c of that time. A moment with no task counts as c = 1.
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from dask.system import CPU_COUNT
from dask.utils import key_split
from distributed import Client, LocalCluster, get_task_stream
from measuring import GIB, print_markdown, print_stages

import llme_dask

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def capped(options):
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=options.limit, **LOOPBACK) as cluster:
        workers = set(cluster.scheduler.workers)
        started = time.time()
        result = llme_dask.run(options.sources, options.out, scheduler=cluster.scheduler_address)
        seconds = time.time() - started
        died = len(workers - set(cluster.scheduler.workers))
    print_stages(result.manifest)
    peak = max(stage["peak_memory"] for stage in result.manifest["stages"]) / GIB
    headings = ["Each worker's limit", "Seconds", "Highest peak, GiB", "Workers that died"]
    print_markdown(headings, [[options.limit, f"{seconds:.0f}", f"{peak:.2f}", str(died)]])


def print_waits(tasks, moments, seconds):
    """The replay's `seconds` in which most workers idle, by the kind of task that ends next."""
    ends = sorted((task["startstops"][-1]["stop"], key_split(task["key"])) for task in tasks)
    times, kinds = zip(*ends, (np.inf, "the end"), strict=True)
    waits = Counter()
    for number, wait in zip(np.searchsorted(times, moments[:-1], "right"), seconds, strict=True):
        waits[kinds[number]] += wait
    print(
        "with under eight tasks:",
        ", ".join(f"{kind} {wait:.1f} s" for kind, wait in waits.most_common(16)),
        file=sys.stderr,
    )


def replay(options):
    cluster = LocalCluster(n_workers=4, threads_per_worker=4, memory_limit="5GiB", **LOOPBACK)
    with cluster, Client(cluster) as client, get_task_stream(client) as stream:
        started = time.time()
        result = llme_dask.run(options.sources, options.out, scheduler=cluster.scheduler_address)
        ended = time.time()
    steps = [step for task in stream.data for step in task["startstops"] if step["action"] == "compute"]
    starts, stops = (np.sort([step[edge] for step in steps]) for edge in ("start", "stop"))
    moments = np.unique(np.clip([started, *starts, *stops, ended], started, ended))
    running = np.maximum(1, starts.searchsorted(moments[:-1], "right") - stops.searchsorted(moments[:-1], "right"))
    work = np.diff(moments) * np.minimum(running, CPU_COUNT)
    sixteen = (work / running).sum()
    print_stages(result.manifest)
    print_waits(stream.data, moments, np.where(running < 8, work / running, 0))
    figures = [work.sum(), sixteen, work[running == 1].sum(), work.sum() / sixteen]
    headings = ["Core seconds", "Seconds on sixteen cores", "Of those, with at most one task", "Speed against one core"]
    print_markdown(headings, [[f"{figure:.1f}" for figure in figures]])


def main():
    experiments = {"capped": capped, "replay": replay}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--limit", default="1GiB")
    options = parser.parse_args()
    if options.out.exists():
        parser.error(f"{options.out} exists, so its work would be reused")
    experiments[options.experiment](options)


if __name__ == "__main__":
    main()
