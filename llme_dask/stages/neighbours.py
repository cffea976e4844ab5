"""Neighbours: each word's nearest words in one source, as that source's own row numbers."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from llme_dask.config.settings import SearchSettings
from llme_dask.engine.executor import StageExecutor, part_rows
from llme_dask.engine.tasks import JsonDict
from llme_dask.kernels.recall import Tuning, tune, tune_reach
from llme_dask.kernels.search import exact_neighbours, nearest_rows
from llme_dask.stages.index import Index
from llme_dask.store import Part, RowParts

# A small source has mostly common words, whose missed neighbours cost the most; an exact search takes seconds.
SMALL_SOURCE = 25_000


@dataclass(frozen=True)
class Neighbours:
    index: Index
    key: str
    k: int
    parts: RowParts  # in the index's order

    def of(self, rows: np.ndarray) -> np.ndarray:
        """(len(rows), k) source rows, nearest first."""
        return self.parts.take(self.index.position()[rows])


def is_exact(search: str, words: int) -> bool:
    return search == "exact" or (search == "refined" and words <= SMALL_SOURCE)


def find_neighbours(executor: StageExecutor, index: Index, settings: SearchSettings) -> Neighbours:
    source = index.prepared.loaded
    k, search = min(settings.neighbours, source.count - 1), settings.search
    target = 1.0 if is_exact(search, source.count) else settings.recall
    with executor.stage("neighbours", index.key, k, search, target, source=source.name) as stage:
        parts = RowParts(stage.files, source.count, part_rows(source.count, k + 1))
        if not stage.done:
            stage.result = stage.one(_measure_recall, index, k, search, target, settings.seed, name="recall")
            stage.map(_search, parts.ranges, index, k, search, stage.result["effort"])
    return Neighbours(index, stage.key, k, parts)


def _measure_recall(part: Part, index: Index, k: int, search: str, target: float, seed: int) -> JsonDict:
    vectors = index.prepared.vectors()
    rows = np.arange(len(vectors))
    if search != "annoy":
        tuning = tune_reach(vectors, rows, index.cells(), k, target, seed)
    elif k == 0:
        tuning = Tuning(None, 1.0, [])
    else:
        efforts = (20.0 * (k + 1), 2.0, 80.0 * len(vectors))
        tuning = tune(partial(_ask_annoy, index, k), vectors, rows, None, k, target, efforts, seed)
    return {"effort": tuning.effort, "recall": tuning.recall, "recall_by_round": tuning.history}


def _search(part: Part, span: slice, index: Index, k: int, search: str, effort: float | None) -> None:
    rows = index.order()[span]
    if search == "annoy" and effort is not None:
        part.save(part.name, _ask_annoy(index, k, rows, effort))
    else:
        part.save(part.name, nearest_rows(index.prepared.vectors(), rows, index.cells(), k, effort))


def _ask_annoy(index: Index, k: int, rows: np.ndarray, effort: float) -> np.ndarray:
    annoy, vectors = index.annoy(), index.prepared.vectors()
    found = np.empty((len(rows), k), np.int32)
    for slot, row in enumerate(rows.tolist()):
        # Among identical vectors a word may be missing from its own answer, and an answer may come short.
        others = [other for other in annoy.get_nns_by_item(row, k + 1, int(effort)) if other != row][:k]
        if len(others) < k:
            others = exact_neighbours(vectors[[row]], np.array([row], np.int32), vectors, k)[0].tolist()
        found[slot] = others
    return found
