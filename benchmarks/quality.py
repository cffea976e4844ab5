"""The methods' scores beside their sources', through `llme compare`.

usage: python benchmarks/quality.py methods|paper FOLDER --benchmarks DIR --out DIR [--plot FILE]

FOLDER holds the five sources of benchmarks/sources.py.
methods  Every method on all five. The default and lle are also timed, each from the files.
paper    The paper's method with no landmarks, and its baselines, on three sources cut to the words that all share.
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
PRESET = "--preset paper --landmarks 4000"
TIMED = {"anchored": "", "lle": "--method lle"}


def row_of(name, cells):
    marks = {task: "\\*" if cells[task]["significant"] else "" for task in TASKS}
    return [f"`{name}`", *(f"{cells[task]['score']:.1f}{marks[task]}" for task in TASKS)]


def compare(options, sources, *more):
    scoring = ["--benchmarks", options.benchmarks, "--tasks", ",".join(TASKS[1:]), "--candidates-from", "glove50"]
    llme("compare", *sources, "--out", options.out, *scoring, *more)
    return json.loads((options.out / "scores.json").read_text())


def methods(options):
    sources = [options.folder / name for name in FILES]
    seconds = {}
    for name, flags in TIMED.items():
        # The versions stay, so `llme compare` does not make them again.
        seconds[name] = llme("run", *sources, "--out", options.out, "--no-align", *flags.split()).seconds
        shutil.rmtree(options.out / "work")
    scores = compare(options, sources, "--methods", "anchored,lle,gcca,1ton+,svd,conc,avg,1ton")
    if options.plot:
        shutil.copyfile(options.out / "scores.png", options.plot)
    scores[PRESET] = compare(options, sources, "--methods", "lle", *PRESET.split())["lle"]
    times = {name: f"{own / seconds['anchored']:.2f}" for name, own in seconds.items()}
    rows = [[*row_of(name, cells), times.get(name, "")] for name, cells in scores.items()]
    print_markdown(["", *TASKS, "Time, against the default's"], rows)


def paper(options):
    paths = [options.folder / name for name in FILES]
    shared = Path(f"{options.out}-shared.txt")
    vocabularies = ({word for batch in formats.read_batches(as_source(path)) for word in batch.words} for path in paths)
    shared.write_text("\n".join(sorted(set.intersection(*vocabularies))), "utf-8")
    sources = [paths[0], paths[2], paths[3], "--keep", shared, "--covered-by", "glove50", "--landmarks", "all"]
    scores = compare(options, sources, "--methods", "lle,conc,svd,avg,1ton,gcca,anchored")
    for flags in ("--no-rescale-rows", "--preset paper"):
        scores[f"lle {flags}"] = compare(options, sources, "--methods", "lle", *flags.split())["lle"]
    print_markdown(["", *TASKS], [row_of(name, cells) for name, cells in scores.items()])


def main():
    experiments = {"methods": methods, "paper": paper}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--benchmarks", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--plot")
    options = parser.parse_args()
    experiments[options.experiment](options)


if __name__ == "__main__":
    main()
