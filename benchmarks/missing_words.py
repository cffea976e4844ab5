"""Banjade et al.'s experiment: hold the SimLex words out, and predict them in one embedding from another.

    python benchmarks/missing_words.py mappers    SIMLEX TARGET SOURCE      each mapper, and the random baseline
    python benchmarks/missing_words.py sweep      SIMLEX TARGET SOURCE      100 to 800 hidden units
    python benchmarks/missing_words.py optimisers SIMLEX TARGET SOURCE      Adam against scaled conjugate gradient
    python benchmarks/missing_words.py sources    SIMLEX TARGET SOURCE...   each source alone, then all together

AvgCorr is the mean Pearson correlation of a predicted vector with the true one. TrSim and TgSim are the Pearson
correlations of SimLex's ratings with the cosines of predicted and of true vectors. Times are CPU seconds.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from llme_dask.config.source import as_source
from llme_dask.extension.combining import Sample, combine
from llme_dask.extension.fitting import Pairs, SourceFit, fit_network, fit_source, split_words
from llme_dask.extension.settings import MapperSettings
from llme_dask.extension.target import draws_of
from llme_dask.formats import read_table
from llme_dask.kernels.network import DECAY_PER_WORD, INPUT_SPREAD, Network, network_outputs
from llme_dask.kernels.rows import centred_rows, unit_rows
from llme_dask.kernels.spread import SAMPLE_WORDS, Neighbourhoods


class Experiment:
    """A target without its SimLex words, and sources to predict them from."""

    def __init__(self, simlex: str, target: str, sources: list[str], settings: MapperSettings) -> None:
        self.settings = settings
        (words, self.vectors) = read_table(as_source(target))
        self.tables = {source.name: read_table(source) for source in map(as_source, sources)}
        row_of = {word: row for row, word in enumerate(words)}
        rated = [line.split() for line in Path(simlex).read_text().splitlines() if line.strip()]
        hidden = {word for line in rated for word in line[:2]}
        known = set(words).intersection(*(table.words for table in self.tables.values()))
        rated = [line for line in rated if known.issuperset(line[:2])]
        held = sorted({word for line in rated for word in line[:2]})
        self.ratings = [float(line[2]) for line in rated]
        self.rated_rows = np.searchsorted(held, [line[:2] for line in rated])
        self.true = self.vectors[[row_of[word] for word in held]]
        self.given = {}
        self.pairs = {}
        for name, (own_words, vectors) in self.tables.items():
            own = {word: row for row, word in enumerate(own_words)}
            self.given[name] = vectors[[own[word] for word in held]]
            shared = [word for word in own_words if word in row_of and word not in hidden]
            print(f"{name} to {as_source(target).name}: {len(shared):,} shared words besides SimLex's")
            shared = [shared[place] for place in split_words(draws_of(shared, settings.seed), settings.max_shared)]
            ids = np.array([row_of[word] for word in shared])
            self.pairs[name] = Pairs(ids, unit_rows(vectors[[own[word] for word in shared]]), self.vectors[ids])
        old = np.random.default_rng(0).permutation([row for word, row in row_of.items() if word not in hidden])
        self.sample = Sample(old[:SAMPLE_WORDS], self.vectors[old[:SAMPLE_WORDS]])
        # All the old words, from the other end, so that the queries are not those that the spread was tuned on.
        self.old = unit_rows(self.vectors[old[::-1]])
        self.among = Neighbourhoods(self.old)
        print(f"{len(held):,} held-out words in {len(rated)} pairs; TgSim {self.similarity(self.true):.3f}")
        print(f"True vectors: {self.shape(self.true)}")

    def similarity(self, vectors: np.ndarray) -> float:
        first, second = unit_rows(vectors)[self.rated_rows.T]
        return np.corrcoef((first * second).sum(axis=1), self.ratings)[0, 1]

    def correlation(self, predicted: np.ndarray) -> float:
        ours, true = (unit_rows(each - each.mean(axis=1, keepdims=True)) for each in (predicted, self.true))
        return (ours * true).sum(axis=1).mean()

    def scores(self, predicted: np.ndarray) -> str:
        similarity = self.similarity(predicted)
        share = similarity / self.similarity(self.true)
        return f"AvgCorr {self.correlation(predicted):.4f}  TrSim {similarity:.3f} ({share:.1%})"

    def shape(self, vectors: np.ndarray) -> str:
        """Presence in old words' top tens, the held-out words' share of each other's, and lengths."""
        unit = unit_rows(vectors)
        lengths = np.linalg.norm(vectors, axis=1)
        nearest = np.argpartition(-unit @ np.concatenate([unit, self.old]).T, 11, axis=1)[:, :11]
        own = ((nearest < len(unit)).sum(axis=1).mean() - 1) / 10
        presence = self.among.presence(unit, unit_rows(self.true))
        return f"presence {presence:.2f}  each other {own:.0%}  length {lengths.mean():.2f} ± {lengths.std():.2f}"

    def predict(self, fits: dict[str, SourceFit], spread: bool, given: dict | None = None) -> np.ndarray:
        return combine(fits, self.sample, spread=spread).predict(given or {name: self.given[name] for name in fits})

    def report(self, title: str, fits: dict[str, SourceFit]) -> None:
        for spread in (True, False):
            predicted = self.predict(fits, spread)
            print(f"{title:12}{'' if spread else 'unspread':13}{self.scores(predicted)}  {self.shape(predicted)}")

    def by_network(self, name: str, network: Network) -> np.ndarray:
        return network_outputs(centred_rows(unit_rows(self.given[name]), self.pairs[name].mean), network)

    def changed(self, **changes: object) -> MapperSettings:
        return self.settings.model_copy(update=changes)


def timed(function: Callable, *arguments: object) -> tuple:
    started = time.process_time()
    return function(*arguments), time.process_time() - started


def mappers(experiment: Experiment) -> None:
    ((name, pairs),) = experiment.pairs.items()
    (network, epochs), seconds = timed(fit_network, pairs, experiment.settings)
    print(f"The network took {epochs} epochs and {seconds:.1f} s")
    given = experiment.given[name]
    noise = np.random.default_rng(0).standard_normal(given.shape) * given.std()
    for mapper in ("ridge", "network", "local", "auto"):
        fit, seconds = timed(fit_source, pairs, experiment.changed(mapper=mapper), network)
        experiment.report(mapper, {name: fit})
        random = experiment.scores(experiment.predict({name: fit}, True, {name: noise}))
        print(f"{mapper:12}{'random':13}{random}  fitted in {seconds:.1f} s", flush=True)
    print("auto:", {name: round(weight, 2) for name, weight in fit.blend.items()})


def sweep(experiment: Experiment) -> None:
    ((name, pairs),) = experiment.pairs.items()
    for units in range(100, 801, 100):
        (network, epochs), seconds = timed(fit_network, pairs, experiment.changed(hidden_units=units))
        scores = experiment.scores(experiment.by_network(name, network))
        print(f"{units} units  {scores}  {epochs} epochs, {seconds:.1f} s", flush=True)


def sources(experiment: Experiment) -> None:
    fits = {}
    for name, pairs in experiment.pairs.items():
        fits[name] = fit_source(pairs, experiment.settings, fit_network(pairs, experiment.settings)[0])
        experiment.report(name, {name: fits[name]})
    experiment.report("together", fits)


def optimisers(experiment: Experiment, steps: int) -> None:
    """Both get the same network, scaling, penalty and kind of start, and keep their best on the validation words."""
    ((name, pairs),) = experiment.pairs.items()
    (network, epochs), adam_seconds = timed(fit_network, pairs, experiment.settings)
    print(f"Adam, {epochs} epochs: {experiment.scores(experiment.by_network(name, network))}  {adam_seconds:.1f} s")
    _, validation, _ = pairs.parts
    started = time.process_time()
    least_error = np.inf
    matched = False
    for step, network in zip(range(1, steps + 1), scg_networks(pairs, experiment.settings.hidden_units), strict=False):
        error = np.square(network_outputs(pairs.inputs[validation], network) - pairs.directions[validation]).mean()
        if error < least_error:
            best = network
            least_error = error
        seconds = time.process_time() - started
        if step % 100 == 0 or step == steps or (seconds >= adam_seconds and not matched):
            scores = experiment.scores(experiment.by_network(name, best))
            matched = seconds >= adam_seconds
            print(f"SCG, {step} steps: {scores}  {seconds:.1f} s, {seconds / adam_seconds:.1f} x Adam", flush=True)


def scg_networks(pairs: Pairs, units: int) -> Iterator[Network]:
    train = pairs.parts[0]
    gain = INPUT_SPREAD * pairs.inputs.shape[1] ** 0.5
    mean = pairs.directions[train].mean(axis=0)
    scale = float((pairs.directions[train] - mean).std())
    inputs = gain * pairs.inputs[train]
    targets = (pairs.directions[train] - mean) / scale
    shapes = [(inputs.shape[1], units), (units,), (units, targets.shape[1]), (targets.shape[1],)]
    ends = np.cumsum([np.prod(shape) for shape in shapes])

    def layers(weights: np.ndarray) -> list[np.ndarray]:
        return [part.reshape(shape) for part, shape in zip(np.split(weights, ends[:-1]), shapes, strict=True)]

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        hidden, hidden_bias, output, output_bias = layers(weights)
        activity = np.tanh(inputs @ hidden + hidden_bias)
        misses = activity @ output + output_bias - targets
        loss = np.square(misses).sum(dtype=np.float64) / len(inputs)
        loss += DECAY_PER_WORD * sum(np.square(each).sum(dtype=np.float64) for each in (hidden, output))
        misses /= len(inputs)
        back = (misses @ output.T) * (1 - activity**2)
        slopes = [inputs.T @ back + DECAY_PER_WORD * hidden, back.sum(axis=0)]
        slopes += [activity.T @ misses + DECAY_PER_WORD * output, misses.sum(axis=0)]
        return float(loss / 2), np.concatenate([slope.ravel() for slope in slopes])

    start = (np.random.default_rng(0).uniform(-1, 1, ends[-1]) * (6 / sum(shapes[0])) ** 0.5).astype(np.float32)
    layers(start)[1][:] = np.resize([1, -1], units)
    for hidden, hidden_bias, output, output_bias in map(layers, scaled_conjugate_gradient(objective, start)):
        bias = (output_bias - output.sum(axis=0)) * scale + mean
        yield Network(2 * gain * hidden, 2 * hidden_bias, 2 * scale * output, bias)


def scaled_conjugate_gradient(objective: Callable, weights: np.ndarray) -> Iterator[np.ndarray]:
    """Møller (1993): conjugate directions, with a damped estimate of the curvature in place of a line search."""
    (loss, slope) = objective(weights)
    damping = 1e-6
    curvature = None
    direction = -slope
    while (size := float(direction @ direction)) > 0:
        if curvature is None:
            probe = 1e-2 / size**0.5  # long enough for float32 to resolve
            curvature = float(direction @ (objective(weights + probe * direction)[1] - slope)) / probe
        if curvature + damping * size <= 0:
            damping = -2 * curvature / size
        damped = curvature + damping * size
        descent = -float(direction @ slope)
        trial = weights + descent / damped * direction
        trial_loss, trial_slope = objective(trial)
        agreement = 2 * damped * (loss - trial_loss) / descent**2
        if agreement >= 0:
            direction = float(trial_slope @ (trial_slope - slope)) / descent * direction - trial_slope
            weights = trial
            loss = trial_loss
            slope = trial_slope
            curvature = None
        if agreement >= 0.75:
            damping /= 4
        elif agreement < 0.25:
            damping += damped * (1 - agreement) / size
        yield weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["mappers", "sweep", "optimisers", "sources"])
    parser.add_argument("simlex", help="SimLex-999, as lines of two words and a rating")
    parser.add_argument("target")
    parser.add_argument("source", nargs="+")
    parser.add_argument("--max-shared", type=int, help="as for llme extend")
    parser.add_argument("--max-epochs", type=int, help="as for llme extend")
    parser.add_argument("--steps", type=int, default=1000, help="of scaled conjugate gradient")
    given = parser.parse_args()
    if given.part != "sources" and len(given.source) > 1:
        parser.error(f"{given.part} takes one source")
    settings = MapperSettings.checked({"max_shared": given.max_shared, "max_epochs": given.max_epochs})
    experiment = Experiment(given.simlex, given.target, given.source, settings)
    if given.part == "optimisers":
        optimisers(experiment, given.steps)
    else:
        {"mappers": mappers, "sweep": sweep, "sources": sources}[given.part](experiment)


if __name__ == "__main__":
    main()
