"""Ranks: how common each word is. It must be estimated when no source lists its common words first."""

from dataclasses import dataclass

import numpy as np
import xxhash

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.rows import row_ranges, unit_rows
from llme_dask.partitions.mapped import Mapped
from llme_dask.partitions.vectors import Vectors
from llme_dask.result.frequency import BLOCK_ROWS, ranks_from
from llme_dask.stages.load.union import Union
from llme_dask.store import Folder, Part

_BLOCKS_PER_TASK = 4


@dataclass(frozen=True)
class Ranks:
    """What the ranks of the union's words follow from. There are no `parts` if its own order gives them."""

    files: Folder
    count: int
    parts: list[str]

    def read(self) -> np.ndarray:
        """Each word's place by frequency, from 0. This sorts all the words, so call it in a task."""
        if not self.parts:
            return np.arange(self.count)
        return ranks_from(
            lengths=_joined(self.files, "words", self.parts, "lengths"),
            products=_joined(self.files, "vectors", self.parts, "products"),
            spelling_counts=self.files.array("spelling-counts"),
            source_counts=_joined(self.files, "words", self.parts, "source-counts"),
        )


def reading_memory(sizes: Sizes) -> int:
    """What `Ranks.read` needs."""
    return (8 if sizes.ranked else 50) * sizes.words


def _cost(sizes: Sizes) -> Cost:
    words = 0 if sizes.ranked else sizes.words
    memory = 20 * MIB + max(16 * min(words, BLOCK_ROWS) * sizes.merged_dim, 95 * words)
    seconds = words * (1e-6 + 5e-9 * sizes.merged_dim)
    return Cost(memory, task_count(words, _BLOCKS_PER_TASK * BLOCK_ROWS), 13 * words, seconds, 2e-7 * words)


@pipeline_stage("ranks", version=1, cost=_cost)
def rank_words(executor: StageExecutor, union: Union, vectors: Vectors) -> Ranks:
    """Measure what tells a common word from a rare one, a range of words per task."""
    if isinstance(vectors, Mapped):
        vectors = vectors.own  # the map takes away the mean, which the estimate needs
    parts = {} if any(union.overlap["frequency_order"]) else _blocks_by_part(union.count)
    with executor.stage(union.key, vectors.key) as stage:
        if parts and not stage.done:
            described = stage.map(
                _describe_words, {f"words-{name}": own for name, own in parts.items()}, union, vectors
            )
            mean = sum(np.array(row, np.float32) for each in described for row in each["sums"]) / union.count
            products = {f"vectors-{name}": (_multiply_by_mean, own, vectors, mean) for name, own in parts.items()}
            stage.tasks({"spelling-counts": (_count_spellings, list(parts)), **products})
    return Ranks(stage.files, union.count, list(parts))


def _blocks_by_part(count: int) -> dict[str, list[slice]]:
    blocks = row_ranges(count, BLOCK_ROWS)
    return {f"{number:05}": blocks[span] for number, span in enumerate(row_ranges(len(blocks), _BLOCKS_PER_TASK))}


def _describe_words(part: Part, blocks: list[slice], union: Union, vectors: Vectors) -> dict[str, list[list[float]]]:
    """Store what the words' spellings and sources tell. Returns the sum of each block's unit vectors."""
    span = slice(blocks[0].start, blocks[-1].stop)
    words = union.words(span).to_pylist()
    lower_case = (xxhash.xxh3_64_intdigest(word.lower().encode()) for word in words)
    part.save(f"{part.name}.lower-case", np.fromiter(lower_case, np.uint64))
    part.save(f"{part.name}.lengths", np.fromiter(map(len, words), np.int32))
    part.save(f"{part.name}.source-counts", (union.lookup()[span] >= 0).sum(axis=1, dtype=np.int16))
    return {"sums": [_unit_vectors(vectors, block).sum(axis=0).tolist() for block in blocks]}


def _multiply_by_mean(part: Part, blocks: list[slice], vectors: Vectors, mean: np.ndarray) -> None:
    part.save(f"{part.name}.products", np.concatenate([_unit_vectors(vectors, block) @ mean for block in blocks]))


def _count_spellings(part: Part, parts: list[str]) -> None:
    """For each word, how many words differ from it at most in case."""
    hashes = _joined(part.work.files, "words", parts, "lower-case")
    _, places, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    part.save(part.name, counts.astype(np.int32)[places])


def _unit_vectors(vectors: Vectors, span: slice) -> np.ndarray:
    return unit_rows(vectors.take(np.arange(span.start, span.stop)))


def _joined(files: Folder, step: str, parts: list[str], field: str) -> np.ndarray:
    return np.concatenate([files.array(f"{step}-{name}.{field}") for name in parts])
