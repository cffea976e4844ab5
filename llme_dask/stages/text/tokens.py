"""Tokens: what the fit starts from, which is the texts' tokens, their vectors, a linear map and their neighbours."""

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
from llme_dask.kernels.text_fit import linear_map
from llme_dask.partitions.words import mapped_words
from llme_dask.result.reader import Result
from llme_dask.result.text import TextEncoder
from llme_dask.result.text_model import guesser_of
from llme_dask.result.vocabulary import Vocabulary
from llme_dask.stages.load.encode import TEXTS
from llme_dask.stages.text.sample import Sample
from llme_dask.stages.text.teach import Taught
from llme_dask.store import Folder, Part, RowParts
from llme_dask.store.manifest import Manifest

MOST_WORDS = 2_000_000  # a text's rarer words are passed over
COMMON_TOKENS = 100_000  # these get a correction whether or not a text has them
MOST_TOKENS = 150_000
LEAST_USES = 3  # of a rarer token that gets a correction, and of one that passes its own on to its neighbours
MAPPED_TEXTS = 20_000
_PRIOR_TEXTS = 3000
_NEIGHBOURS = 16
_CANDIDATES = 30_000
_NEIGHBOUR_RIDGE = 0.5
_PART_TOKENS = 8192


class Counting(TypedDict):
    tokens: int
    candidates: int


@dataclass(frozen=True)
class Tokens:
    """`files` also has the plain model's `centre` and `axes`, the tokens' `rows` and `vectors`, and the `map`."""

    key: str
    files: Folder
    count: int

    def counts(self) -> sparse.csr_array:
        """(texts, tokens): how much of each token's own vector is in each text."""
        values, columns, starts = (self.files.array(f"counts-{name}") for name in ("data", "indices", "indptr"))
        return sparse.csr_array((values, columns, starts), shape=(len(starts) - 1, self.count))

    def neighbours(self) -> sparse.csr_array:
        """(tokens, tokens): the weights that rebuild each token from others that the texts use."""
        columns, weights = (RowParts(self.files, self.count, _PART_TOKENS, prefix=p).read() for p in ("near", "weight"))
        starts = np.arange(self.count + 1) * columns.shape[1]
        return sparse.csr_array((weights.ravel(), columns.ravel(), starts), shape=(self.count, self.count))


def _cost(sizes: Sizes) -> Cost:
    words = min(sizes.words, MOST_WORDS)
    tokens = min(sizes.words, MOST_TOKENS)
    memory = 150 * MIB + 250 * words + 700 * sizes.texts + 4.0 * sizes.dim * (tokens + 3 * MAPPED_TEXTS)
    longest = 3e-6 * words + 2e-5 * sizes.texts
    seconds = longest + 4e-11 * tokens * min(tokens, _CANDIDATES) * sizes.dim
    return Cost(
        memory, task_count(tokens, _PART_TOKENS), 4.0 * sizes.dim * tokens, seconds, longest, lowered_by="--max-texts"
    )


@pipeline_stage("tokens", version=2, cost=_cost)
def count_tokens(executor: StageExecutor, folder: Folder, draft: Manifest, sample: Sample, taught: Taught) -> Tokens:
    """The counts nearly spell out the texts, so they too are kept only during a run."""
    with executor.stage(sample.key, taught.key, returns=Counting, temporary=True) as stage:
        if not stage.done:
            stage.result = stage.one(_count, folder, draft, sample, taught, name="counts")
            spans = row_ranges(stage.result["tokens"], _PART_TOKENS)
            stage.map(_find_neighbours, {f"{number:05}": span for number, span in enumerate(spans)})
    return Tokens(stage.key, stage.files, stage.result["tokens"])


def _count(part: Part, folder: Folder, draft: Manifest, sample: Sample, taught: Taught) -> Counting:
    result = Result(folder, manifest=draft)
    encoder = TextEncoder(guesser_of(result, result.common_rows[:MOST_WORDS]))
    column_of = {token: column for column, token in enumerate(islice(encoder.tokens(), COMMON_TOKENS))}
    common = len(column_of)
    counts = _count_matrix(sample, encoder.vocabulary, column_of)
    uses = np.bincount(counts[sample.fitted].indices, minlength=len(column_of))
    most_used = np.argsort(-uses, kind="stable")[: np.count_nonzero(uses >= LEAST_USES)]
    kept = np.concatenate([np.arange(common), most_used[most_used >= common]])[:MOST_TOKENS]
    counts = counts[:, kept]
    tokens = np.array(list(column_of), object)[kept].tolist()
    blocks = (encoder.own_vectors(tokens[span]) for span in blocks_of(slice(0, len(tokens))))
    part.save_blocks("vectors", (len(tokens), result.dim), np.float32, blocks)
    rows = sample.some_fitted(MAPPED_TEXTS)
    mean = taught.mean(np.arange(sample.own, sample.count))
    candidates = np.flatnonzero(np.isin(kept, most_used[:_CANDIDATES]))
    arrays = {
        "centre": encoder.model.centre,
        "axes": encoder.model.axes,
        "rows": encoder.vocabulary.rows_of(tokens),
        "candidates": candidates,
        "mean": mean,
        "map": linear_map(counts[rows] @ part.work.files.array("vectors"), taught.targets(rows, mean), _PRIOR_TEXTS),
    }
    for name, values in (arrays | {f"counts-{n}": getattr(counts, n) for n in ("data", "indices", "indptr")}).items():
        part.save(name, values)
    return {"tokens": len(tokens), "candidates": len(candidates)}


def _count_matrix(sample: Sample, vocabulary: Vocabulary, column_of: dict[str, int]) -> sparse.csr_array:
    """As `TextEncoder.token_vectors` counts, but without guesses. Further known tokens are added to `column_of`."""

    @lru_cache(2**16)
    def entries(chunk: str) -> tuple[list[int], list[float]]:
        own = []
        shares = []
        for token in filter(vocabulary.row_of.__contains__, vocabulary.tokenize(chunk)):
            parts = vocabulary.known_parts(token)
            own += [column_of.setdefault(each, len(column_of)) for each in (token, *parts)]
            shares += [0.5 if parts else 1] * (1 + len(parts))
        return own, shares

    columns = array("i")
    values = array("f")
    starts = array("i", [0])
    texts = mapped_words(sample.files, TEXTS)
    for span in blocks_of(slice(0, sample.count)):
        for text in texts[span].to_pylist():
            for own, shares in map(entries, text.split()):
                columns.extend(own)
                values.extend(shares)
            starts.append(len(columns))
    counts = sparse.csr_array(tuple(map(np.asarray, (values, columns, starts))), shape=(sample.count, len(column_of)))
    counts.sum_duplicates()
    return counts


def _find_neighbours(part: Part, span: slice) -> None:
    vectors = part.work.files.array("vectors")
    candidates = part.work.files.array("candidates")
    k = max(0, min(_NEIGHBOURS, len(candidates) - 1))
    lengths = np.linalg.norm(vectors[candidates], axis=1)
    own = unit_rows(vectors[span])
    others = unit_rows(vectors[candidates])
    itself = np.full(len(vectors), -1, np.int32)
    itself[candidates] = np.arange(len(candidates))
    near = exact_neighbours(own, itself[span], others, k) if k else np.empty((len(own), 0), np.int32)
    weights = ridge_weights(own, others, near, _NEIGHBOUR_RIDGE)
    weights *= np.linalg.norm(vectors[span], axis=1, keepdims=True) / np.maximum(lengths[near], 1e-6)
    part.save(f"near-{part.name}", candidates[near].astype(np.int32))
    part.save(f"weight-{part.name}", weights.astype(np.float32))
