"""How the default and gcca bear sources that are useless, split, sparse or small.

usage: python benchmarks/robustness.py extras|split|hidden|domain SOURCE... --benchmarks DIR --out DIR

extras  Adds a source of pure noise, and then a second copy of the first source.
split   Each benchmark word stays in only the odd or only the even sources.
hidden  A third of the words that every source has stay in just one of them.
domain  The second source is cut to a few shared words and 1,200 that are hidden from the first.

Finished stages in --out are reused. Similarity is the mean on the lower-cased pairs that the first source covers.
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
from llme_dask.evaluation.catalogue import MEAN_OF, load_tasks
from llme_dask.evaluation.word_vectors import select_words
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
    def __init__(self, run, benchmarks, scratch):
        self.run = run
        self.scratch = scratch
        self.rng = np.random.default_rng(0)
        self.paths = [source.path for source in run.job.sources]
        self.vocabularies = [[w for batch in formats.read_batches(s) for w in batch.words] for s in run.job.sources]
        self.tasks = [task.within(set(self.vocabularies[0])) for task in load_tasks(benchmarks, MEAN_OF).values()]
        self.tested = set().union(*(task.words() for task in self.tasks))

    def merged(self, sources, method, **options):
        version = build(self.run.for_job(make_job(sources, self.run.job.out, method=method, **options)))
        return Space(*formats.read_table(as_source(version.url)))

    def similarity(self, space):
        lookup = select_words([(space.words, space.vectors)], self.tested, fold=False)
        return 100 * np.mean([task.evaluate(lookup).score for task in self.tasks])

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


def extras(trial):
    noise = str(trial.scratch / "noise.parquet")
    words = trial.vocabularies[0]
    formats.write_vectors(noise, [formats.Batch(words, trial.rng.standard_normal((len(words), 100), np.float32))])
    for name, more in {"nothing": [], "noise": [noise], "a copy": trial.paths[:1]}.items():
        scores = (f"{method} {trial.similarity(trial.merged(trial.paths + more, method)):.2f}" for method in METHODS)
        print(f"similarity with {name} added:", *scores, flush=True)


def split(trial):
    words = trial.rng.permutation(sorted(trial.tested)).tolist()
    sources = [trial.without(number, set(words[number % 2 :: 2])) for number in range(len(trial.paths))]
    print("similarity:", *(f"{method} {trial.similarity(trial.merged(sources, method)):.2f}" for method in METHODS))


def hidden(trial):
    count = len(trial.paths)
    common = trial.common(len(trial.paths))
    words = common[: len(common) // 3]
    sources = [trial.without(number, set(words) - set(words[number::count])) for number in range(count)]
    encoder = trial.run.job.settings.encoder
    for method, options in [("anchored", {}), ("anchored", {"encoder": encoder}) if encoder else ("gcca", {})]:
        before, after = (trial.merged(each, method, **options).top_tens(words) for each in (trial.paths, sources))
        kept = np.mean([len(old & new) for old, new in zip(before, after, strict=True)]) / 10
        print(
            f"{method}{' with the encoder' * bool(options)}: {kept:.3f} of the top ten kept, on {len(words):,} words",
            flush=True,
        )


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
    experiments = {each.__name__: each for each in (extras, split, hidden, domain)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--benchmarks")
    parser.add_argument("--out", required=True)
    parser.add_argument("--encoder", action="append", help="For hidden: compare with this, in place of gcca.")
    options = parser.parse_args()
    with (
        TemporaryDirectory() as scratch,
        open_job(make_job(options.sources, options.out, encoder=options.encoder)) as run,
    ):
        experiments[options.experiment](Trial(run, options.benchmarks, Path(scratch)))


if __name__ == "__main__":
    main()
