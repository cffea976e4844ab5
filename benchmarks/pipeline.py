"""`llme run` from files to result, and its re-runs.

usage: python benchmarks/pipeline.py --out DIR --arrival FILE SOURCE... [-- more options of llme run]

DIR must be new. The first run lacks the last 1% of the largest source's rows. It is repeated unchanged, then with those
rows, and then with FILE as one more source.
"""

import argparse
import sys
from pathlib import Path

from measuring import GIB, llme, print_markdown, print_stages

import llme_dask
from llme_dask.config.source import as_source
from llme_dask.merge.sizing import file_sizes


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
    sources = list(map(as_source, options.sources))
    count, largest = max(zip(file_sizes(sources).counts, (source.name for source in sources), strict=True))
    command = ["run", *options.sources, *extra]
    cut = ["-s", largest, f"first={round(count / 1.01)}"]
    changes = {
        "First run": cut,
        "Again, with nothing changed": cut,
        "After the largest source gains 1% more rows": [],
        "After one more source arrives": [options.arrival],
    }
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
