"""Tokens: what the fit starts from, which is the texts' tokens, their plain vectors and their neighbours."""

from array import array
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import TypedDict

import numpy as np
from scipy import sparse

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.neighbour_ridge import ridge_weights
from llme_dask.kernels.rows import blocks_of, row_ranges, unit_rows
from llme_dask.kernels.search import exact_neighbours
from llme_dask.partitions.words import mapped_words
from llme_dask.result.reader import Result
from llme_dask.result.text import TextEncoder
from llme_dask.result.vocabulary import Vocabulary
from llme_dask.stages.load.encode import TEXTS
from llme_dask.stages.text.sample import Sample
from llme_dask.store import Folder, Part, RowParts
from llme_dask.store.manifest import Manifest

MOST_WORDS = 2_000_000  # a text's rarer words are passed over
COMMON_TOKENS = 100_000  # these get a correction whether or not a text has them
MOST_TOKENS = 150_000
LEAST_USES = 3  # of a rarer token that gets a correction, and of one that passes its own on to its neighbours
_NEIGHBOURS = 16
_CANDIDATES = 30_000
_NEIGHBOUR_RIDGE = 0.5
_PART_TOKENS = 8192


class TokenCounts(TypedDict):
    tokens: int
    candidates: int


@dataclass(frozen=True)
class Tokens:
    """`files` also has the plain model's `centre`, `axes` and `projection`, and the tokens' `rows` and `vectors`."""

    key: str
    files: Folder
    count: int

    def counts(self) -> sparse.csr_array:
        """(texts, tokens): how much of each token's own vector is in each text."""
        values = self.files.array("counts-data")
        columns = self.files.array("counts-indices")
        starts = self.files.array("counts-indptr")
        return sparse.csr_array((values, columns, starts), shape=(len(starts) - 1, self.count))

    def neighbours(self) -> sparse.csr_array:
        """(tokens, tokens): the weights that rebuild each token from others that the texts use."""
        columns = RowParts(self.files, self.count, _PART_TOKENS, prefix="near").read()
        weights = RowParts(self.files, self.count, _PART_TOKENS, prefix="weight").read()
        starts = np.arange(self.count + 1) * columns.shape[1]
        return sparse.csr_array((weights.ravel(), columns.ravel(), starts), shape=(self.count, self.count))


def _cost(sizes: Sizes) -> Cost:
    words = min(sizes.words, MOST_WORDS)
    tokens = min(sizes.words, MOST_TOKENS)
    memory = 150 * MIB + 250 * words + 700 * sizes.texts + 4.0 * sizes.dim * (tokens + 2 * _CANDIDATES)
    longest = 3e-6 * words + 2e-5 * sizes.texts
    seconds = longest + 4e-11 * tokens * min(tokens, _CANDIDATES) * sizes.dim
    return Cost(
        memory, task_count(tokens, _PART_TOKENS), 4.0 * sizes.dim * tokens, seconds, longest, lowered_by="--max-texts"
    )


@pipeline_stage("tokens", version=3, cost=_cost)
def count_tokens(
    executor: StageExecutor, folder: Folder, draft: Manifest, sample: Sample, first: Result | None
) -> Tokens:
    """Count each text's tokens, and find each token's neighbours. A further language needs the `first` one's result.

    The counts nearly spell out the texts, so they too are kept only during a run.
    """
    with executor.stage(sample.key, returns=TokenCounts, temporary=True) as stage:
        if not stage.done:
            shared = None if first is None else first.text_model
            maps = None if shared is None else (np.array(shared.axes), np.array(shared.projection))
            stage.result = stage.one(_count, folder, draft, sample, maps, name="counts")
            spans = row_ranges(stage.result["tokens"], _PART_TOKENS)
            stage.map(_find_neighbours, {f"{number:05}": span for number, span in enumerate(spans)})
    return Tokens(stage.key, stage.files, stage.result["tokens"])


def _count(
    part: Part, folder: Folder, draft: Manifest, sample: Sample, maps: tuple[np.ndarray, np.ndarray] | None
) -> TokenCounts:
    """`maps` are the first language's whitening and projection, which a further language's plain model shares."""
    result = Result(folder, manifest=draft)
    encoder = TextEncoder(result.guesser_of(result.common_rows[:MOST_WORDS]))
    if maps:
        axes, projection = maps
        encoder = TextEncoder(encoder.guesser, encoder.model._replace(axes=axes, projection=projection))
    column_of = {token: column for column, token in enumerate(islice(encoder.tokens(), COMMON_TOKENS))}
    common_count = len(column_of)
    counts = _count_matrix(sample, encoder.vocabulary, column_of)

    # Keep the common tokens, and the rarer ones that enough texts use.
    uses = np.bincount(counts[sample.fitted].indices, minlength=len(column_of))
    most_used = np.argsort(-uses, kind="stable")[: np.count_nonzero(uses >= LEAST_USES)]
    kept = np.concatenate([np.arange(common_count), most_used[most_used >= common_count]])[:MOST_TOKENS]
    counts = counts[:, kept]
    tokens = np.array(list(column_of), object)[kept].tolist()
    candidates = np.flatnonzero(np.isin(kept, most_used[:_CANDIDATES]))

    blocks = (encoder.own_vectors(tokens[span]) for span in blocks_of(slice(0, len(tokens))))
    part.save_blocks("vectors", (len(tokens), result.dim), np.float32, blocks)
    arrays = {
        "centre": encoder.model.centre,
        "axes": encoder.model.axes,
        "projection": encoder.model.projection,
        "rows": encoder.vocabulary.rows_of(tokens),
        "candidates": candidates,
        "counts-data": counts.data,
        "counts-indices": counts.indices,
        "counts-indptr": counts.indptr,
    }
    for name, values in arrays.items():
        part.save(name, values)
    return {"tokens": len(tokens), "candidates": len(candidates)}


def _count_matrix(sample: Sample, vocabulary: Vocabulary, column_of: dict[str, int]) -> sparse.csr_array:
    """As `TextEncoder.token_vectors` counts, but without guesses. Further known tokens are added to `column_of`."""

    @lru_cache(2**16)
    def entries(chunk: str) -> tuple[list[int], list[float]]:
        chunk_columns = []
        shares = []
        for token in filter(vocabulary.row_of.__contains__, vocabulary.tokenize(chunk)):
            parts = vocabulary.known_parts(token)
            chunk_columns += [column_of.setdefault(each, len(column_of)) for each in (token, *parts)]
            shares += [0.5 if parts else 1] * (1 + len(parts))
        return chunk_columns, shares

    columns = array("i")
    values = array("f")
    starts = array("i", [0])
    texts = mapped_words(sample.files, TEXTS)
    for span in blocks_of(slice(0, sample.count)):
        for text in texts[span].to_pylist():
            for chunk_columns, shares in map(entries, text.split()):
                columns.extend(chunk_columns)
                values.extend(shares)
            starts.append(len(columns))
    arrays = (np.asarray(values), np.asarray(columns), np.asarray(starts))
    counts = sparse.csr_array(arrays, shape=(sample.count, len(column_of)))
    counts.sum_duplicates()
    return counts


def _find_neighbours(part: Part, span: slice) -> None:
    """Store the nearest well-used tokens of these tokens, and the weights that rebuild each from them."""
    vectors = part.work.files.array("vectors")
    candidates = part.work.files.array("candidates")
    k = max(0, min(_NEIGHBOURS, len(candidates) - 1))
    lengths = np.linalg.norm(vectors[candidates], axis=1)
    queries = unit_rows(vectors[span])
    others = unit_rows(vectors[candidates])
    place_in_candidates = np.full(len(vectors), -1, np.int32)
    place_in_candidates[candidates] = np.arange(len(candidates))
    if k > 0:
        near = exact_neighbours(queries, place_in_candidates[span], others, k)
    else:
        near = np.empty((len(queries), 0), np.int32)
    weights = ridge_weights(queries, others, near, _NEIGHBOUR_RIDGE)
    weights *= np.linalg.norm(vectors[span], axis=1, keepdims=True) / np.maximum(lengths[near], 1e-6)
    part.save(f"near-{part.name}", candidates[near].astype(np.int32))
    part.save(f"weight-{part.name}", weights.astype(np.float32))
