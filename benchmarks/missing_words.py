"""Banjade et al.'s experiment: hold the SimLex words out, and predict them in one embedding from another.

    python benchmarks/missing_words.py mappers SIMLEX FIRST SECOND      each mapper, in both directions
    python benchmarks/missing_words.py sources SIMLEX TARGET SOURCE...  each source alone, then all together

Both print a table of docs/extend.md, which explains its columns.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from measuring import print_markdown

from llme_dask.config.source import as_source
from llme_dask.extension.combining import Sample, combine
from llme_dask.extension.fitting import Pairs, SourceFit, fit_network, fit_source, split_words
from llme_dask.extension.settings import MapperSettings
from llme_dask.extension.target import draws_of
from llme_dask.formats import read_table
from llme_dask.kernels.rows import unit_rows
from llme_dask.kernels.spread import SAMPLE_WORDS, Neighbourhoods


class Experiment:
    """A target without its SimLex words, and sources to predict them from."""

    def __init__(self, simlex: str, target: str, sources: list[str], settings: MapperSettings) -> None:
        words, vectors = read_table(as_source(target))
        tables = {source.name: read_table(source) for source in map(as_source, sources)}
        row_of = {word: row for row, word in enumerate(words)}
        rated = [line.split() for line in Path(simlex).read_text().splitlines() if line.strip()]
        hidden = {word for line in rated for word in line[:2]}
        known = set(words).intersection(*(table.words for table in tables.values()))
        rated = [line for line in rated if known.issuperset(line[:2])]
        held = sorted({word for line in rated for word in line[:2]})
        self.ratings = [float(line[2]) for line in rated]
        self.rated_rows = np.searchsorted(held, [line[:2] for line in rated])
        self.true = vectors[[row_of[word] for word in held]]
        self.given = {}
        self.pairs = {}
        for name, (own_words, own_vectors) in tables.items():
            own = {word: row for row, word in enumerate(own_words)}
            self.given[name] = own_vectors[[own[word] for word in held]]
            shared = [word for word in own_words if word in row_of and word not in hidden]
            print(f"{name}: {len(shared):,} shared words, and {len(rated)} of SimLex's pairs", file=sys.stderr)
            shared = [shared[place] for place in split_words(draws_of(shared, settings.seed), settings.max_shared)]
            ids = np.array([row_of[word] for word in shared])
            self.pairs[name] = Pairs(ids, unit_rows(own_vectors[[own[word] for word in shared]]), vectors[ids])
        old = np.random.default_rng(0).permutation([row for word, row in row_of.items() if word not in hidden])
        self.sample = Sample(old[:SAMPLE_WORDS], vectors[old[:SAMPLE_WORDS]])
        # All the old words, from the other end, so that the queries are not those that the spread was tuned on.
        self.among = Neighbourhoods(unit_rows(vectors[old[::-1]]))

    def similarity(self, vectors: np.ndarray) -> float:
        first, second = unit_rows(vectors)[self.rated_rows.T]
        return np.corrcoef((first * second).sum(axis=1), self.ratings)[0, 1]

    def correlation(self, predicted: np.ndarray) -> float:
        ours, true = (unit_rows(each - each.mean(axis=1, keepdims=True)) for each in (predicted, self.true))
        return (ours * true).sum(axis=1).mean()

    def presence(self, predicted: np.ndarray) -> float:
        return self.among.presence(unit_rows(predicted), unit_rows(self.true))

    def predict(self, fits: dict[str, SourceFit], *, spread: bool = True, given: dict | None = None) -> np.ndarray:
        return combine(fits, self.sample, spread=spread).predict(given or {name: self.given[name] for name in fits})

    def cells(self, predicted: np.ndarray) -> list[str]:
        similarities = f"{self.similarity(predicted):.3f} / {self.similarity(self.true):.3f}"
        return [f"{self.correlation(predicted):.3f}", similarities, f"{self.presence(predicted):.2f}"]


HEADINGS = ["AvgCorr", "TrSim / TgSim", "Presence"]


def mapper_rows(simlex: str, target: str, source: str, settings: MapperSettings) -> list[list[str]]:
    experiment = Experiment(simlex, target, [source], settings)
    ((name, pairs),) = experiment.pairs.items()
    network, _ = fit_network(pairs, settings)
    given = experiment.given[name]
    noise = np.random.default_rng(0).standard_normal(given.shape) * given.std()
    rows = []
    for mapper in ("ridge", "network", "local", "auto"):
        fits = {name: fit_source(pairs, settings.model_copy(update={"mapper": mapper}), network)}
        from_noise = experiment.predict(fits, given={name: noise})
        unspread = experiment.predict(fits, spread=False)
        rows.append(
            [
                f"{name} to {as_source(target).name}",
                f"`{mapper}`",
                *experiment.cells(experiment.predict(fits)),
                f"{experiment.correlation(from_noise):.3f}",
                f"{experiment.correlation(unspread):.3f}, {experiment.presence(unspread):.2f}",
            ]
        )
    return rows


def mappers(simlex: str, files: list[str], settings: MapperSettings) -> None:
    first, second = files
    rows = mapper_rows(simlex, first, second, settings) + mapper_rows(simlex, second, first, settings)
    print_markdown(["Direction", "Mapper", *HEADINGS, "Noise", "With `--no-spread`: AvgCorr, presence"], rows)


def sources(simlex: str, files: list[str], settings: MapperSettings) -> None:
    experiment = Experiment(simlex, files[0], files[1:], settings)
    settings = settings.model_copy(update={"mapper": "auto"})
    fits = {}
    for name, pairs in experiment.pairs.items():
        network, _ = fit_network(pairs, settings)
        fits[name] = fit_source(pairs, settings, network)
    predictions = {f"`{name}`": experiment.predict({name: fit}) for name, fit in fits.items()}
    predictions["All together"] = experiment.predict(fits)
    rows = [
        ["AvgCorr", *(f"{experiment.correlation(each):.3f}" for each in predictions.values())],
        ["TrSim", *(f"{experiment.similarity(each):.3f}" for each in predictions.values())],
        ["Presence", *(f"{experiment.presence(each):.2f}" for each in predictions.values())],
    ]
    print_markdown(["Source", *predictions], rows)


def main() -> None:
    tables = {"mappers": mappers, "sources": sources}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("simlex", help="SimLex-999, as lines of two words and a rating")
    parser.add_argument("files", nargs="+")
    parser.add_argument("--max-shared", type=int, help="as for llme extend")
    parser.add_argument("--max-epochs", type=int, help="as for llme extend")
    given = parser.parse_args()
    if len(given.files) < 2 or (given.table == "mappers" and len(given.files) > 2):
        parser.error("mappers takes two files of vectors, and sources two or more")
    settings = MapperSettings.checked({"max_shared": given.max_shared, "max_epochs": given.max_epochs})
    tables[given.table](given.simlex, given.files, settings)


if __name__ == "__main__":
    main()
