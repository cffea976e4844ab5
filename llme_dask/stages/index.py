"""Index: a source's Annoy index, and the cells of similar words that grow from its seeds."""

import errno
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from annoy import AnnoyIndex

from llme_dask.config.settings import SearchSettings
from llme_dask.engine.executor import StageExecutor
from llme_dask.engine.tasks import JsonDict
from llme_dask.kernels.cells import Cells, assign_cells, build_cells, cell_count
from llme_dask.stages.prepare import Prepared
from llme_dask.store import Folder, Part

_METRIC: Final = "angular"
_TREES_FOR_QUERIES = 20
_TREES_FOR_SEEDS = 1
_WORDS_PER_SEED = 16


@dataclass(frozen=True)
class Index:
    prepared: Prepared
    key: str
    files: Folder

    def annoy(self) -> AnnoyIndex:
        index = AnnoyIndex(self.prepared.loaded.dim, _METRIC)
        index.load(str(self.files.path("index.ann")))
        return index

    def cells(self) -> Cells:
        return read_cells(self.files, "cells")

    def cells_of_row(self) -> np.ndarray:
        return self.files.array("cell")

    def order(self) -> np.ndarray:
        """The source's rows, with similar words adjacent."""
        return self.files.array("order")

    def position(self) -> np.ndarray:
        """Each row's place in `order`."""
        return self.files.array("position")


def index_source(executor: StageExecutor, prepared: Prepared, settings: SearchSettings) -> Index:
    trees = _TREES_FOR_QUERIES if settings.search == "annoy" else _TREES_FOR_SEEDS
    with executor.stage("index", prepared.key, trees, settings.seed, source=prepared.loaded.name) as stage:
        if not stage.done:
            stage.result = stage.one(_index, prepared, trees, settings.seed)
    return Index(prepared, stage.key, stage.files)


def save_cells(part: Part, prefix: str, cells: Cells) -> None:
    for name, array in cells._asdict().items():
        part.save(f"{prefix}.{name}", array)


def read_cells(files: Folder, prefix: str) -> Cells:
    return Cells(*(files.array(f"{prefix}.{name}") for name in Cells._fields))


def _index(part: Part, prepared: Prepared, trees: int, seed: int) -> JsonDict:
    vectors, rng = prepared.vectors(), np.random.default_rng(seed)
    with part.writing("index.ann") as path:
        seeds = _annoy_seeds(vectors, trees, seed, rng, path)
    with part.writing("words.parquet") as path:
        pq.write_table(pa.table({"word": prepared.loaded.all_words()}), path)
    cells_of_row = assign_cells(vectors, seeds, rng)
    cells = build_cells(vectors, np.arange(len(vectors)), cells_of_row)
    order = np.argsort(cells_of_row[:, 0], kind="stable").astype(np.int32)
    save_cells(part, "cells", cells)
    part.save("cell", cells_of_row)
    part.save("order", order)
    part.save("position", np.argsort(order).astype(np.int32))
    return {"metric": _METRIC, "dim": vectors.shape[1], "trees": trees, "cells": len(cells.centres)}


def _annoy_seeds(vectors: np.ndarray, trees: int, seed: int, rng: np.random.Generator, path: Path) -> np.ndarray:
    """Build and save the index. Each seed is the mean of a random word's Annoy neighbours."""
    index = AnnoyIndex(vectors.shape[1], _METRIC)
    index.set_seed(seed + 1)  # Annoy's generator must not start at zero
    # From the last row down, so that Annoy allocates once.
    for row in reversed(range(len(vectors))):
        index.add_item(row, vectors[row].tolist())
    index.build(trees, n_jobs=1)  # more jobs give another index each time
    words = rng.choice(len(vectors), cell_count(len(vectors)), replace=False).tolist()
    seeds = np.stack([vectors[[word, *index.get_nns_by_item(word, _WORDS_PER_SEED)]].mean(axis=0) for word in words])
    try:
        index.save(str(path))
    except OSError as error:
        # Annoy keeps the system's message but drops its number.
        raise OSError(errno.ENOSPC, str(error)) if "No space" in str(error) else error from None
    index.unload()
    return seeds
