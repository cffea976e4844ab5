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
    similar_adjacent,
    training_count,
    training_rows,
)
from llme_dask.kernels.rows import blocks_of, row_ranges, unit_rows
from llme_dask.stages.index.annoy_index import METRIC, build_annoy
from llme_dask.stages.load.prepare import Prepared
from llme_dask.store import Part, RowParts

_WORDS_PER_SEED = 8
_BLOCK = 8192
_PART_ROWS = 2 * _BLOCK
_CENTRES = "centres"
_SHARED_FROM = 250_000  # words, from which several tasks share each step of k-means
_TASKS_PER_STEP = 16
_REFINED_FROM = 750_000  # words, from which the samples are thin, so more steps follow on larger ones
_REFINING_STEPS = 2
_REFINING_WORDS_PER_CELL = 96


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


def _sample_sizes(words: int) -> list[int]:
    """How many words each step of k-means visits."""
    cells = cell_count(words)
    sizes = [training_count(words, cells)] * TRAINING_STEPS
    if words >= _REFINED_FROM:
        sizes += [min(words, _REFINING_WORDS_PER_CELL * cells)] * _REFINING_STEPS
    return sizes


def _cost(sizes: Sizes) -> Cost:
    (count,) = sizes.counts
    (dim,) = sizes.dims
    cells = cell_count(count)
    per_word = 1.6e-11 * (dim + 50) * cells
    seeding = 8e-7 * dim * cells
    training = per_word * sum(_sample_sizes(count))
    if count < _SHARED_FROM:
        held = training_count(count, cells)
        longest = seeding + training
    else:
        held = _WORDS_PER_SEED * cells
        longest = seeding + training / _TASKS_PER_STEP
    memory = 80 * MIB + (800 + 9 * dim) * held + 80 * cells * dim + 24 * count
    return Cost(memory, sizes.shards, 8 * count, seeding + training + count * per_word, longest)


@pipeline_stage("index", version=5, cost=_cost, each_source=True)
def index_source(executor: StageExecutor, prepared: Prepared, *, seed: int) -> Index:
    """Learn a source's cells from samples, then give each word its two."""
    loaded = prepared.loaded
    cells = cell_count(loaded.count)
    with executor.stage(prepared.key, seed, returns=IndexResult) as stage:
        parts = RowParts.cut_as(stage.files, [span for shard in loaded.shards for span in blocks_of(shard, _PART_ROWS)])
        if not stage.done:
            if loaded.count < _SHARED_FROM:
                stage.one(_fit_centres, prepared, seed, name=_CENTRES)
            else:
                _fit_centres_in_tasks(stage, prepared, seed)
            stage.map(_assign_cells, parts.ranges, prepared)
            stage.discard("step-")
            stage.result = IndexResult(metric=METRIC, dim=loaded.dim, cells=cells)
    return Index(prepared, stage.key, cells, parts)


def _fit_centres(part: Part, prepared: Prepared, seed: int) -> None:
    """All of k-means, on one sample."""
    count = prepared.loaded.count
    cells = cell_count(count)
    rng = np.random.default_rng(seed)
    sample = prepared.take(rng.permutation(training_rows(count, cells, rng)))
    part.save(part.name, fit_centres(sample, _seeds(part, sample, cells, seed)))


def _seeds(part: Part, sample: np.ndarray, cells: int, seed: int) -> np.ndarray:
    """Each seed of k-means is the mean of a word's Annoy neighbours. The `sample` is in random order."""
    with part.writing("sample.ann") as path:
        annoy = build_annoy(sample[: _WORDS_PER_SEED * cells], 1, seed, path)
        near = [[word, *annoy.get_nns_by_item(word, _WORDS_PER_SEED)] for word in range(cells)]
        annoy.unload()
    return np.stack([sample[words].mean(axis=0) for words in near])


def _fit_centres_in_tasks(stage: Stage[IndexResult], prepared: Prepared, seed: int) -> None:
    """In each step of k-means, every task draws a new sample from its own range of rows."""
    count = prepared.loaded.count
    spans = row_ranges(count, -(-count // _TASKS_PER_STEP))
    sample_sizes = _sample_sizes(count)
    centres = "step-seeds"
    stage.one(_seed_centres, prepared, seed, name=centres)
    for step, sample_size in enumerate(sample_sizes, 1):
        sums = {f"step-{step}-{number:02}": span for number, span in enumerate(spans)}
        stage.map(_sum_cells, sums, prepared, centres, sample_size / count, [seed, step])
        is_last = step == len(sample_sizes)
        moved = _CENTRES if is_last else f"step-{step}"
        stage.one(_move_centres, centres, list(sums), is_last, name=moved)
        centres = moved


def _seed_centres(part: Part, prepared: Prepared, seed: int) -> None:
    count = prepared.loaded.count
    cells = cell_count(count)
    rows = np.random.default_rng(seed).choice(count, _WORDS_PER_SEED * cells, replace=False)
    part.save(part.name, unit_rows(_seeds(part, prepared.take(rows), cells, seed)))


def _sum_cells(part: Part, span: slice, prepared: Prepared, centres_name: str, share: float, seed: list[int]) -> None:
    centres = np.array(part.work.files.array(centres_name))
    words = span.stop - span.start
    count = max(1, int(share * words))
    rows = span.start + np.sort(np.random.default_rng([*seed, span.start]).choice(words, count, replace=False))
    sums = (cell_sums(prepared.take(rows[some]), centres) for some in row_ranges(count, _BLOCK))
    part.save(part.name, reduce(np.add, sums))


def _move_centres(part: Part, centres_name: str, sum_names: list[str], is_last: bool) -> None:
    files = part.work.files
    sums = reduce(np.add, (files.array(name, shared=False) for name in sum_names))
    centres = moved_centres(files.array(centres_name), sums)
    part.save(part.name, centres[similar_adjacent(centres)] if is_last else centres)


def _assign_cells(part: Part, span: slice, prepared: Prepared) -> None:
    centres = np.array(part.work.files.array(_CENTRES))
    blocks = (
        nearest_cells(prepared.take(np.arange(some.start, some.stop)), centres) for some in blocks_of(span, _BLOCK)
    )
    part.save_blocks(part.name, (span.stop - span.start, 2), np.int32, blocks)
