"""Tie: fit the map that takes a language into the shared space, and check it on pairs that it did not see."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import Stage, StageExecutor
from llme_dask.engine.kinds import stage_kind
from llme_dask.kernels.best import cosines_to
from llme_dask.kernels.rows import centred_rows, row_ranges
from llme_dask.kernels.search import best_by
from llme_dask.kernels.translation import about, contrasted_map, nearest_among, starting_map, unit_images
from llme_dask.partitions.mapped import Mapped
from llme_dask.stages.languages.pairs import MAX_LISTED, Bridge, Space, commonest, listed_pairs, same_spellings
from llme_dask.stages.publish.matching import union_words
from llme_dask.store import Folder, Part
from llme_dask.store.manifest import TieFacts

FEWEST_PAIRS = 50
MOST_PAIRS = 10_000
_SPELT_ALIKE = 4000  # such pairs, and as many common words whose translations are then sought
_HELD_OUT = 500
_HELD_SHARE = 0.2
_RIVALS = 12  # of one pair
_MOST_RIVALS = 60_000  # of all pairs
_CENTRE_WORDS = 10_000
_PART_VALUES = 1 << 23


def _cost(sizes: Sizes, dim: int) -> Cost:
    """`sizes` are the merged language's, and `dim` is the first language's."""
    own = sizes.dims[0]
    pool = min(sizes.words, _MOST_RIVALS + MOST_PAIRS)
    fitting = 4.0 * pool * (2 * own + 3 * dim) + 250 * own * dim
    memory = 60 * MIB + max(fitting, 400 * min(MAX_LISTED, 10 * sizes.words))
    searching = 5e-8 * min(sizes.words, MOST_PAIRS / 2) * sizes.words * dim / 1000
    fit = 2e-9 * pool * own * dim
    return Cost(memory, task_count(sizes.words * own, _PART_VALUES), 8.0 * own * dim, searching + 2 * fit, fit)


@stage_kind("tie", version=2, cost=_cost)
def tie(
    executor: StageExecutor, new: Space, first: Space, bridges: Sequence[Bridge], seed: int
) -> tuple[Mapped, TieFacts]:
    """Map `new` onto the languages that the `bridges` lead to, or, with none, onto `first` by words spelt alike.

    The distinct words of the tied side are the *anchors*, and a pair is an anchor's number and a row of `new`.
    """
    given = [(bridge.tied.key, bridge.fingerprint, bridge.tied_first) for bridge in bridges]
    with executor.stage(new.key, first.key, given, seed, returns=TieFacts) as stage:
        if not stage.done:
            stage.result = facts = stage.one(_choose_pairs, new, first, bridges, seed, name="step-pairs")
            if facts["pairs"] >= FEWEST_PAIRS:
                pairs = "step-pairs"
                found = _search(stage, new, pairs, "step-anchors")
                if not bridges:
                    stage.one(_add_mutual, new, found, name=(pairs := "step-grown"))
                    found = _search(stage, new, pairs, "step-anchors")
                stage.map(_fit, {"map": True, "step-checked": False}, new, pairs, found, detail="fitting")
                found = _search(stage, new, "step-checked", "step-held-anchors")
                facts["precision"] = stage.one(_judge, new, found, name="step-judge")["precision"]
            stage.discard("step-")
    return Mapped(stage.key, new.vectors.parts, first.vectors.dim, new.vectors, stage.files), stage.result


def _choose_pairs(part: Part, new: Space, first: Space, bridges: Sequence[Bridge], seed: int) -> TieFacts:
    listed = [listed_pairs(bridge, new) for bridge in bridges]
    spaces = [bridge.tied for bridge in bridges] or [first]
    found = [pairs for pairs, _ in listed] or [same_spellings(first, new)]
    chosen = commonest(zip(spaces, found, strict=True), new, MOST_PAIRS if bridges else _SPELT_ALIKE)
    facts: TieFacts = {
        "tied_to": list(dict.fromkeys(space.language for space in spaces)),
        "listed": sum(count for _, count in listed) if bridges else None,
        "pairs": len(chosen),
        "held_out": 0,
        "precision": 0.0,
    }
    if len(chosen) < FEWEST_PAIRS:
        return facts
    unpaired = np.arange(0 if bridges else min(_SPELT_ALIKE, first.union.count))
    named = np.concatenate([chosen[:, :2], np.column_stack([0 * unpaired, unpaired])])
    places, numbers = np.unique(named, axis=0, return_inverse=True)
    anchors = np.concatenate([space.vectors.take(places[places[:, 0] == n, 1]) for n, space in enumerate(spaces)])
    pairs = np.column_stack([numbers.ravel()[: len(chosen)], chosen[:, 2]])
    paired = np.unique(pairs[:, 0])
    count = min(_HELD_OUT, int(np.ceil(_HELD_SHARE * len(paired))))
    held = np.sort(np.random.default_rng(seed).choice(paired, count, replace=False))
    sample = np.linspace(0, new.union.count - 1, min(new.union.count, _CENTRE_WORDS)).astype(np.int64)
    part.save("step-centre", new.vectors.take(sample).mean(axis=0))
    for name, array in {"anchors": anchors, "held": held, "held-anchors": anchors[held]}.items():
        part.save(f"step-{name}", array)
    _save_start(part, new, pairs)
    facts["held_out"] = count
    return facts


def _centred(files: Folder, new: Space, rows: np.ndarray) -> np.ndarray:
    return centred_rows(new.vectors.take(rows), files.array("step-centre"))


def _not_held(files: Folder, pairs: np.ndarray) -> np.ndarray:
    return pairs[~np.isin(pairs[:, 0], files.array("step-held"))]


def _start(files: Folder, new: Space, pairs: np.ndarray) -> np.ndarray:
    return starting_map(_centred(files, new, pairs[:, 1]), files.array("step-anchors")[pairs[:, 0]])


def _save_start(part: Part, new: Space, pairs: np.ndarray) -> None:
    files = part.work.files
    part.save(f"{part.name}.pairs", pairs)
    part.save(part.name, about(files.array("step-centre"), _start(files, new, _not_held(files, pairs))))


def _search(stage: Stage[TieFacts], new: Space, map_name: str, queries: str) -> list[str]:
    """Find the queries' nearest words under a stored map. Returns the names of the parts, for `_nearest`."""
    spans = row_ranges(new.union.count, max(_RIVALS, _PART_VALUES // new.vectors.dim))
    parts = {f"{map_name}-near-{number:05}": span for number, span in enumerate(spans)}
    stage.map(_search_part, parts, new, map_name, queries, detail="searching")
    return list(parts)


def _search_part(part: Part, span: slice, new: Space, map_name: str, queries: str) -> None:
    files = part.work.files
    images = unit_images(new.vectors.take(np.arange(span.start, span.stop)), files.array(map_name))
    asked = np.array(files.array(queries))
    nearest = nearest_among(asked, images, _RIVALS)
    part.save(f"{part.name}.rows", nearest + span.start)
    part.save(f"{part.name}.cosines", cosines_to(asked, images, nearest))


def _nearest(files: Folder, parts: Sequence[str], k: int) -> np.ndarray:
    rows, cosines = (
        np.hstack([files.array(f"{part}.{kind}")[:, :k] for part in parts]) for kind in ("rows", "cosines")
    )
    return best_by(cosines, rows, k)


def _add_mutual(part: Part, new: Space, found: Sequence[str]) -> None:
    """Pair each anchor that has no pair with its nearest word, if that word's nearest anchor is it."""
    files = part.work.files
    pairs = files.array("step-pairs.pairs")
    anchors = files.array("step-anchors")
    best = _nearest(files, found, 1)[:, 0]
    back = nearest_among(unit_images(new.vectors.take(best), files.array("step-pairs")), anchors, 1)[:, 0]
    added = np.setdiff1d(np.flatnonzero(back == np.arange(len(best))), pairs[:, 0])
    _save_start(part, new, np.concatenate([pairs, np.column_stack([added, best[added]])]))


def _fit(part: Part, with_held: bool, new: Space, pairs_name: str, found: Sequence[str]) -> None:
    files = part.work.files
    pairs = files.array(f"{pairs_name}.pairs")
    pairs = pairs if with_held else _not_held(files, pairs)
    rivals = _nearest(files, found, min(_RIVALS, _MOST_RIVALS // len(pairs)))[pairs[:, 0]]
    rows, choices = np.unique(np.column_stack([pairs[:, 1], rivals]), return_inverse=True)
    choices = choices.reshape(len(pairs), -1)
    choices[:, 1:][_are_right(new, pairs, pairs[:, 0], rivals)] = -1
    translations = files.array("step-anchors")[pairs[:, 0]]
    fitted = contrasted_map(_start(files, new, pairs), _centred(files, new, rows), translations, choices)
    part.save(part.name, about(files.array("step-centre"), fitted))


def _judge(part: Part, new: Space, found: Sequence[str]) -> dict[str, float]:
    files = part.work.files
    right = _are_right(new, files.array("step-pairs.pairs"), files.array("step-held"), _nearest(files, found, 1))
    return {"precision": float(right.mean())}


def _are_right(new: Space, pairs: np.ndarray, anchors: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Whether each of the (len(anchors), k) rows is, but for case, a word that `pairs` gives its anchor."""
    rows = np.union1d(pairs[:, 1], answers)
    right = defaultdict(set)
    spelling = dict(zip(rows.tolist(), pc.utf8_lower(union_words(new.union, rows)).to_pylist(), strict=True))
    for anchor, row in pairs.tolist():
        right[anchor].add(spelling[row])
    asked = zip(anchors.tolist(), answers.tolist(), strict=True)
    return np.array([[spelling[row] in right[anchor] for row in own] for anchor, own in asked])
