"""What an encoder and links add to a merge: the table of docs/knowledge.md.

usage: python benchmarks/knowledge.py FOLDER --benchmarks DIR --out DIR [--encoder MODEL] [--links WORDNET]

FOLDER holds the five sources of benchmarks/sources.py. SIM, SimLex and the analogies are scored on the lower-cased
items that glove840 covers, and the other three tasks on all their pairs.
"""

import argparse
from pathlib import Path

import numpy as np
from measuring import llme, print_markdown

from llme_dask import formats, load
from llme_dask.config.source import as_source
from llme_dask.evaluation.catalogue import MEAN_OF, load_tasks
from llme_dask.evaluation.word_vectors import select_words
from llme_dask.formats.tables.links import read_links

ON_ALL_PAIRS = ("MEN", "RW", "WS")


class Exam:
    def __init__(self, folder, benchmarks):
        self.whole = load_tasks(benchmarks, [*MEAN_OF, "GL"])
        with (folder / "glove840.txt").open(encoding="utf-8") as file:
            known = {line.partition(" ")[0] for line in file}
        self.covered = {name: task.within(known) for name, task in self.whole.items()}
        candidates = formats.read_table(as_source({"path": folder / "glove50.txt.gz", "first": 50_000})).words
        self.covered["GL"] = self.covered["GL"].among(candidates)

    def cells(self, result):
        tasks = [*self.whole.values(), *self.covered.values()]
        wanted = {word for task in tasks for word in task.words()}
        lookup = select_words(result.batches(), wanted, fold=False)
        covered = {name: task.evaluate(lookup).score for name, task in self.covered.items()}
        scores = [np.mean([covered[name] for name in MEAN_OF]), covered["SL"], covered["GL"]]
        scores += [self.whole[name].evaluate(lookup).score for name in ON_ALL_PAIRS]
        return [f"{100 * score:.1f}" for score in scores]

    def write_unrated_links(self, links, out):
        """Copy links, leaving out those between the two words of any rated pair."""
        rated = {frozenset(pair) for name in MEAN_OF for pair in self.whole[name].pairs}
        with out.open("w", encoding="utf-8") as file:
            for first, second, weight in read_links(links):
                if frozenset([first.lower(), second.lower()]) not in rated:
                    file.write(f"{first}\t{second}\t{weight}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--benchmarks", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--encoder", default="Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--links", default="/usr/share/wordnet", help="Debian's wordnet-base by default.")
    options = parser.parse_args()

    exam = Exam(options.folder, options.benchmarks)
    options.out.mkdir(parents=True, exist_ok=True)
    unrated = options.out / "unrated.tsv"
    exam.write_unrated_links(options.links, unrated)
    with_encoder = ["--encoder", options.encoder]
    runs = {
        "Five sources": [],
        "With `--encoder`": with_encoder,
        "With `--encoder` and `--links`": [*with_encoder, "--links", options.links],
        "The same, without the links between rated pairs": [*with_encoder, "--links", unrated],
    }
    merged = options.out / "merged"
    rows = []
    for title, flags in runs.items():
        llme("run", *sorted(options.folder.iterdir()), "--out", merged, *flags)
        rows.append([title, *exam.cells(load(merged))])
    print_markdown(["Merge", "SIM", "SimLex", "Analogies", *ON_ALL_PAIRS], rows)


if __name__ == "__main__":
    main()
