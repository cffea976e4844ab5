"""Finds the reconstruction weights of one partition of words, reading only the vectors that it needs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from llme_dask.kernels.identity import neighbourhood_ids
from llme_dask.kernels.rows import row_ranges
from llme_dask.kernels.weights import SparseWeights, distinct_neighbours, reconstruction_weights
from llme_dask.stages.index.layout import Layout
from llme_dask.stages.index.neighbours import Neighbours
from llme_dask.stages.weights.kept import KeptWeights
from llme_dask.store import Part

GATHERED_BYTES = 160 << 20  # of the neighbours' vectors that a task holds at once


class Reconstruction(NamedTuple):
    """A partition's weights: one for each word and distinct neighbour, shared by the word's sources."""

    rows: SparseWeights
    entries: dict[int, np.ndarray]  # by source, (n_words, k): the places in `rows` of the neighbours that it lists
    kept: int  # words whose weights an earlier run had solved for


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


def reconstruct(
    part: Part,
    span: slice,
    layout: Layout,
    neighbours: Sequence[Neighbours],
    votes: np.ndarray,
    adagrad_seed: int | None,
    kept: KeptWeights | None,
) -> Reconstruction:
    """Rebuild each word from its neighbours, exactly or, given a seed, by AdaGrad."""
    lists, rows, ids = _gather_lists(span, layout, neighbours, votes, adagrad_seed)
    words, slots = np.nonzero(lists.own >= 0)
    entries = lists.entries[words, slots]
    needs_solving = np.ones(len(lists.own), bool)
    if kept:
        places = kept.places(ids[words, slots])
        needs_solving[:] = False
        needs_solving[words[places < 0]] = True
        is_old = ~needs_solving[words]
        known = entries[is_old]
        rows.weights[known[known >= 0]] = kept.rows.take(places[is_old])[known >= 0]
    if needs_solving.any():
        _solve_in_blocks(lists if needs_solving.all() else lists.some(needs_solving), rows.weights)
    KeptWeights.save(part, ids[words, slots], rows.weights[entries] if len(rows.weights) else entries)
    by_source = {each.source.number: lists.entries[:, slot] for slot, each in enumerate(lists.sources)}
    return Reconstruction(rows, by_source, kept=int(np.count_nonzero(~needs_solving)))


def _gather_lists(
    span: slice, layout: Layout, neighbours: Sequence[Neighbours], votes: np.ndarray, seed: int | None
) -> tuple[_Lists, SparseWeights, np.ndarray]:
    """A partition's lists and sparse rows, and an id of what each word's weights in each source follow from."""
    own = np.array(layout.lookup()[span])
    if span.start >= layout.solved_end:
        sole = layout.sole_source()[span, None]
        own[(sole >= 0) & (sole != np.arange(len(neighbours)))] = -1
        votes = np.ones_like(votes)
    used = np.flatnonzero((own >= 0).any(axis=0)).tolist()
    own = own[:, used]
    ids = np.zeros(own.shape, np.uint64)
    listed = np.full((*own.shape, max(source.k for source in neighbours)), -1, np.int32)
    columns = listed.copy()
    for slot, number in enumerate(used):
        words = np.flatnonzero(own[:, slot] >= 0)
        source = neighbours[number]
        nearest = source.parts.take(own[words, slot])
        listed[words, slot, : source.k] = nearest
        columns[words, slot, : source.k] = layout.rows_of(number)[nearest]
        vote_bits = int(votes[number].view(np.uint32))
        ids[words, slot] = neighbourhood_ids(layout.ids(number), own[words, slot], nearest, vote_bits)
    rows, entries = distinct_neighbours(columns, votes[used])
    seeds = None if seed is None else np.random.default_rng([seed, span.start]).integers(2**31, size=len(own))
    lists = _Lists([neighbours[number] for number in used], votes[used], own, listed, entries, seeds)
    return lists, rows, ids + 2 * ids.sum(axis=1, keepdims=True)


def _solve_in_blocks(lists: _Lists, out: np.ndarray) -> None:
    """Gather the vectors that the words need and solve, or halve the words if those would be too many."""
    needed_rows = []
    renumbered = np.concatenate([lists.own[:, :, None], lists.listed], axis=2)
    for slot, neighbours in enumerate(lists.sources):
        is_needed = np.zeros(neighbours.parts.count + 1, bool)  # the last place takes the padding's -1
        is_needed[renumbered[:, slot]] = True
        needed_rows.append((neighbours.source, np.flatnonzero(is_needed[:-1])))
        numbers = np.cumsum(is_needed, dtype=np.int32) - 1
        numbers[-1] = -1
        renumbered[:, slot] = numbers[renumbered[:, slot]]
    n_words = len(renumbered)
    n_bytes = sum(2 * len(rows) * source.loaded.dim for source, rows in needed_rows)
    if n_bytes > GATHERED_BYTES and n_words > 1:
        for half in row_ranges(n_words, (n_words + 1) // 2):
            _solve_in_blocks(lists.some(half), out)
    else:
        vectors = [source.parts.take(rows) for source, rows in needed_rows]
        own = renumbered[:, :, 0]
        listed = renumbered[:, :, 1:].copy()
        reconstruction_weights(vectors, lists.votes, own, listed, lists.entries, lists.seeds, out)
