"""Fits one source's map on the words that it shares with the target."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from llme_dask.extension.settings import MapperSettings
from llme_dask.extension.source_map import Anchors, SourceMap
from llme_dask.kernels.blend import blend_weights, word_grams
from llme_dask.kernels.cells import cell_count
from llme_dask.kernels.linear import mapped, ridge_map
from llme_dask.kernels.memory_search import MemorySearch
from llme_dask.kernels.network import Network, network_outputs, train_network
from llme_dask.kernels.rows import centred_rows, unit_rows
from llme_dask.kernels.spread import SAMPLE_WORDS, Neighbourhoods, main_axes, mean_cosine, spread_out, tune_spread

_MOST_HELD_OUT = 2000
_STRENGTHS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_RECALL = 0.9
# Every mapper is a weighted sum of these. "+local" corrects a map by its own errors on the word's neighbours.
_CANDIDATES = ("ridge", "local", "network", "network+local")


def split_words(draws: np.ndarray, max_shared: int) -> np.ndarray:
    """Order shared words, given a random draw for each, as `Pairs` wants them. Any past `max_shared` are left out.

    Validation and test words come from the two ends, so that every source holds out the same ones if it can.
    """
    order = np.argsort(draws, kind="stable")
    count = min(len(draws), max_shared)
    held = _held_out(count)
    return np.concatenate([order[held : count - held], order[:held], order[-held:]])


def _held_out(count: int) -> int:
    return min(count // 10, _MOST_HELD_OUT)


@dataclass(frozen=True)
class Pairs:
    """Shared words: first those to train on, then those to make choices on, then those to report on."""

    ids: np.ndarray  # one number per word, the same for every source
    source: np.ndarray  # unit rows
    target: np.ndarray

    @cached_property
    def mean(self) -> np.ndarray:
        return self.source.mean(axis=0, dtype=np.float64).astype(np.float32)

    @cached_property
    def inputs(self) -> np.ndarray:
        return centred_rows(self.source, self.mean)

    @cached_property
    def directions(self) -> np.ndarray:
        return unit_rows(self.target)

    @property
    def parts(self) -> tuple[slice, slice, slice]:
        """The rows of the training, validation and test words."""
        held = _held_out(len(self.ids))
        start = len(self.ids) - 2 * held
        return slice(0, start), slice(start, start + held), slice(start + held, len(self.ids))


class HeldOut(NamedTuple):
    """Predictions for words that the map had not learnt from."""

    ids: np.ndarray
    images: np.ndarray  # unit rows
    log_lengths: np.ndarray
    true: np.ndarray


class SourceFit(NamedTuple):
    map: SourceMap
    blend: dict[str, float]
    validation: HeldOut
    test: HeldOut


def fit_network(
    pairs: Pairs, settings: MapperSettings, on_epoch: Callable[[int], None] = lambda done: None
) -> tuple[Network, int]:
    train, validation, _ = pairs.parts
    return train_network(
        pairs.inputs[train],
        pairs.directions[train],
        (pairs.inputs[validation], pairs.directions[validation]),
        hidden_units=settings.hidden_units,
        max_epochs=settings.max_epochs,
        seed=settings.seed,
        on_epoch=on_epoch,
    )


def fit_source(pairs: Pairs, settings: MapperSettings, network: Network | None) -> SourceFit:
    """Choose and measure a map on the training words, then give its ridge and local terms all the words."""
    train, validation, test = pairs.parts
    strength = _best_strength(pairs)
    builder = _Builder(pairs, settings, network, strength, _length_map(pairs))
    blend = builder.best_blend() if settings.mapper == "auto" else {str(settings.mapper): 1.0}
    trial = builder.build(blend, train)

    def held_out(words: slice) -> HeldOut:
        images, log_lengths = trial.apply(pairs.source[words])
        return HeldOut(pairs.ids[words], unit_rows(images), log_lengths, pairs.target[words].copy())

    return SourceFit(builder.build(blend, slice(0, test.stop)), blend, held_out(validation), held_out(test))


@dataclass
class _Builder:
    """Makes one source's map for any blend of the `_CANDIDATES`."""

    pairs: Pairs
    settings: MapperSettings
    network: Network | None
    strength: float  # of the ridge penalty
    length: np.ndarray  # the map to log lengths

    def best_blend(self) -> dict[str, float]:
        assert self.network is not None
        train, validation, _ = self.pairs.parts
        inputs = self.pairs.inputs
        true = self.pairs.directions
        (linear,) = _ridge_maps(inputs[train], true[train], [self.strength])
        predictions = []
        for images in (mapped(inputs, linear), network_outputs(inputs, self.network)):
            corrections = self._anchors(train, true[train] - images[train]).corrections(inputs[validation])
            predictions += [images[validation], images[validation] + corrections]
        weights = blend_weights(word_grams(predictions, true[validation]).sum(axis=0, dtype=np.float64))
        if self.settings.spread:
            # Least squares smooths the most, so it needs the most spreading, after which another may be closer.
            each_alone = np.eye(len(weights))
            half_local = (weights + each_alone[_CANDIDATES.index("local")]) / 2
            choices = [weights, half_local, *each_alone]
            blends = (np.tensordot(choice.astype(np.float32), predictions, 1) for choice in choices)
            cosines = _cosines_once_spread(blends, true[validation], true[train][:SAMPLE_WORDS])
            weights = choices[int(np.argmax(cosines))]
        return {name: float(weight) for name, weight in zip(_CANDIDATES, weights, strict=True) if weight > 0}

    def build(self, blend: dict[str, float], words: slice) -> SourceMap:
        ridge, local, network, network_local = (blend.get(name, 0.0) for name in _CANDIDATES)
        inputs = self.pairs.inputs[words]
        true = self.pairs.directions[words]
        (linear,) = _ridge_maps(inputs, true, [self.strength])
        built = SourceMap(self.pairs.mean, (ridge + local) * linear, self.length)
        if self.network and (network or network_local):
            built = replace(built, network=self.network.times(network + network_local))
        if local or network_local:
            errors = local * (true - mapped(inputs, linear))
            if self.network and network_local:
                errors += network_local * (true - network_outputs(inputs, self.network))
            built = replace(built, anchors=self._anchors(words, errors))
        return built

    def _anchors(self, words: slice, errors: np.ndarray) -> Anchors:
        return Anchors(self._search.within(words), errors, self._k)

    @property
    def _k(self) -> int:
        return min(self.settings.neighbours, self.pairs.parts[0].stop)

    @cached_property
    def _search(self) -> MemorySearch:
        """A search among all shared words, tuned on validation words that look for training words."""
        train, validation, _ = self.pairs.parts
        inputs = self.pairs.inputs
        first_centres = inputs[: cell_count(len(inputs))]  # the words are in random order
        return MemorySearch.tuned(
            inputs,
            first_centres,
            np.random.default_rng(self.settings.seed),
            k=self._k,
            recall=_RECALL,
            seed=self.settings.seed,
            queries=np.arange(validation.start, validation.stop),
            among_first=train.stop,
        )


def _cosines_once_spread(predictions: Iterable[np.ndarray], true: np.ndarray, real: np.ndarray) -> list[float]:
    axes = main_axes(real)
    among = Neighbourhoods(real)
    cosines = []
    for predicted in predictions:
        power = tune_spread(predicted, true, axes, among)
        cosines.append(mean_cosine(spread_out(predicted, axes, power), true))
    return cosines


def _ridge_maps(inputs: np.ndarray, targets: np.ndarray, strengths: list[float]) -> list[np.ndarray]:
    """A (dim + 1, width) map for each strength. Its last row, the offset, is not penalised."""
    mean = inputs.mean(axis=0)
    centred = inputs - mean
    gram = (centred.T @ centred).astype(np.float64)
    cross = (centred.T @ targets).astype(np.float64)
    slopes = (ridge_map(gram, cross, strength) for strength in strengths)
    return [np.vstack([slope, targets.mean(axis=0) - mean @ slope]) for slope in slopes]


def _best_strength(pairs: Pairs) -> float:
    train, validation, _ = pairs.parts
    maps = _ridge_maps(pairs.inputs[train], pairs.directions[train], list(_STRENGTHS))
    cosines = [mean_cosine(mapped(pairs.inputs[validation], each), pairs.directions[validation]) for each in maps]
    return _STRENGTHS[int(np.argmax(cosines))]


def log_lengths_of(vectors: np.ndarray) -> np.ndarray:
    return (0.5 * np.log(np.einsum("wd,wd->w", vectors, vectors, dtype=np.float64))).astype(np.float32)


def _length_map(pairs: Pairs) -> np.ndarray:
    """A ridge map to log lengths, stretched so that unseen words' lengths vary as much as real ones."""
    train, validation, _ = pairs.parts
    real = log_lengths_of(pairs.target[train])
    (length,) = _ridge_maps(pairs.inputs[train], (real - real.mean())[:, None], [1.0])
    length *= real.std() / (mapped(pairs.inputs[validation], length).std() or 1.0)
    length[-1] += real.mean()
    return length
