"""Joins the sources' maps into one mapper, and measures it on the test words."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from llme_dask.extension.fitting import HeldOut, SourceFit, log_lengths_of
from llme_dask.extension.mapper import Mapper
from llme_dask.kernels.blend import source_shares, word_grams
from llme_dask.kernels.rows import unit_rows
from llme_dask.kernels.spread import Neighbourhoods, main_axes, mean_cosine, tune_spread

_FEWEST_TOGETHER = 10


class Sample(NamedTuple):
    """Some of the target's words, in random order. They show what its space looks like."""

    ids: np.ndarray  # as in `Pairs`; -1 for a word that no source has
    vectors: np.ndarray


class _HeldOutTable(NamedTuple):
    """Several sources' held-out words in one table, with zeros where a source has no prediction."""

    present: np.ndarray  # (n_words, n_sources)
    images: np.ndarray  # (n_sources, n_words, dim)
    log_lengths: np.ndarray  # (n_words, n_sources)
    true: np.ndarray  # (n_words, dim)


def combine(fits: Mapping[str, SourceFit], sample: Sample, *, spread: bool) -> Mapper:
    """Tune each source's spread and share on the validation words, and measure the whole on the test words."""
    validations = [fit.validation for fit in fits.values()]
    tests = [fit.test for fit in fits.values()]
    real = unit_rows(sample.vectors)
    axes = main_axes(real)
    lengths = log_lengths_of(sample.vectors)

    def among_others(held: Sequence[HeldOut]) -> Neighbourhoods:
        """A word would find its own true vector, so held-out words are left out; unless that is nearly all."""
        others = ~np.isin(sample.ids, np.concatenate([each.ids for each in held]))
        return Neighbourhoods(real[others] if others.sum() > _FEWEST_TOGETHER else real)

    among = among_others([*validations, *tests])
    powers = [0.0] * len(fits)
    if spread:
        powers = [tune_spread(held.images, unit_rows(held.true), axes, among) for held in validations]
    validation = _side_by_side(validations)
    mapper = Mapper(
        sources=tuple(fits),
        quality={},
        maps=tuple(fit.map for fit in fits.values()),
        grams=word_grams(list(validation.images), unit_rows(validation.true)),
        axes=axes,
        powers=np.array(powers, np.float32),
        length_range=np.array([lengths.min(), lengths.max()]),
    )
    # Shared words are commoner than most, so their own mean is the guess to beat.
    return replace(mapper, quality=_quality(mapper, fits, among, unit_rows(validation.true).mean(axis=0)))


def _side_by_side(held: Sequence[HeldOut]) -> _HeldOutTable:
    ids = np.unique(np.concatenate([each.ids for each in held]))
    shape = (len(ids), len(held))
    dim = held[0].true.shape[1]
    table = _HeldOutTable(
        np.zeros(shape, bool),
        np.zeros((len(held), len(ids), dim), np.float32),
        np.zeros(shape, np.float32),
        np.zeros((len(ids), dim), np.float32),
    )
    for number, each in enumerate(held):
        rows = np.searchsorted(ids, each.ids)
        table.present[rows, number] = True
        table.log_lengths[rows, number] = each.log_lengths
        table.images[number, rows] = each.images
        table.true[rows] = each.true
    return table


def _quality(mapper: Mapper, fits: Mapping[str, SourceFit], among: Neighbourhoods, mean: np.ndarray) -> dict[str, Any]:
    test = _side_by_side([fit.test for fit in fits.values()])

    def measure(using: np.ndarray) -> dict[str, Any]:
        """Score the predictions from the sources that `using`, (n_words, n_sources) bool, marks for each word."""
        words = using.any(axis=1)
        shares = source_shares(mapper.grams, using[words])
        images = np.einsum("ws,swd->wd", shares, test.images[:, words])
        predicted = mapper.finish(images, test.log_lengths[words], shares)
        true = test.true[words]
        unit = unit_rows(predicted)
        true_unit = unit_rows(true)
        return {
            "test_words": len(true),
            "cosine": mean_cosine(unit, true_unit),
            "chance": mean_cosine(np.broadcast_to(mean, true.shape), true_unit),
            "neighbours_kept": among.kept_neighbours(unit, true_unit),
            "presence": among.presence(unit, true_unit),
            "length": float(np.exp((log_lengths_of(predicted) - log_lengths_of(true)).mean())),
        }

    by_source = {}
    for number, (name, fit) in enumerate(fits.items()):
        is_this_source = np.arange(len(fits)) == number
        by_source[name] = measure(test.present & is_this_source) | {"blend": fit.blend}
    quality: dict[str, Any] = {"sources": by_source}

    is_in_several = test.present.sum(axis=1) > 1
    if is_in_several.sum() >= _FEWEST_TOGETHER:
        together = test.present & is_in_several[:, None]
        source_cosines = np.array([each["cosine"] for each in by_source.values()])
        best_source = np.where(together, source_cosines, -np.inf).argmax(axis=1, keepdims=True)
        best_alone = together & (np.arange(len(fits)) == best_source)
        quality["together"] = measure(together) | {"best_alone": measure(best_alone)["cosine"]}
    return quality
