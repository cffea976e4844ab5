"""`llme run` from files to result, and its re-runs.

usage: python benchmarks/pipeline.py --out DIR --arrival FILE SOURCE... [-- more options of llme run]

DIR must be new. The first run is repeated unchanged, and then with FILE as one more source. `updates.py` measures
smaller changes.
"""

import argparse
import sys
from pathlib import Path

from measuring import GIB, llme, print_markdown, print_stages

import llme_dask


def main():
    own = sys.argv[1:]
    extra = []
    if "--" in own:
        own, extra = own[: own.index("--")], own[own.index("--") + 1 :]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--arrival", required=True)
    options = parser.parse_args(own)
    if options.out.exists():
        parser.error(f"{options.out} exists, so its work would be reused")
    command = ["run", *options.sources, *extra]
    changes = {"First run": [], "Again, with nothing changed": [], "After one more source arrives": [options.arrival]}
    costs = {}
    disks = []
    for name, change in changes.items():
        costs[name] = llme(*command, *change, "--out", options.out)
        disks.append(sum(path.stat().st_size for path in options.out.rglob("*") if path.is_file()))
        print_stages(llme_dask.load(options.out).manifest)
    unit = costs["First run"]
    rows = (
        [
            name,
            f"{cost.seconds:.0f}",
            f"{cost.seconds / unit.seconds:.2f}",
            f"{cost.memory / GIB:.1f}",
            f"{disk / GIB:.1f}",
        ]
        for (name, cost), disk in zip(costs.items(), disks, strict=True)
    )
    print_markdown(["Run", "Seconds", "Share of the first run", "Peak memory, GiB", "Disk so far, GiB"], rows)


if __name__ == "__main__":
    main()
