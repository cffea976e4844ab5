"""How the default method and gcca bear a small source that shares few words with a large one.

usage: python benchmarks/robustness.py LARGE OTHER --out DIR

OTHER is cut to a few shared words, and 1,200 that are hidden from LARGE. Finished stages in --out are reused.
"""

import argparse
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import print_markdown

from llme_dask import formats
from llme_dask.config.job import make_job
from llme_dask.config.source import as_source
from llme_dask.engine.context import open_job
from llme_dask.kernels.search import exact_neighbours
from llme_dask.merge.pipeline import build

METHODS = ("anchored", "gcca")


class Space:
    def __init__(self, words, vectors):
        self.words = words
        self.vectors = vectors

    @cached_property
    def row_of(self):
        return {word: row for row, word in enumerate(self.words)}

    def top_tens(self, words):
        rows = np.int32([self.row_of[word] for word in words])
        return [
            {self.words[row] for row in near} for near in exact_neighbours(self.vectors[rows], rows, self.vectors, 10)
        ]


class Trial:
    def __init__(self, run, scratch):
        self.run = run
        self.scratch = scratch
        self.rng = np.random.default_rng(0)
        self.paths = [source.path for source in run.job.sources]
        self.vocabularies = [[w for batch in formats.read_batches(s) for w in batch.words] for s in run.job.sources]

    def merged(self, sources, method):
        version = build(self.run.for_job(make_job(sources, self.run.job.out, method=method)))
        return Space(*formats.read_table(as_source(version.url)))

    def cut(self, number, words):
        listing = self.scratch / f"{self.rng.integers(2**62)}.txt"
        listing.write_text("".join(f"{word}\n" for word in words if word.strip() == word), "utf-8")
        return {"path": self.paths[number], "keep": listing}

    def without(self, number, hidden):
        return self.cut(number, [word for word in self.vocabularies[number] if word.lower() not in hidden])

    def common(self, count):
        """The lower-case words that the first `count` sources all have, shuffled."""
        shared = set.intersection(*map(set, self.vocabularies[:count]))
        return self.rng.permutation(sorted(word for word in shared if word.isalpha() and word.islower())).tolist()


def domain(trial):
    common = trial.common(2)
    own = common[:1200]
    general = trial.without(0, set(own))
    rows = []
    for shared in (600, 150):
        words = set(common[: 1200 + shared])
        small = trial.cut(1, sorted(words))
        cells = []
        for method in METHODS:
            spaces = [trial.merged([large, small], method) for large in (general, trial.paths[0])]
            apart, whole = (np.mean([len(near - words) for near in space.top_tens(own)]) / 10 for space in spaces)
            cells.append(f"{apart:.0%} ({whole:.0%})")
        rows.append([str(shared), *cells])
    print_markdown(["Shared words", *(f"`{method}`" for method in METHODS)], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs=2)
    parser.add_argument("--out", required=True)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch, open_job(make_job(options.sources, options.out)) as run:
        domain(Trial(run, Path(scratch)))


if __name__ == "__main__":
    main()
