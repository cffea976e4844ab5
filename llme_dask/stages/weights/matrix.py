"""Weights: each word's reconstruction weights, assembled into its row of W', a row partition per task."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np

from llme_dask.config.settings import Settings
from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.engine.kinds import stage_kind
from llme_dask.kernels.identity import neighbourhood_ids
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.rows import row_ranges
from llme_dask.kernels.sharpening import contrast, gains
from llme_dask.kernels.sparse_product import ByColumn
from llme_dask.kernels.variant import Variant
from llme_dask.kernels.weights import (
    SparseWeights,
    attested_entries,
    distinct_neighbours,
    papers_entries,
    reconstruction_weights,
)
from llme_dask.partitions.kept import KeptWeights
from llme_dask.partitions.layout import Layout
from llme_dask.stages.index.neighbours import Neighbours
from llme_dask.store import Part, RowParts

HALO_BYTES = 160 << 20  # of the neighbours' vectors that a task gathers at once
_MOVES = ("move-starts", "move-columns", "moves")
_DISTINCT_NEIGHBOURS = 0.8  # sources partly agree on a word's neighbours


class WeightsResult(TypedDict):
    entries: int
    parts: int
    kept: int  # words whose weights were not solved for again


@dataclass(frozen=True)
class WeightMatrix:
    """W', by row partition. A second matrix, the moves, serves sharpening and placement."""

    key: str
    parts: RowParts
    entries: int
    counted: int  # the solver reads the rows before this one; later ones have only moves
    rescaled: bool  # each row sums to one

    def partitions(self, names: Iterable[str] | None = None) -> Iterator[tuple[slice, ByColumn]]:
        """Each partition's rows and arrays, mapped one at a time."""
        for name in names or (name for name, span in self.parts.ranges.items() if span.start < self.counted):
            yield self.parts.ranges[name], ByColumn(*self._arrays(name, ByColumn._fields))

    def moves(self, span: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A partition's CSR arrays: each neighbour's part in a shared word's sharpening, or a placed word's weights."""
        (name,) = (name for name, rows in self.parts.ranges.items() if rows == span)
        starts, columns, moves = self._arrays(name, _MOVES)
        return starts, columns, moves.astype(np.float32)

    def _arrays(self, name: str, fields: Iterable[str]) -> Iterator[np.ndarray]:
        return (self.parts.files.array(f"{name}.{field}") for field in fields)


class MatrixSizes(NamedTuple):
    """What W' is expected to be like, for the costs of the stages that write and read it."""

    placed: int  # words
    entries: float
    listed: int  # the most neighbours that one partition lists
    partitions: int

    @classmethod
    def of(cls, sizes: Sizes, k: int, variant: Variant) -> "MatrixSizes":
        placed = sum(sizes.only) * variant.anchored
        lists = k * len(sizes.counts)
        entries = k * (placed + _DISTINCT_NEIGHBOURS * (sizes.rows - placed))
        listed = min(16384, max(256, (1 << 22) // lists), sizes.words) * lists
        return cls(placed, entries, listed, task_count(sizes.words - placed, 8192) + task_count(placed, 16384))

    def product_memory(self, sizes: Sizes, dim: int) -> float:
        """Of a task that multiplies one partition by the merged rows."""
        lookup = (1 + 4 * len(sizes.counts)) * (sizes.words - self.placed)
        return 16384 * (16 * dim + 8 * max(sizes.dims)) + 10 * self.listed + 40 * MIB + lookup


def _cost(sizes: Sizes, settings: Settings, variant: Variant) -> Cost:
    k = settings.neighbours
    dims = np.array(sizes.dims)
    matrix = MatrixSizes.of(sizes, k, variant)
    lists = k * len(dims)
    per_word = 1.1e-8 * k * dims if settings.weight_solver == "adagrad" else 4e-11 * k * k * (dims + lists)
    memory = HALO_BYTES + 40 * MIB + 44 * matrix.listed + 4 * lists**2 + 24 * sizes.rows
    return Cost(memory, matrix.partitions, 12 * matrix.entries, sizes.counts @ per_word, lowered_by="--neighbours")


@stage_kind("weights", version=3, cost=_cost, gives="matrix")
def solve_weights(
    executor: StageExecutor,
    layout: Layout,
    neighbours: Sequence[Neighbours],
    influence: Influence,
    variant: Variant,
    settings: Settings,
) -> WeightMatrix:
    """Build W'."""
    seed = settings.seed if settings.weight_solver == "adagrad" else None
    rescale = variant.anchored or settings.rescale_rows
    with executor.stage(layout.key, [each.key for each in neighbours], seed, rescale, returns=WeightsResult) as stage:
        parts = RowParts.cut_as(stage.files, layout.partitions(sum(source.k for source in neighbours) // 2 + 1))
        if not stage.done:
            k = max(source.k for source in neighbours)
            earlier = stage.earlier(k, seed)
            kept = KeptWeights.of(stage, earlier) if earlier else None
            done = stage.map(_solve_weights, parts.ranges, layout, neighbours, influence, variant, rescale, seed, kept)
            entries, count = (sum(each[name] for each in done) for name in ("entries", "kept"))
            stage.result = {"entries": entries, "parts": len(done), "kept": count}
            stage.discard("kept-")
    return WeightMatrix(stage.key, parts, stage.result["entries"], layout.counted, rescale)


class _Lists(NamedTuple):
    """Some words' neighbours, in the sources that those words use."""

    sources: Sequence[Neighbours]
    votes: np.ndarray  # (n_sources,)
    own: np.ndarray  # (n_words, n_sources) each word's row, or -1
    listed: np.ndarray  # (n_words, n_sources, k) its neighbours' rows, or -1
    entries: np.ndarray  # the same shape: their places in the sparse rows
    seeds: np.ndarray | None

    def some(self, words: np.ndarray | slice) -> "_Lists":
        seeds = None if self.seeds is None else self.seeds[words]
        return _Lists(self.sources, self.votes, self.own[words], self.listed[words], self.entries[words], seeds)


def _solve_weights(
    part: Part,
    span: slice,
    layout: Layout,
    neighbours: Sequence[Neighbours],
    influence: Influence,
    variant: Variant,
    rescale: bool,
    seed: int | None,
    kept: KeptWeights | None,
) -> dict[str, int]:
    lists, raw, ids = _gather_lists(span, layout, neighbours, influence, seed)
    (words, slots) = np.nonzero(lists.own >= 0)
    is_new = np.ones(len(lists.own), bool)
    entries = lists.entries[words, slots]
    if kept:
        places = kept.places(ids[words, slots])
        is_new[:] = np.bincount(words, places < 0, len(is_new)) > 0
        known = entries[old := ~is_new[words]]
        raw.weights[known[known >= 0]] = kept.rows.take(places[old])[known >= 0]
    if is_new.any():
        _solve_in_blocks(lists if is_new.all() else lists.some(is_new), raw.weights)
    KeptWeights.save(part, ids[words, slots], raw.weights[entries] if len(raw.weights) else entries)
    arrays = dict[str, np.ndarray]()
    moves = raw.weights if span.start >= layout.solved else None
    if span.start < layout.counted:
        values = (
            attested_entries(raw, layout.attestation()) if variant.anchored else papers_entries(raw, rescale=rescale)
        )
        arrays |= ByColumn.of(raw.starts, raw.columns, values)._asdict()
        if variant.anchored and span.start < layout.shared:
            moves = contrast(raw, values, gains(layout.attestation()[span] / influence.votes.sum()))
    if moves is not None:
        arrays |= zip(_MOVES, (raw.starts, raw.columns, moves.astype(np.float16)), strict=True)
    for name, array in arrays.items():
        part.save(f"{part.name}.{name}", array)
    return {"entries": len(arrays.get("values", ())), "kept": int((~is_new).sum())}


def _gather_lists(
    span: slice, layout: Layout, neighbours: Sequence[Neighbours], influence: Influence, seed: int | None
) -> tuple[_Lists, SparseWeights, np.ndarray]:
    """A partition's lists and sparse rows, and an id of what each word's weights in each source follow from."""
    own = np.array(layout.lookup()[span])
    votes = influence.votes
    if span.start >= layout.solved:
        own[layout.sole_source()[span, None] != np.arange(len(neighbours))] = -1
        votes = np.ones_like(votes)
    used = np.flatnonzero((own >= 0).any(axis=0)).tolist()
    own, ids = own[:, used], np.zeros((len(own), len(used)), np.uint64)
    listed = np.full((*own.shape, max(source.k for source in neighbours)), -1, np.int32)
    columns = listed.copy()
    for slot, number in enumerate(used):
        words = np.flatnonzero(own[:, slot] >= 0)
        source = neighbours[number]
        listed[words, slot, : source.k] = rows = source.parts.take(own[words, slot])
        columns[words, slot, : source.k] = layout.rows_of(number)[rows]
        ids[words, slot] = neighbourhood_ids(layout.ids(number), own[words, slot], rows, int(votes[number].view("u4")))
    raw, entries = distinct_neighbours(columns, votes[used])
    seeds = None if seed is None else np.random.default_rng([seed, span.start]).integers(2**31, size=len(own))
    lists = _Lists([neighbours[number] for number in used], votes[used], own, listed, entries, seeds)
    return lists, raw, ids + 2 * ids.sum(axis=1, keepdims=True)


def _solve_in_blocks(lists: _Lists, out: np.ndarray) -> None:
    """Solve for the words in blocks, each with a gathered halo of the rows that it needs and of bounded size."""
    halos = []
    local = np.concatenate([lists.own[:, :, None], lists.listed], axis=2)
    for slot, source in enumerate(lists.sources):
        needed = np.zeros(source.parts.count + 1, bool)  # the last place takes the padding's -1
        needed[local[:, slot]] = True
        halos.append((source.source, np.flatnonzero(needed[:-1])))
        numbers = np.cumsum(needed, dtype=np.int32) - 1
        numbers[-1] = -1
        local[:, slot] = numbers[local[:, slot]]
    if sum(2 * len(rows) * source.loaded.dim for source, rows in halos) > HALO_BYTES and len(local) > 1:
        for half in row_ranges(len(local), (len(local) + 1) // 2):
            _solve_in_blocks(lists.some(half), out)
    else:
        vectors = [source.parts.take(rows) for source, rows in halos]
        own = local[:, :, 0]
        listed = local[:, :, 1:].copy()
        reconstruction_weights(vectors, lists.votes, own, listed, lists.entries, lists.seeds, out)
