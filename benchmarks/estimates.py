"""`llme plan`'s estimates beside a finished run's record, or its prediction for another size and cluster.

usage: python benchmarks/estimates.py RESULT [--words N] [--machines 1] [--cores 2] [--memory-gib 19]
"""

import argparse

import llme_dask
from llme_dask.config.settings import Settings
from llme_dask.engine.costs import WORKER_MEMORY, Sizes
from llme_dask.merge.merging import merge_stages
from llme_dask.merge.methods import method_of
from llme_dask.merge.planning import Capacity, make_plan
from llme_dask.result.summary import print_table, size_text
from llme_dask.stages.publish.version import publish


def sizes_of(manifest, scale):
    sources = manifest["sources"]
    counts = tuple(round(scale * source["words"]) for source in sources)
    only = tuple(round(scale * count) for count in manifest["overlap"]["only"])
    return Sizes(counts, tuple(source["dim"] for source in sources), round(scale * manifest["words"]), only)


def measured(manifest, stage):
    records = [record for record in manifest["stages"] if record["stage"] == stage]
    seconds, disk = (sum(record[name] for record in records) for name in ("task_seconds", "disk_bytes"))
    return [f"{seconds:,.0f}", size_text(max(record["peak_memory"] for record in records)), size_text(disk)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("result")
    parser.add_argument("--words", type=int, help="Scale every source so that the union has this many.")
    parser.add_argument("--machines", type=int, default=1)
    parser.add_argument("--cores", type=int, default=2, help="Of each machine.")
    parser.add_argument("--memory-gib", type=float, default=19, help="Of each machine.")
    options = parser.parse_args()
    manifest = llme_dask.load(options.result).manifest
    sizes = sizes_of(manifest, (options.words or manifest["words"]) / manifest["words"])
    capacity = Capacity(options.memory_gib * 2**30, options.cores, options.machines)
    if options.machines > 1:
        capacity = capacity._replace(idle=WORKER_MEMORY)
    settings = Settings(**manifest["settings"])
    values = method_of(settings).values(settings, sizes.dims)
    plan = make_plan([*merge_stages(settings), publish], capacity, sizes, **values)
    costs = plan.costs.values()
    header = ["stage", "tasks", "seconds", "core seconds", "memory", "disk"]
    rows = []
    for stage, cost in plan.costs.items():
        times = [f"{seconds:,.0f}" for seconds in (plan.seconds(cost), cost.seconds)]
        row = [stage, str(cost.tasks), *times, size_text(plan.memory(cost)), size_text(cost.disk)]
        rows.append(row if options.words else row + measured(manifest, stage))
    print_table(header if options.words else [*header, "measured: core seconds", "memory", "disk"], rows)
    seconds = sum(map(plan.seconds, costs))
    memory = max(map(plan.memory, costs))
    longest, stage = max((cost.longest, stage) for stage, cost in plan.costs.items() if not cost.in_waves)
    print(f"the longest single task, in {stage}, takes {longest / seconds:.1%} of the time")
    print(f"{seconds:,.0f} s, {size_text(memory)} a machine, {size_text(sum(c.disk for c in costs))} of disk")


if __name__ == "__main__":
    main()
