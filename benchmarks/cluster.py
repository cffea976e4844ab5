"""A merge on stock Dask workers: under a memory limit, or as a replay of sixteen workers.

usage: python benchmarks/cluster.py capped FOLDER --out DIR [--limit 1.5GiB] [--options=OPTIONS]...
       python benchmarks/cluster.py replay FOLDER --out DIR

FOLDER holds the sources.

capped  Two workers of one thread, which Dask pauses at 80% of the limit and kills at 95%. Mapped pages count.
        Each --options gives one run its options of `llme run`, as in --options= --options='--method lle'.
replay  Four processes of four threads, on however few cores there are. While c tasks run on m cores, sixteen real
        cores would take min(c, m) / c of that time. A moment with no task counts as c = 1. This models cores and not
        disks, so the sources are first read into the system's cache.
"""

import argparse
import shlex
import shutil
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from dask.system import CPU_COUNT
from dask.utils import key_split
from distributed import Client, LocalCluster, get_task_stream
from measuring import GIB, llme, print_markdown, print_stages

import llme_dask

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
CORES = 16


def capped_run(sources, out, limit, options):
    """Returns the run's seconds, its highest peak of memory, and how many workers paused and died."""
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=limit, **LOOPBACK) as cluster:
        workers = set(cluster.scheduler.workers)
        cost = llme("run", *sources, "--out", out, "--scheduler", cluster.scheduler_address, *shlex.split(options))
        died = workers - set(cluster.scheduler.workers)
        paused = [worker for worker in workers if has_paused(cluster.scheduler, worker)]
    manifest = llme_dask.load(out).manifest
    print_stages(manifest)
    peak = max(stage["peak_memory"] for stage in manifest["stages"])
    return cost.seconds, peak, len(paused), len(died)


def has_paused(scheduler, worker):
    return any(event.get("status") == "paused" for _, event in scheduler.get_events(worker))


def capped(sources, arguments):
    rows = []
    times = []
    for options in arguments.options or [""]:
        shutil.rmtree(arguments.out, ignore_errors=True)  # of the run before
        seconds, peak, paused, died = capped_run(sources, arguments.out, arguments.limit, options)
        times.append(seconds)
        figures = [f"{seconds:.0f}", f"{seconds / times[0]:.2f}", f"{peak / GIB:.2f}", str(paused), str(died)]
        rows.append([f"`{options}`" if options else "The defaults", arguments.limit, *figures])
    headings = ["Run", "Each worker's limit", "Seconds", "Against the first", "Highest peak, GiB"]
    print_markdown([*headings, "Workers that paused", "Workers that died"], rows)


def print_waits(tasks, moments, running, seconds):
    """Say where the replay's `seconds` are lost to idle cores. Each moment goes to the kind of task that ends next."""
    ends = sorted((task["startstops"][-1]["stop"], key_split(task["key"])) for task in tasks)
    times, kinds = zip(*ends, (np.inf, "the end"), strict=True)
    lost = seconds * (1 - running / CORES)
    waits = Counter()
    for number, count, wait in zip(np.searchsorted(times, moments[:-1], "right"), running, lost, strict=True):
        waits[kinds[number] if count else f"before {kinds[number]}"] += wait
    listed = ", ".join(f"{kind} {wait:.1f} s" for kind, wait in waits.most_common(24))
    print(f"Lost to idle cores: {listed}", file=sys.stderr)


def read_through(path):
    with path.open("rb") as file:
        while file.read(1 << 18):
            pass


def replay(sources, arguments):
    cluster = LocalCluster(n_workers=4, threads_per_worker=CORES // 4, memory_limit="5GiB", **LOOPBACK)
    with cluster, Client(cluster) as client, get_task_stream(client) as stream:
        for source in sources:
            read_through(source)
        started = time.time()
        result = llme_dask.run(sources, arguments.out, scheduler=cluster.scheduler_address)
        ended = time.time()
    steps = [step for task in stream.data for step in task["startstops"] if step["action"] == "compute"]
    starts = np.sort([step["start"] for step in steps])
    stops = np.sort([step["stop"] for step in steps])
    moments = np.unique(np.clip([started, *starts, *stops, ended], started, ended))
    running = starts.searchsorted(moments[:-1], "right") - stops.searchsorted(moments[:-1], "right")
    busy = np.maximum(running, 1)
    work = np.diff(moments) * np.minimum(busy, CPU_COUNT)
    seconds = work / busy
    print_stages(result.manifest)
    print_waits(stream.data, moments, running, seconds)
    figures = [work.sum(), seconds.sum(), seconds[busy == 1].sum(), work.sum() / seconds.sum()]
    headings = ["Core seconds", "Seconds on sixteen cores", "Of those, with at most one task", "Speed against one core"]
    print_markdown(["Words", *headings], [[f"{len(result):,}", *(f"{figure:.1f}" for figure in figures)]])


def main():
    experiments = {"capped": capped, "replay": replay}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--limit", default="1.5GiB")
    parser.add_argument("--options", action="append")
    arguments = parser.parse_args()
    if arguments.out.exists():
        parser.error(f"{arguments.out} exists, so its work would be reused")
    experiments[arguments.experiment](sorted(arguments.folder.iterdir()), arguments)


if __name__ == "__main__":
    main()
