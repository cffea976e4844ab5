"""`llme run`, files to result, against another release and against F, the time of an exact search's products.

usage: python benchmarks/pipeline.py --out DIR [--peer LLME] [--arrival FILE] SOURCE... [-- more options of llme run]

DIR must be new, and keeps the result. The run is repeated unchanged, and then with FILE as one more source. LLME is
the command of another installed release, which does the same in DIR-peer.
"""

import argparse
import sys
from pathlib import Path

from measuring import GIB, blas_name, llme, print_stages, product_rate

import llme_dask


def measure(options, extra, out, program):
    command = ["run", *options.sources, *extra, "--out", out]
    first = llme(*command, program=program)
    manifest = llme_dask.load(out).manifest
    figures = {"seconds": first.seconds, "GiB of memory": first.memory / GIB}
    figures["GiB of disk"] = sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / GIB
    figures["seconds, unchanged"] = llme(*command, program=program).seconds
    if options.arrival:
        figures["seconds, after the arrival"] = llme(*command, options.arrival, program=program).seconds
    print_stages(manifest)
    print(figures, flush=True)
    return figures, manifest


def main():
    own, extra = sys.argv[1:], []
    if "--" in own:
        own, extra = own[: own.index("--")], own[own.index("--") + 1 :]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--peer")
    parser.add_argument("--arrival")
    options = parser.parse_args(own)
    if options.out.exists():
        parser.error(f"{options.out} exists, so its work would be reused")
    rate = product_rate()
    ours, manifest = measure(options, extra, options.out, None)
    exact = sum(2 * source["words"] ** 2 * source["dim"] for source in manifest["sources"]) / rate
    print(
        f"F = {exact:.0f} s at {rate / 1e9:.0f} GFLOPS ({blas_name()}); the run took F / {exact / ours['seconds']:.2f}"
    )
    if options.peer:
        peer, _ = measure(options, extra, Path(f"{options.out}-peer"), options.peer)
        for name, figure in ours.items():
            print(f"{name}: {figure:.1f}, against the peer's {peer[name]:.1f}, which is {peer[name] / figure:.2f}x")


if __name__ == "__main__":
    main()
