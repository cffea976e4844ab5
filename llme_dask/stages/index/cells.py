"""Index: an Annoy index of a sample of a source, and the cells of similar words that grow from it."""

from dataclasses import dataclass
from functools import reduce
from typing import TypedDict

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import Stage, StageExecutor
from llme_dask.kernels.cells import (
    TRAINING_STEPS,
    cell_count,
    cell_sums,
    fit_centres,
    moved_centres,
    nearest_cells,
    nearest_centres,
    similar_adjacent,
    sums_by_cell,
    training_count,
    training_rows,
)
from llme_dask.kernels.rows import blocks_of, row_ranges, to_float32, unit_rows
from llme_dask.stages.index.annoy_index import METRIC, build_annoy
from llme_dask.stages.load.prepare import Prepared
from llme_dask.store import Part, RowParts

_WORDS_PER_SEED = 8
_BLOCK = 8192
_SHARED_FROM = 250_000  # words, from which several tasks share each step of k-means
_REFINED_FROM = 750_000  # words, from which the sample is thin, so more steps follow on new samples
_REFINING_STEPS = 2
_REFINING_TASKS = 16
_REFINING_WORDS_PER_CELL = 96


class IndexResult(TypedDict):
    metric: str
    dim: int
    cells: int
    centres: str  # the name of the last ones


@dataclass(frozen=True)
class Index:
    prepared: Prepared
    key: str
    cells: int
    cells_of_row: RowParts  # (n_source_words, 2)


def _refining_count(words: int) -> int:
    """How many words the steps after the first task's visit, in all."""
    return 0 if words < _REFINED_FROM else _REFINING_STEPS * min(words, _REFINING_WORDS_PER_CELL * cell_count(words))


def _cost(sizes: Sizes) -> Cost:
    (count,) = sizes.counts
    (dim,) = sizes.dims
    cells = cell_count(count)
    sampled = training_count(count, cells)
    per_word = 1.6e-11 * (dim + 50) * cells
    training = 4 * per_word * sampled + 8e-7 * dim * cells
    seconds = (count + _refining_count(count)) * per_word + training
    longest = training if count < _SHARED_FROM else training / 4
    memory = 80 * MIB + (800 + 9 * dim) * sampled + 80 * cells * dim + 24 * count
    return Cost(memory, sizes.shards, 8 * count, seconds, longest)


@pipeline_stage("index", version=4, cost=_cost, each_source=True)
def index_source(executor: StageExecutor, prepared: Prepared, *, seed: int) -> Index:
    """Learn a source's cells from a sample, then give each word its two, a shard per task."""
    loaded = prepared.loaded
    with executor.stage(prepared.key, seed, returns=IndexResult) as stage:
        parts = RowParts.cut_as(stage.files, loaded.shards)
        if not stage.done:
            stage.result = stage.one(_find_centres, prepared, seed, name="centres")
            if loaded.count >= _SHARED_FROM:
                centres = _train_centres(stage, training_count(loaded.count, stage.result["cells"]))
                if loaded.count >= _REFINED_FROM:
                    centres = _refine_centres(stage, prepared, centres, seed)
                stage.result["centres"] = centres
            stage.map(_assign_cells, parts.ranges, prepared, stage.result["centres"])
            stage.discard("step-")
    return Index(prepared, stage.key, stage.result["cells"], parts)


def _find_centres(part: Part, prepared: Prepared, seed: int) -> IndexResult:
    centres = _fit_centres(part, prepared, seed)
    part.save("centres", centres)
    return IndexResult(metric=METRIC, dim=prepared.loaded.dim, cells=len(centres), centres="centres")


def _fit_centres(part: Part, prepared: Prepared, seed: int) -> np.ndarray:
    """Each seed of k-means is the mean of a random word's Annoy neighbours. A large source gets only its seeds here."""
    count = prepared.loaded.count
    rng = np.random.default_rng(seed)
    cells = cell_count(count)
    rows = rng.permutation(training_rows(count, cells, rng))
    stored = prepared.parts.take(rows)
    sample = to_float32(stored)
    indexed = slice(0, _WORDS_PER_SEED * cells)
    with part.writing("sample.ann") as path:
        annoy = build_annoy(sample[indexed], 1, seed, path)
        near = [[word, *annoy.get_nns_by_item(word, _WORDS_PER_SEED)] for word in range(cells)]
        annoy.unload()
    seeds = np.stack([sample[words].mean(axis=0) for words in near])
    if count < _SHARED_FROM:
        return fit_centres(sample, seeds)
    part.save("step-sample", stored)
    return unit_rows(seeds)


def _train_centres(stage: Stage[IndexResult], sample_size: int) -> str:
    """Take the steps of `fit_centres` with the search shared among tasks. Returns the name of the last centres."""
    centres = "centres"
    spans = row_ranges(sample_size, -(-sample_size // _REFINING_TASKS))
    for step in range(TRAINING_STEPS):
        searches = {f"step-nearest-{step}-{number:02}": span for number, span in enumerate(spans)}
        stage.map(_find_nearest, searches, centres)
        is_last = step == TRAINING_STEPS - 1
        moved = "centres-trained" if is_last else f"step-centres-{step}"
        stage.one(_move_to_sample, centres, list(searches), is_last, name=moved)
        centres = moved
    return centres


def _find_nearest(part: Part, span: slice, centres_name: str) -> None:
    files = part.work.files
    centres = np.array(files.array(centres_name))
    part.save(part.name, nearest_centres(to_float32(files.rows("step-sample", span)), centres))


def _move_to_sample(part: Part, centres_name: str, search_names: list[str], is_last: bool) -> None:
    files = part.work.files
    centres = files.array(centres_name)
    nearest = np.concatenate([files.array(name) for name in search_names])
    centres = moved_centres(centres, sums_by_cell(to_float32(files.array("step-sample")), nearest, len(centres)))
    part.save(part.name, centres[similar_adjacent(centres)] if is_last else centres)


def _refine_centres(stage: Stage[IndexResult], prepared: Prepared, centres: str, seed: int) -> str:
    """Take further steps from the named centres, each on a new sample. Returns the name of the last centres."""
    count = prepared.loaded.count
    share = _refining_count(count) / (_REFINING_STEPS * count)
    spans = row_ranges(count, -(-count // _REFINING_TASKS))
    for step in range(_REFINING_STEPS):
        sums = {f"step-{step}-{number:02}": span for number, span in enumerate(spans)}
        stage.map(_sum_cells, sums, prepared, centres, share, [seed, step])
        stage.one(_move_centres, centres, list(sums), name=f"centres-{step}")
        centres = f"centres-{step}"
    return centres


def _sum_cells(part: Part, span: slice, prepared: Prepared, centres_name: str, share: float, seed: list[int]) -> None:
    centres = np.array(part.work.files.array(centres_name))
    words = span.stop - span.start
    count = max(1, int(share * words))
    rows = span.start + np.sort(np.random.default_rng([*seed, span.start]).choice(words, count, replace=False))
    sums = (cell_sums(prepared.take(rows[some]), centres) for some in row_ranges(count, _BLOCK))
    part.save(part.name, reduce(np.add, sums))


def _move_centres(part: Part, centres_name: str, sum_names: list[str]) -> None:
    files = part.work.files
    sums = reduce(np.add, (files.array(name, shared=False) for name in sum_names))
    part.save(part.name, moved_centres(files.array(centres_name), sums))


def _assign_cells(part: Part, span: slice, prepared: Prepared, centres_name: str) -> None:
    centres = np.array(part.work.files.array(centres_name))
    blocks = (
        nearest_cells(prepared.take(np.arange(some.start, some.stop)), centres) for some in blocks_of(span, _BLOCK)
    )
    part.save_blocks(part.name, (span.stop - span.start, 2), np.int32, blocks)
