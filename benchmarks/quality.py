"""The methods' scores beside their sources', through `llme compare`.

usage: python benchmarks/quality.py methods|paper FOLDER --benchmarks DIR --out DIR [--plot FILE]

FOLDER holds the five sources of benchmarks/sources.py.
methods  The default and the usual baselines, on all five.
paper    The paper's method and its baselines, on three sources cut to the words that all five share.
"""

import argparse
import json
import shutil
from pathlib import Path

from measuring import llme, print_markdown

from llme_dask import formats
from llme_dask.config.source import as_source

FILES = ("glove840.txt", "explosion.vec", "word2vec.bin", "glove50.txt.gz", "bert.parquet")
TASKS = ("SIM", "RG", "WS", "RW", "SCWS", "MEN", "SL", "GL", "SE")


def compare(options, sources, *more):
    scoring = ["--benchmarks", options.benchmarks, "--tasks", ",".join(TASKS[1:]), "--candidates-from", "glove50"]
    llme("compare", *sources, "--out", options.out, *scoring, *more)
    return json.loads((options.out / "scores.json").read_text())


def methods(options):
    scores = compare(options, [options.folder / name for name in FILES], "--methods", "anchored,gcca,svd,conc")
    if options.plot:
        shutil.copyfile(options.out / "scores.png", options.plot)
    return scores


def paper(options):
    paths = [options.folder / name for name in FILES]
    shared = Path(f"{options.out}-shared.txt")
    vocabularies = ({word for batch in formats.read_batches(as_source(path)) for word in batch.words} for path in paths)
    shared.write_text("\n".join(sorted(set.intersection(*vocabularies))), "utf-8")
    sources = [paths[0], paths[2], paths[3], "--keep", shared, "--covered-by", "glove50"]
    scores = compare(options, sources, "--methods", "lle,conc,svd,avg,1ton,gcca,anchored")
    for flags in ("--no-rescale-rows", "--preset paper"):
        scores[f"lle {flags}"] = compare(options, sources, "--methods", "lle", *flags.split())["lle"]
    return scores


def main():
    experiments = {"methods": methods, "paper": paper}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--benchmarks", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--plot")
    options = parser.parse_args()
    rows = (
        [f"`{name}`", *(f"{cells[task]['score']:.1f}" + "\\*" * bool(cells[task]["significant"]) for task in TASKS)]
        for name, cells in experiments[options.experiment](options).items()
    )
    print_markdown(["", *TASKS], rows)


if __name__ == "__main__":
    main()
