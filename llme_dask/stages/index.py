"""Index: an Annoy index of a sample of a source, and the cells of similar words that grow from it."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.cells import cell_count, fit_centres, nearest_cells, training_rows
from llme_dask.kernels.rows import blocks_of
from llme_dask.stages.annoy_index import METRIC, build_annoy
from llme_dask.stages.prepare import Prepared
from llme_dask.store import Part, RowParts

_WORDS_PER_SEED = 8


class IndexResult(TypedDict):
    metric: str
    dim: int
    cells: int


@dataclass(frozen=True)
class Index:
    prepared: Prepared
    key: str
    cells: int
    cells_of_row: RowParts  # (n_source_words, 2)


def index_source(executor: StageExecutor, prepared: Prepared, seed: int) -> Index:
    """Learn a source's cells from a sample, then give each word its two, a shard per task."""
    loaded = prepared.loaded
    with executor.stage("index", prepared.key, seed, source=loaded.name, returns=IndexResult) as stage:
        parts = RowParts.cut_as(stage.files, loaded.shards)
        if not stage.done:
            stage.result = stage.one(_fit_centres, prepared, seed, name="centres")
            stage.map(_assign_cells, parts.ranges, prepared)
    return Index(prepared, stage.key, stage.result["cells"], parts)


def _fit_centres(part: Part, prepared: Prepared, seed: int) -> IndexResult:
    """Each seed of k-means is the mean of a random word's Annoy neighbours."""
    count, rng = prepared.loaded.count, np.random.default_rng(seed)
    cells = cell_count(count)
    rows = rng.permutation(training_rows(count, cells, rng))
    sample = prepared.take(rows)
    indexed = slice(0, _WORDS_PER_SEED * cells)
    with part.writing("sample.ann") as path:
        annoy = build_annoy(sample[indexed], 1, seed, path)
        near = [[word, *annoy.get_nns_by_item(word, _WORDS_PER_SEED)] for word in range(cells)]
        annoy.unload()
    part.save("sample.rows", rows[indexed])
    part.save("centres", fit_centres(sample, np.stack([sample[words].mean(axis=0) for words in near])))
    return {"metric": METRIC, "dim": prepared.loaded.dim, "cells": cells}


def _assign_cells(part: Part, span: slice, prepared: Prepared) -> None:
    centres = np.array(part.work.files.array("centres"))
    blocks = (prepared.take(np.arange(rows.start, rows.stop)) for rows in blocks_of(span, 8192))
    part.save(part.name, np.concatenate([nearest_cells(block, centres) for block in blocks]))
