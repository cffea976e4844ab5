"""Whitening: the plain text model, from the commonest tokens. It needs no published rows, so it runs beside them."""

from dataclasses import dataclass

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import StageExecutor
from llme_dask.partitions.vectors import PUBLISHED_PART_ROWS, Vectors
from llme_dask.result.guess import Guesser
from llme_dask.result.text import WHITENED_TOKENS, TextEncoder, TextModel
from llme_dask.result.vocabulary import Vocabulary
from llme_dask.stages.load.union import Union
from llme_dask.stages.publish.matching import union_words
from llme_dask.stages.publish.ranks import Ranks, reading_memory
from llme_dask.store import Folder, Part

# Enough words to hold the spellings of the commonest tokens. Rarer ones follow the projection.
COMMON_WORDS = 200_000


@dataclass(frozen=True)
class Whitening:
    key: str
    files: Folder

    def model(self, rotation: np.ndarray | None) -> TextModel:
        """The plain model of the rows, after the rotation that they were published with."""
        centre = np.array(self.files.array("centre"))
        axes = np.array(self.files.array("axes"))
        if rotation is None:
            return TextModel.plain(centre, axes)
        return TextModel.plain(centre @ rotation, rotation.T @ axes @ rotation)


def _cost(sizes: Sizes) -> Cost:
    dim = sizes.written_dim
    known = min(sizes.words, COMMON_WORDS)
    tokens = min(sizes.words, WHITENED_TOKENS)
    memory = 30 * MIB + reading_memory(sizes) + 250 * known + 12 * dim * tokens + 60 * dim**2
    memory += 4 * dim * min(sizes.words, PUBLISHED_PART_ROWS)  # the part that is being read
    seconds = 2e-6 * known + 3e-8 * dim * tokens
    return Cost(memory, 1, 4 * dim**2, seconds, seconds)


@pipeline_stage("whitening", version=1, cost=_cost)
def whiten_tokens(executor: StageExecutor, union: Union, vectors: Vectors, ranks: Ranks) -> Whitening:
    """Find the centre and axes that give the commonest tokens an even spread."""
    with executor.stage(union.key, vectors.key) as stage:
        if not stage.done:
            stage.one(_whiten, union, vectors, ranks)
    return Whitening(stage.key, stage.files)


def _whiten(part: Part, union: Union, vectors: Vectors, ranks: Ranks) -> None:
    all_ranks = ranks.read()
    rows = np.flatnonzero(all_ranks < COMMON_WORDS)
    words = union_words(union, rows).to_pylist()
    vocabulary = Vocabulary(words, lambda places: vectors.take(rows[places]), all_ranks[rows])
    model = TextEncoder(Guesser(vocabulary)).model
    part.save("centre", model.centre)
    part.save("axes", model.axes)
