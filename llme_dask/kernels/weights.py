"""Reconstruction weights: each word as a sum of its neighbours, in every source at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np

from llme_dask.kernels.compiled import (
    LANES,
    add_four_rows,
    add_scaled_row,
    dot,
    gather_rows,
    gram_tile,
    intrinsic,
    kernel,
    prefetch_row,
    short_dot,
)
from llme_dask.kernels.rows import step_of

RIDGE = 1.0
_LEARNING_RATE = 0.01
_STEPS = 100
_ROWS_AT_ONCE = 32  # they stay in the first cache while each strip of their columns is summed
_COUNTED_UP_TO = 400  # for so few keys, counting the smaller ones on vector instructions beats sorting


class SparseWeights(NamedTuple):
    """Sparse rows, as in CSR."""

    starts: np.ndarray  # (n_words + 1,)
    columns: np.ndarray  # union rows, ascending within a word
    weights: np.ndarray
    votes: np.ndarray  # c: the summed weights of the sources that list each neighbour

    def word_of_entry(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


class _Sources(NamedTuple):
    places: np.ndarray  # (n_sources, 3): each one's address, rows and columns
    kind: np.ndarray  # empty, and of their type
    step: np.float32


def distinct_neighbours(columns: np.ndarray, votes: np.ndarray) -> tuple[SparseWeights, np.ndarray]:
    """Merge each word's lists of neighbours, (n_words, n_sources, k) union rows padded at the end with -1.

    Returns the sparse rows, whose weights are still unset, and each listed neighbour's entry in them, or -1.
    """
    most = np.count_nonzero(columns >= 0)
    starts = np.zeros(len(columns) + 1, np.int64)
    arrays = [np.empty(most, kind) for kind in (np.int32, np.float32, np.float32)]
    entries = _merge_neighbours(columns, votes, starts, arrays[0], arrays[2])
    return SparseWeights(starts, *(array[: starts[-1]] for array in arrays)), entries


def reconstruction_weights(
    sources: Sequence[np.ndarray],
    votes: np.ndarray,
    own: np.ndarray,
    neighbours: np.ndarray,
    entries: np.ndarray,
    seeds: np.ndarray | None,
    out: np.ndarray,
) -> None:
    """Find one weight per distinct neighbour of each word, shared by all sources, and write it to `out`.

    The weights minimise `Σ_i votes[i] ‖x_i - w @ X_i‖² + RIDGE ‖w‖²`, where `x_i` is the word's vector in source
    `i` and `X_i` has the neighbours that this source lists, and zero rows for the others.

    Parameters
    ----------
    sources : each (n_rows, dim), C order
        All from `rows.to_int16`. For exact weights they may also all be float32.
    votes : (n_sources,) float32
        The weight of each source's squared error.
    own : (n_words, n_sources) int32
        Each word's row in each source, or -1.
    neighbours, entries : (n_words, n_sources, k) int32
        Its neighbours as source rows and as places in `out`, padded at the end with -1. A word's places are adjacent.
    seeds : (n_words,) or None
        None solves the ridge problem exactly. Otherwise AdaGrad runs, from a start that each word's seed fixes.
    """
    if not all(source.dtype == sources[0].dtype and source.flags.c_contiguous for source in sources):
        raise TypeError("sources must be contiguous, and of one type")
    if seeds is not None and sources[0].dtype != np.int16:
        raise TypeError("AdaGrad needs rows of 16 bits")
    # By address, so that one compiled kernel serves any number of sources.
    places = np.array([(source.ctypes.data, *source.shape) for source in sources], np.int64)
    table = _Sources(places, np.empty(0, sources[0].dtype), step_of(sources[0]))
    stops = entries.max(axis=(1, 2), initial=-1) + 1
    starts = np.minimum(entries.view(np.uint32).min(axis=(1, 2), initial=2**31 - 1).astype(np.int32), stops)
    own = np.array(own, np.int32)
    slots = entries - starts[:, None, None]
    if seeds is None:
        _solve_exactly(table, votes, own, neighbours, slots, starts, stops, out)
    else:
        _descend(table, votes, own, neighbours, slots, starts, stops, out, seeds.astype(np.int64))


def papers_entries(rows: SparseWeights, *, rescale: bool) -> np.ndarray:
    """The paper's W', `c w / Σ w`, or `c w / Σ c w`, whose rows sum to one."""
    if rescale:
        return _summing_to_one(rows, rows.votes, vanishing=0.1)
    return rows.votes * _summing_to_one(rows, np.ones_like(rows.weights), vanishing=0.01)


def attested_entries(rows: SparseWeights, attestation: np.ndarray) -> np.ndarray:
    """W' that prefers well-attested neighbours: `c m² w`, scaled to sum to one. `attestation` is m, by union row."""
    return _summing_to_one(rows, rows.votes * attestation[rows.columns] ** 2, vanishing=0.1)


def _summing_to_one(rows: SparseWeights, factors: np.ndarray, vanishing: float) -> np.ndarray:
    return _scale_rows(rows.starts, factors.astype(np.float32, copy=False), rows.weights, vanishing)


@kernel
def _scale_rows(starts: np.ndarray, factors: np.ndarray, weights: np.ndarray, vanishing: float) -> np.ndarray:
    """A word whose terms nearly cancel gets equal weights, since dividing by their sum would blow its row up."""
    terms = factors * weights
    for word in range(len(starts) - 1):
        own = terms[starts[word] : starts[word + 1]]
        total = 0.0
        size = 0.0
        for place in range(len(own)):
            total = total + own[place]
            size = size + abs(own[place])
        if abs(total) <= vanishing * size:
            own[:] = factors[starts[word] : starts[word + 1]]
            total = own.sum()
        own /= np.float32(total)
    return terms


@intrinsic
def _pointer_to(_: Any, address: Any, like: Any) -> Any:
    kind = numba.types.CPointer(like.dtype)
    return kind(numba.int64, like), lambda context, builder, _, given: builder.inttoptr(
        given[0], context.get_value_type(kind)
    )


@kernel
def _merge_neighbours(
    listed: np.ndarray, votes: np.ndarray, starts: np.ndarray, columns: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Fill in each word's distinct neighbours. Returns each listed neighbour's place in `columns`, or -1."""
    words = listed.reshape(len(listed), listed.shape[1] * listed.shape[2])
    slots = np.full(words.shape, -1, np.int32)
    keys = np.empty(words.shape[1], np.int64)
    ordered = np.empty(words.shape[1], np.int64)
    end = 0
    for word in range(len(words)):
        size = 0
        for place in range(words.shape[1]):
            keys[size] = np.int64(words[word, place]) << 32 | place
            size += words[word, place] >= 0
        if size > _COUNTED_UP_TO:
            ordered[:size] = np.sort(keys[:size])
        for place in range(size if size <= _COUNTED_UP_TO else 0):
            rank = 0
            for other in range(size):
                rank += keys[other] < keys[place]
            ordered[rank] = keys[place]
        for key in ordered[:size]:
            if end == starts[word] or columns[end - 1] != key >> 32:
                columns[end] = key >> 32
                counts[end] = 0
                end += 1
            counts[end - 1] += votes[(key & 0xFFFFFFFF) // listed.shape[2]]
            slots[word, key & 0xFFFFFFFF] = end - 1
        starts[word + 1] = end
    return slots.reshape(listed.shape)


@kernel
def _scratch(size: int, like: np.ndarray) -> np.ndarray:
    """Zeros that start on a cache line."""
    memory = np.zeros(size + 64, like.dtype)
    return memory[-np.int64(memory.ctypes.data) % 64 // like.itemsize :]


@kernel
def _gather(table: _Sources, source: int, own: int, neighbours: np.ndarray, scratch: np.ndarray) -> np.ndarray:
    """The neighbours' stored rows and then the word's own, as a matrix in `scratch`, padded to whole cache lines."""
    address, rows, dim = table.places[source]
    vectors = numba.carray(_pointer_to(address, table.kind), (rows, dim))
    count = np.count_nonzero(neighbours >= 0)
    width = dim + -dim % (64 // scratch.itemsize)
    local = scratch[: (count + 1) * width].reshape(count + 1, width)
    for place in range(count + 1):
        if place + 3 < count:
            prefetch_row(vectors, neighbours[place + 3])
        row = np.uint64(neighbours[place] if place < count else own)
        for column in range(dim):
            local[place, column] = vectors[row, column]
        for column in range(dim, width):
            local[place, np.uint64(column)] = 0
    return local


@kernel
def _solve_exactly(
    table: _Sources,
    votes: np.ndarray,
    own: np.ndarray,
    neighbours: np.ndarray,
    slots: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    out: np.ndarray,
) -> None:
    most = neighbours.shape[2] + 4
    widest = (stops - starts).max() + LANES
    rows = _scratch(most * (table.places[:, 2].max() + 2 * LANES), table.kind)
    gram = np.empty((most, most), np.float32)
    systems = _scratch(widest * widest, gram)
    for word in range(len(own)):
        weights = out[starts[word] : stops[word]]
        size = len(weights)
        width = size + -size % LANES
        system = systems[: size * width].reshape(size, width)
        system[:] = weights[:] = 0
        for source in range(len(votes)):
            if own[word, source] < 0:
                continue
            # Tiles may run up to three rows past `local`; they land in parts of `gram` that are not read.
            local = _gather(table, source, own[word, source], neighbours[word, source], rows)
            count = len(local) - 1
            places = slots[word, source].view(np.uint32)
            vote = votes[source] * table.step**2
            for left in range(0, count + 1, 4):
                for right in range(0, left + 1, 4):
                    gram_tile(local, left, right, gram)
            for left in range(count):
                weights[places[left]] += vote * gram[count, left]
                for right in range(left + 1):
                    low = min(places[left], places[right])
                    high = max(places[left], places[right])
                    system[low, high] += vote * gram[left, right]
        for place in range(size):
            system[place, place] += RIDGE
        _cholesky_solve(system, weights)


@kernel
def _cholesky_solve(system: np.ndarray, values: np.ndarray) -> None:
    """Solve in place from the upper triangle of `system`, whose rows are padded to whole cache lines."""
    size = len(system)
    # Without square roots: UᵀD⁻¹U, with D the diagonal of U. The ridge keeps that at 1 or more.
    factors = np.empty(4, np.float32)
    for first in range(0, size, 4):
        last = min(first + 4, size)
        for pivot in range(first, last):
            for row in range(pivot + 1, last):
                factor = -system[pivot, row] / system[pivot, pivot]
                values[row] += factor * values[pivot]
                add_scaled_row(system, row, system, pivot, factor, row & -LANES)
            factors[pivot - first] = np.float32(-1) / system[pivot, pivot]
        # Later rows take four pivots at once, so each is loaded and stored a quarter as often.
        for row in range(np.uint64(last), np.uint64(size)):
            a = system[first, row] * factors[0]
            b = system[first + 1, row] * factors[1]
            c = system[first + 2, row] * factors[2]
            d = system[first + 3, row] * factors[3]
            values[row] += a * values[first] + b * values[first + 1] + c * values[first + 2] + d * values[first + 3]
            add_four_rows(system, row, first, (a, b, c, d), np.int64(row) & -LANES)
    for row in range(size - 1, -1, -1):
        values[row] = (values[row] - dot(values[row + 1 :], system[row, row + 1 :])) / system[row, row]


@kernel
def _descend(
    table: _Sources,
    votes: np.ndarray,
    own: np.ndarray,
    neighbours: np.ndarray,
    slots: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    out: np.ndarray,
    seeds: np.ndarray,
) -> None:
    most = neighbours.shape[2] + 1
    widest = table.places[:, 2].max() + 2 * LANES
    scratch = _scratch(len(votes) * most * widest, table.kind)
    numbers = np.arange(most)
    factors = np.empty(most, np.float32)
    rounded = _scratch(widest, table.kind).reshape(1, -1)
    for word in range(len(own)):
        weights = out[starts[word] : stops[word]]
        np.random.seed(seeds[word])
        # Uniform, but scaled to sum to about one: 100 steps of 0.01 could not undo a sum of k / 2.
        weights[:] = np.random.random(len(weights)) * 2 / len(weights)
        sources = np.flatnonzero(own[word] >= 0)
        gathered = [_gather(table, s, own[word, s], neighbours[word, s], scratch[s * most * widest :]) for s in sources]
        squares = np.full(len(weights), 1e-12, np.float32)
        gradient = np.empty(len(weights), np.float32)
        for _ in range(_STEPS):
            gradient[:] = 0
            for number in range(len(sources)):
                local = gathered[number]
                places = slots[word, sources[number]].view(np.uint32)
                count = len(local) - 1
                error = np.zeros((1, local.shape[1]), np.float32)
                for place in range(count):
                    factors[place] = weights[places[place]]
                factors[count] = -1
                for first in range(0, count + 1, _ROWS_AT_ONCE):
                    gather_rows(error, 0, local, numbers, factors, first, min(first + _ROWS_AT_ONCE, count + 1), 0)
                # In 16 bits, as the rows are, its products with them take half the time.
                step = np.sqrt(dot(error[0], error[0])) * table.step + np.float32(1e-20)
                for column in range(local.shape[1]):
                    rounded[0, column] = np.rint(error[0, column] / step)
                scale = 2 * votes[sources[number]] * step * table.step**2
                for place in range(count):
                    gradient[places[place]] += scale * short_dot(local, place, rounded, 0)
            for place in range(len(weights)):
                squares[place] += gradient[place] ** 2
                weights[place] -= np.float32(_LEARNING_RATE) * gradient[place] / np.sqrt(squares[place])
