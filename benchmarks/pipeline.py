"""`llme run`, files to result, against F: the time of an exact search's matrix products on this machine.

usage: python benchmarks/pipeline.py --out DIR [--one-worker] SOURCE... [-- more options of llme run]

DIR must be new, and keeps the result. The run is repeated unchanged, and then words are looked up from cold.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import GIB, best_seconds, blas_name, llme, product_rate

import llme_dask
from llme_dask.result.summary import print_manifest


def main():
    own, extra = sys.argv[1:], []
    if "--" in own:
        own, extra = own[: own.index("--")], own[own.index("--") + 1 :]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--one-worker", action="store_true", help="Also time the run on a single worker.")
    options = parser.parse_args(own)
    if options.out.exists():
        parser.error(f"{options.out} exists, so its work would be reused")
    rate, command = product_rate(), ["run", *options.sources, *extra]
    first = llme(*command, "--out", options.out)
    again = llme(*command, "--out", options.out)
    result = llme_dask.load(options.out)
    print_manifest(result.version, result.manifest)
    exact = sum(2 * source["words"] ** 2 * source["dim"] for source in result.manifest["sources"]) / rate
    print(f"F = {exact:.0f} s at {rate / 1e9:.0f} GFLOPS ({blas_name()})")
    print(f"run: {first.seconds:.1f} s = F / {exact / first.seconds:.2f}, peak {first.memory / GIB:.2f} GiB")
    print(f"unchanged: {again.seconds:.1f} s, {again.seconds / first.seconds:.1%} of the first")
    word = result.words[len(result) // 2]
    lookup = [
        sys.executable,
        "-c",
        "import sys, llme_dask; llme_dask.load(sys.argv[1])[sys.argv[2]]",
        options.out,
        word,
    ]
    print(f"lookup in a new process: {best_seconds(lambda: subprocess.run(lookup, check=True)):.2f} s")
    print(f"llme similar: {llme('similar', '-n', 1, '--', options.out, word).seconds:.2f} s")
    if options.one_worker:
        with tempfile.TemporaryDirectory(dir=options.out.parent) as scratch:
            single = llme(*command, "--out", scratch, "--workers", 1)
        print(f"one worker: {single.seconds:.1f} s, {single.seconds / first.seconds:.2f}x the time")


if __name__ == "__main__":
    main()
