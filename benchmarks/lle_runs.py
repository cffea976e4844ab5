"""What `--method lle` costs and scores, beside the default method.

usage: python benchmarks/lle_runs.py FOLDER --out DIR [--benchmarks DIR] -- "OPTIONS"...

FOLDER holds the sources. Each OPTIONS is one run, from the files, and the first is the unit of time; "" is the default.
Without --benchmarks nothing is scored.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from measuring import GIB, llme, print_markdown, print_stages

import llme_dask

TASKS = "RG,WS,RW,SCWS,MEN,SL,GL"


def scores(options, *vectors):
    """The SIM and GL of each of `vectors`, by name."""
    command = [Path(sys.executable).with_name("llme"), "evaluate", *vectors, "--benchmarks", options.benchmarks]
    command += ["--tasks", TASKS, "--candidates-from", next(options.folder.glob("glove50*")), "--mean", "--json"]
    table = json.loads(subprocess.check_output(command))
    return {name: [f"{row[task]['score']:.1f}" for task in ("SIM", "GL")] for name, row in table.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("runs", nargs="+", metavar="OPTIONS")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--benchmarks")
    options = parser.parse_args()
    if options.out.exists():
        parser.error(f"{options.out} exists, so its work would be reused")
    rows = []
    unit = None
    sources = sorted(options.folder.iterdir())
    if options.benchmarks:
        name, best = max(scores(options, *sources).items(), key=lambda item: float(item[1][0]))
        rows.append([f"`{name}`, the best source", *[""] * 5, *best])
    for run in options.runs:
        cost = llme("run", *sources, "--out", options.out, *shlex.split(run))
        print_stages(manifest := llme_dask.load(options.out).manifest)
        (solve,) = (stage for stage in manifest["stages"] if stage["stage"] == "solve")
        print(solve, file=sys.stderr)
        unit = unit or cost.seconds
        passes = sum(solve["degrees"]) + (1 if solve["degrees"] else 2)
        row = [f"`{run}`" if run else "The default", f"{cost.seconds:.0f}", f"{cost.seconds / unit:.1f}"]
        row += [f"{cost.memory / GIB:.1f}", str(passes), f"{solve['error']:.2g}"]
        if options.benchmarks:
            row += scores(options, options.out)[options.out.name]
        print(row, file=sys.stderr)
        rows.append(row)
        shutil.rmtree(options.out)
    headings = ["Run", "Seconds", "Against the first", "Peak memory, GiB", "Passes over W'", "Error bound", "SIM", "GL"]
    print_markdown(headings[: len(rows[0])], rows)


if __name__ == "__main__":
    main()
