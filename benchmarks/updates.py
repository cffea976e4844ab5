"""What an update costs, and how near it comes to a fresh merge.

usage: python benchmarks/updates.py --out DIR SOURCE...

DIR must be new. The largest source is turned into Parquet, and the first run lacks its last 1% of rows. That folder
then gets 20 of them, and then the rest. A copy of it gets them in ten equal steps. Both are compared with a fresh merge
of the whole sources, as is a fresh merge with another seed.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from measuring import GIB, llme, print_markdown, print_stages

import llme_dask

FEW_ROWS = 20
STEPS = 10
COMMON_WORDS = 2000
SAMPLED_WORDS = 5000


def disk_bytes(folder):
    """A file with several hard links counts once."""
    return sum(
        {status.st_ino: status.st_size for status in map(Path.stat, filter(Path.is_file, folder.rglob("*")))}.values()
    )


def agreement(result, fresh, words):
    """The correlation of a word's cosines to the common words with those in the fresh merge, averaged over `words`."""
    common = fresh.words_at(fresh.common_rows[:COMMON_WORDS])
    profiles = []
    for each in (result, fresh):
        cosines = each[words] @ each[common].T
        cosines -= cosines.mean(axis=1, keepdims=True)
        profiles.append(cosines / np.linalg.norm(cosines, axis=1, keepdims=True))
    return float(np.vecdot(*profiles).mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    out = options.out
    if out.exists():
        parser.error(f"{out} exists, so its work would be reused")
    out.mkdir(parents=True)
    largest = max(options.sources, key=lambda path: path.stat().st_size)
    growing = out / f"{largest.stem}.parquet"
    llme("convert", largest, growing)
    row_group = pq.ParquetFile(growing).metadata.row_group(0).num_rows
    table = pq.read_table(growing)
    sources = [growing if path == largest else path for path in options.sources]
    first_rows = round(len(table) / 1.01)

    def run(name, rows, *more, is_update):
        """Merge into the folder `name`, with so many rows of the largest source."""
        if pq.ParquetFile(growing).metadata.num_rows != rows:
            pq.write_table(table[:rows], growing, row_group, compression="none", use_dictionary=False)
            os.sync()
        cost = llme("run", *sources, "--out", out / name, *more)
        result = llme_dask.load(out / name)
        print_stages(result.manifest)
        if ("update" in result.manifest) != is_update:
            sys.exit(f"the run with {rows:,} rows was {'not ' if is_update else ''}an update")
        return cost, result

    def timed_row(title, rows, is_update=True):
        before = disk_bytes(out / "at-once" / "versions")
        cost, result = run("at-once", rows, is_update=is_update)
        disk = disk_bytes(out / "at-once" / "versions") - before
        return (title, cost, disk), result

    first_row, first = timed_row("First run", first_rows, is_update=False)
    shutil.copytree(out / "at-once", out / "in-steps", copy_function=os.link)
    few_row, _ = timed_row(f"{FEW_ROWS} more rows", first_rows + FEW_ROWS)
    all_row, at_once = timed_row("1% more rows", len(table))
    _, first_cost, version_bytes = first_row
    print_markdown(
        ["Run", "Seconds", "Share of the first run", "Peak memory, GiB", "Further disk, as a share of one version"],
        (
            [
                title,
                f"{cost.seconds:.1f}",
                f"{cost.seconds / first_cost.seconds:.2f}",
                f"{cost.memory / GIB:.1f}",
                f"{disk / version_bytes:.2f}",
            ]
            for title, cost, disk in (first_row, few_row, all_row)
        ),
    )

    steps = []
    for rows in np.linspace(first_rows, len(table), STEPS + 1).round()[1:]:
        _, in_steps = run("in-steps", int(rows), is_update=True)
        steps.append(in_steps.folder.url)
        if len(steps) > 2:
            shutil.rmtree(steps.pop(0))  # to save disk
        print(f"work/ has {disk_bytes(out / 'in-steps' / 'work') / GIB:.2f} GiB", file=sys.stderr)
    shutil.rmtree(out / "in-steps" / "work")
    merges = []
    for seed in (0, 1):
        name = f"fresh-{seed}"
        # Only the loaded sources are shared, to save parsing them again.
        shutil.copytree(out / "at-once" / "work" / "load", out / name / "work" / "load", copy_function=os.link)
        shutil.copy(out / "at-once" / "llme.json", out / name)
        merges.append(run(name, len(table), "--seed", seed, is_update=False)[1])
    fresh, other_seed = merges

    old_words = set(first.words)
    changed = set(table["word"][first_rows:].to_pylist()) & set(fresh.words)
    unchanged = np.random.default_rng(0).permutation(sorted(old_words - changed))[:SAMPLED_WORDS].tolist()
    groups = {
        f"Unchanged words, a sample of {len(unchanged):,}": unchanged,
        f"All {len(changed):,} changed words": sorted(changed),
        f"The {len(changed - old_words):,} of them that are new": sorted(changed - old_words),
        f"The {len(changed & old_words):,} that gained a source": sorted(changed & old_words),
    }
    print()
    print_markdown(
        ["Agreement with a fresh merge", "1% more rows", "The same in ten updates", "A fresh merge with another seed"],
        (
            [title, *(f"{agreement(result, fresh, words):.3f}" for result in (at_once, in_steps, other_seed))]
            for title, words in groups.items()
            if words
        ),
    )


if __name__ == "__main__":
    main()
