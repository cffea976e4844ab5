"""`llme run` from files to result, and its re-runs, in units of another release's first run.

usage: python benchmarks/pipeline.py --out DIR --arrival FILE [--peer LLME] SOURCE... [-- more options of llme run]

DIR must be new. The first run lacks the last 1% of the largest source's rows. It is repeated unchanged, then with those
rows, and then with FILE as one more source. LLME is the command of another installed release, which merges the whole
sources once; its result is the fresh run that the re-run's cosines are compared with.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from measuring import GIB, llme, print_markdown, print_stages

import llme_dask
from llme_dask.config.source import as_source
from llme_dask.merge.sizing import file_sizes


def correlation(first, second):
    """Of the cosines between 3,000 random words."""
    words = np.random.default_rng(0).choice(np.array(first.words, object), 3000, replace=False).tolist()
    pairs = np.triu_indices(len(words), 1)
    return np.corrcoef([(result[words] @ result[words].T)[pairs] for result in (first, second)])[0, 1]


def main():
    own = sys.argv[1:]
    extra = []
    if "--" in own:
        own, extra = own[: own.index("--")], own[own.index("--") + 1 :]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--arrival", required=True)
    parser.add_argument("--peer")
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
    results = []
    disks = []
    for name, change in changes.items():
        costs[name] = llme(*command, *change, "--out", options.out)
        results.append(llme_dask.load(options.out))
        disks.append(sum(path.stat().st_size for path in options.out.rglob("*") if path.is_file()))
        print_stages(results[-1].manifest)
    unit = costs["First run"]
    if options.peer:
        unit = llme(*command, "--out", f"{options.out}-peer", program=options.peer)
        print(f"the peer took {unit.seconds:.0f} s", file=sys.stderr)
        print(
            f"its cosines correlate {correlation(results[2], llme_dask.load(f'{options.out}-peer')):.4f}",
            file=sys.stderr,
        )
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
    share = "Share of the peer's first run" if options.peer else "Share of the first run"
    print_markdown(["Run", "Seconds", share, "Peak memory, GiB", "Disk so far, GiB"], rows)


if __name__ == "__main__":
    main()
