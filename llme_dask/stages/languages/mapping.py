"""Map: fit the linear map that takes a language into the shared space, and check it on words that it did not see.

The *anchors* are the distinct words of the pairs that are in the shared space already. Within this stage, a pair is
an anchor's number and a row of the new language. docs/languages.md gives the method.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow.compute as pc

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import Stage, StageExecutor
from llme_dask.errors import log
from llme_dask.kernels.best import cosines_to
from llme_dask.kernels.rows import centred_rows, row_ranges
from llme_dask.kernels.search import best_by
from llme_dask.kernels.translation import centring_map, nearest_among, starting_map, unit_images
from llme_dask.kernels.translation_contrast import contrasted_map
from llme_dask.partitions.mapped import Mapped
from llme_dask.stages.languages.checking import require_good_map, require_ranks
from llme_dask.stages.languages.pairs import (
    FEWEST_PAIRS,
    PAIRS_AT_ONCE,
    DictionaryTo,
    Space,
    commonest,
    read_pairs,
    same_spellings,
)
from llme_dask.stages.publish.matching import union_words
from llme_dask.store import Folder, Part
from llme_dask.store.manifest import MapFacts

MOST_PAIRS = 10_000
_SPELT_ALIKE = 4000  # such pairs, and as many common words whose translations are then sought
_MOST_HELD_OUT = 500
_HELD_OUT_SHARE = 0.2
_RIVALS = 12  # of one pair
_MOST_RIVALS = 60_000  # of all pairs
_CLEARLY_WORSE = 0.02  # in precision
_CENTRE_WORDS = 10_000
_PART_VALUES = 1 << 23

# The stage's steps hand each other these files. Only the final map is kept.
_CENTRE = "step-centre"
_ANCHORS = "step-anchors"
_HELD_OUT = "step-held"  # the numbers of the anchors that the trial map does not see
_HELD_OUT_ANCHORS = "step-held-anchors"
_GIVEN = "step-given"  # a starting map, with its pairs beside it
_GROWN = "step-grown"  # the same, once pairs have been added to those that are spelt alike
_TRIAL_MAP = "step-trial"
_FULL_MAP = "step-full"
_FINAL_MAP = "map"


class MappedLanguage(NamedTuple):
    vectors: Mapped
    facts: MapFacts


class MapResult(TypedDict):
    map: MapFacts
    warnings: list[str]


def _cost(sizes: Sizes) -> Cost:
    dim = sizes.dim
    own_dim = sizes.merged_dim
    fitted_words = min(sizes.words, _MOST_RIVALS + MOST_PAIRS)
    fitting_memory = 4.0 * fitted_words * (2 * own_dim + 3 * dim) + 250 * own_dim * dim
    reading_memory = 1000 * min(PAIRS_AT_ONCE, 10 * sizes.words)
    memory = 60 * MIB + max(fitting_memory, reading_memory)
    search_seconds = 5e-8 * min(sizes.words, MOST_PAIRS / 2) * sizes.words * dim / 1000
    fit_seconds = 2e-9 * fitted_words * own_dim * dim
    tasks = task_count(sizes.words * own_dim, _PART_VALUES)
    return Cost(memory, tasks, 8.0 * own_dim * dim, search_seconds + 2 * fit_seconds, fit_seconds)


@pipeline_stage("map", version=3, cost=_cost)
def map_language(
    executor: StageExecutor, new: Space, first: Space, dictionaries: Sequence[DictionaryTo], *, seed: int
) -> MappedLanguage:
    """Map `new` onto the languages that the dictionaries lead to or, with none, onto `first` by words spelt alike.

    Raises `LlmeError` if the map cannot be shown to translate.
    """
    if not dictionaries:
        require_ranks(new, first)
    with executor.stage(new.key, first.key, [each.key for each in dictionaries], seed, returns=MapResult) as stage:
        if not stage.done:
            stage.result = stage.one(_choose_pairs, new, first, dictionaries, seed, name=_GIVEN)
            if stage.result["map"]["pairs"] >= FEWEST_PAIRS:
                stage.result["map"]["precision"] = _fit_and_measure(stage, new, grow=not dictionaries)
            stage.discard("step-")
    for warning in stage.result["warnings"]:
        log.warning(warning)
    facts = stage.result["map"]
    require_good_map(new.language, facts)
    return MappedLanguage(Mapped(stage.key, new.vectors.parts, first.vectors.dim, new.vectors, stage.files), facts)


def _fit_and_measure(stage: Stage[MapResult], new: Space, grow: bool) -> float:
    """Store the final map, and return the precision of a trial map on the words that were held out of it."""
    start = _GIVEN
    searched = _search(stage, new, start, _ANCHORS)
    if grow:
        start = _GROWN
        stage.one(_add_mutual_neighbours, new, searched, name=start)
        searched = _search(stage, new, start, _ANCHORS)
    with_held_out = {_FULL_MAP: True, _TRIAL_MAP: False}
    stage.map(_fit, with_held_out, new, start, searched, detail="fitting")
    trial_searched = _search(stage, new, _TRIAL_MAP, _HELD_OUT_ANCHORS)
    return stage.one(_choose_map, new, start, searched, trial_searched, name=_FINAL_MAP)["precision"]


def _choose_pairs(part: Part, new: Space, first: Space, dictionaries: Sequence[DictionaryTo], seed: int) -> MapResult:
    """Store the anchors, the pairs, the held-out words and the starting map."""
    warnings: list[str] = []
    if dictionaries:
        readings = [read_pairs(dictionary, new, warnings.append) for dictionary in dictionaries]
        spaces = [dictionary.known for dictionary in dictionaries]
        chosen = commonest([(reading.known, reading.pairs) for reading in readings], new, MOST_PAIRS)
        listed = sum(reading.listed for reading in readings)
        unpaired = np.arange(0)
    else:
        spaces = [first]
        chosen = commonest([(first, same_spellings(first, new))], new, _SPELT_ALIKE)
        listed = None
        unpaired = np.arange(min(_SPELT_ALIKE, first.union.count))
    facts: MapFacts = {
        "tied_to": list(dict.fromkeys(space.language for space in spaces)),
        "listed": listed,
        "pairs": len(chosen),
        "held_out": 0,
        "precision": 0.0,
    }
    if len(chosen) >= FEWEST_PAIRS:
        anchors, pairs = _anchors_and_pairs(spaces, chosen, unpaired)
        held_out = _draw_held_out(pairs, seed)
        sample = np.linspace(0, new.union.count - 1, min(new.union.count, _CENTRE_WORDS)).astype(np.int64)
        part.save(_CENTRE, new.vectors.take(sample).mean(axis=0))
        part.save(_ANCHORS, anchors)
        part.save(_HELD_OUT, held_out)
        part.save(_HELD_OUT_ANCHORS, anchors[held_out])
        _save_start(part, new, pairs)
        facts["held_out"] = len(held_out)
    return {"map": facts, "warnings": warnings}


def _anchors_and_pairs(
    spaces: Sequence[Space], chosen: np.ndarray, unpaired: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The anchors' vectors, and the pairs by their anchors' numbers.

    `chosen` is what `commonest` gives. The `unpaired` rows of the first of `spaces` become anchors too.
    """
    unpaired_words = np.column_stack([np.zeros_like(unpaired), unpaired])
    words = np.concatenate([chosen[:, :2], unpaired_words])
    distinct, anchor_numbers = np.unique(words, axis=0, return_inverse=True)
    space_numbers, rows = distinct.T
    anchors = [space.vectors.take(rows[space_numbers == number]) for number, space in enumerate(spaces)]
    pairs = np.column_stack([anchor_numbers.ravel()[: len(chosen)], chosen[:, 2]])
    return np.concatenate(anchors), pairs


def _draw_held_out(pairs: np.ndarray, seed: int) -> np.ndarray:
    paired = np.unique(pairs[:, 0])
    count = min(_MOST_HELD_OUT, int(np.ceil(_HELD_OUT_SHARE * len(paired))))
    return np.sort(np.random.default_rng(seed).choice(paired, count, replace=False))


def _centred(files: Folder, new: Space, rows: np.ndarray) -> np.ndarray:
    return centred_rows(new.vectors.take(rows), files.array(_CENTRE))


def _without_held_out(files: Folder, pairs: np.ndarray) -> np.ndarray:
    return pairs[~np.isin(pairs[:, 0], files.array(_HELD_OUT))]


def _starting_map(files: Folder, new: Space, pairs: np.ndarray) -> np.ndarray:
    return starting_map(_centred(files, new, pairs[:, 1]), files.array(_ANCHORS)[pairs[:, 0]])


def _save_start(part: Part, new: Space, pairs: np.ndarray) -> None:
    files = part.work.files
    start = _starting_map(files, new, _without_held_out(files, pairs))
    part.save(f"{part.name}.pairs", pairs)
    part.save(part.name, centring_map(files.array(_CENTRE), start))


def _search(stage: Stage[MapResult], new: Space, map_name: str, queries_name: str) -> list[str]:
    """Find the queries' nearest words under a stored map. Returns the names of the parts, for `_nearest`."""
    spans = row_ranges(new.union.count, max(_RIVALS, _PART_VALUES // new.vectors.dim))
    parts = {f"{map_name}-near-{number:05}": span for number, span in enumerate(spans)}
    stage.map(_search_part, parts, new, map_name, queries_name, detail="searching")
    return list(parts)


def _search_part(part: Part, span: slice, new: Space, map_name: str, queries_name: str) -> None:
    files = part.work.files
    images = unit_images(new.vectors.take(np.arange(span.start, span.stop)), files.array(map_name))
    queries = np.array(files.array(queries_name))
    nearest = nearest_among(queries, images, _RIVALS)
    part.save(f"{part.name}.rows", nearest + span.start)
    part.save(f"{part.name}.cosines", cosines_to(queries, images, nearest))


def _nearest(files: Folder, searched: Sequence[str], k: int) -> np.ndarray:
    """Each query's `k` nearest rows, from all the parts of a search."""
    rows = np.hstack([files.array(f"{part}.rows")[:, :k] for part in searched])
    cosines = np.hstack([files.array(f"{part}.cosines")[:, :k] for part in searched])
    return best_by(cosines, rows, k)


def _add_mutual_neighbours(part: Part, new: Space, searched: Sequence[str]) -> None:
    """Pair each anchor that has no pair with its nearest word, if that word's nearest anchor is it."""
    files = part.work.files
    pairs = files.array(f"{_GIVEN}.pairs")
    nearest_words = _nearest(files, searched, 1)[:, 0]
    images = unit_images(new.vectors.take(nearest_words), files.array(_GIVEN))
    nearest_anchors = nearest_among(images, files.array(_ANCHORS), 1)[:, 0]
    mutual = np.flatnonzero(nearest_anchors == np.arange(len(nearest_words)))
    added = np.setdiff1d(mutual, pairs[:, 0])
    _save_start(part, new, np.concatenate([pairs, np.column_stack([added, nearest_words[added]])]))


def _fit(part: Part, with_held_out: bool, new: Space, start_name: str, searched: Sequence[str]) -> None:
    """Change the starting map so that each anchor prefers its own word to the other words near it, its rivals."""
    files = part.work.files
    pairs = files.array(f"{start_name}.pairs")
    if not with_held_out:
        pairs = _without_held_out(files, pairs)
    anchors, words = pairs.T
    rivals = _nearest(files, searched, min(_RIVALS, _MOST_RIVALS // len(pairs)))[anchors]
    rows, choices = np.unique(np.column_stack([words, rivals]), return_inverse=True)
    choices = choices.reshape(len(pairs), -1)
    choices[:, 1:][_are_translations(new, pairs, anchors, rivals)] = -1  # a second translation is no rival
    start = _starting_map(files, new, pairs)
    fitted = contrasted_map(start, _centred(files, new, rows), files.array(_ANCHORS)[anchors], choices)
    part.save(part.name, centring_map(files.array(_CENTRE), fitted))


def _choose_map(
    part: Part, new: Space, start_name: str, start_searched: Sequence[str], trial_searched: Sequence[str]
) -> dict[str, float]:
    """Store the fitted map or, if the held-out words show that the fit did harm, the starting map.

    Loose or wrong pairs cannot beat their rivals, and a fit that tries to make them can ruin the map.
    """
    files = part.work.files
    given = files.array(f"{_GIVEN}.pairs")
    held_out = files.array(_HELD_OUT)
    start_answers = _nearest(files, start_searched, 1)[held_out]
    trial_answers = _nearest(files, trial_searched, 1)
    start_precision = float(_are_translations(new, given, held_out, start_answers).mean())
    trial_precision = float(_are_translations(new, given, held_out, trial_answers).mean())
    if trial_precision >= start_precision - _CLEARLY_WORSE:
        part.save(part.name, np.array(files.array(_FULL_MAP)))
        return {"precision": trial_precision}
    start = _starting_map(files, new, files.array(f"{start_name}.pairs"))
    part.save(part.name, centring_map(files.array(_CENTRE), start))
    return {"precision": start_precision}


def _are_translations(new: Space, pairs: np.ndarray, anchors: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Whether each of the (len(anchors), k) rows is, but for case, a word that `pairs` gives its anchor."""
    rows = np.union1d(pairs[:, 1], answers)
    words = pc.utf8_lower(union_words(new.union, rows)).to_pylist()
    spelling = dict(zip(rows.tolist(), words, strict=True))
    translations = defaultdict(set)
    for anchor, row in pairs.tolist():
        translations[anchor].add(spelling[row])
    asked = zip(anchors.tolist(), answers.tolist(), strict=True)
    return np.array([[spelling[row] in translations[anchor] for row in own] for anchor, own in asked])
