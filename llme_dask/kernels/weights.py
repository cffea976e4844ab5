"""Reconstruction weights: each word as a sum of its neighbours, in every source at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic

from llme_dask.kernels.compiled import dot, kernel, prefetch_row

RIDGE = 1.0
_LEARNING_RATE = 0.01
_STEPS = 100
_SMALL_SYSTEM = 192  # below this our own Cholesky beats the cost of calling LAPACK


class Weights(NamedTuple):
    """Sparse rows, as in CSR."""

    starts: np.ndarray  # (n_words + 1,)
    columns: np.ndarray  # union rows, ascending within a word
    weights: np.ndarray
    counts: np.ndarray  # how many sources list each neighbour


def reconstruction_weights(
    sources: Sequence[np.ndarray],
    own: np.ndarray,
    neighbours: np.ndarray,
    columns: np.ndarray,
    seeds: np.ndarray | None,
) -> Weights:
    """Find one weight per distinct neighbour of each word, shared by all sources.

    Parameters
    ----------
    sources : each (n_rows, dim) float32, C order
    own : (n_words, n_sources) int32
        Each word's row in each source, or -1.
    neighbours, columns : (n_words, n_sources, k) int32
        Its neighbours as source rows and as union rows, padded at the end with -1.
    seeds : (n_words,) or None
        None solves the ridge problem exactly. Otherwise AdaGrad runs, from a start that each word's seed fixes.
    """
    if not all(source.dtype == np.float32 and source.flags.c_contiguous for source in sources):
        raise TypeError("sources must be contiguous float32")
    # By address, so that one compiled kernel serves any number of sources.
    table = np.array([(source.ctypes.data, *source.shape) for source in sources], np.int64)
    most = np.count_nonzero(columns >= 0)
    out = Weights(
        np.zeros(len(own) + 1, np.int64), *(np.empty(most, kind) for kind in (np.int32, np.float32, np.uint8))
    )
    slots = _merge_neighbours(columns, out.starts, out.columns, out.counts)
    own = np.array(own, np.int32)
    if seeds is None:
        _solve_exactly(table, own, neighbours, slots, out.starts, out.weights)
    else:
        _descend(table, own, neighbours, slots, out.starts, out.weights, seeds.astype(np.int64))
    return Weights(out.starts, *(array[: out.starts[-1]] for array in out[1:]))


def local_weights(vectors: np.ndarray, rows: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """The exact weights in a single source, in the order of `neighbours` (n_words, k)."""
    count, k = neighbours.shape
    places = np.tile(np.arange(k, dtype=np.int32), (count, 1, 1))
    solved = reconstruction_weights([vectors], rows[:, None], np.array(neighbours[:, None], np.int32), places, None)
    return solved.weights.reshape(count, k)


def normalised(rows: Weights, *, sum_to_one: bool) -> np.ndarray:
    """The entries of W': `c w / Σ c w` if `sum_to_one`, else the paper's `c w / Σ w`.

    A word whose sum is near zero gets equal weights, since dividing would blow its row up.
    """
    word = np.repeat(np.arange(len(rows.starts) - 1), np.diff(rows.starts))
    factor = rows.counts if sum_to_one else 1
    sums = np.bincount(word, factor * rows.weights)
    vanishing = np.abs(sums) <= 1e-2 * np.bincount(word, factor * np.abs(rows.weights)) + 1e-12
    weights = np.where(vanishing[word], np.float32(1), rows.weights)
    return (rows.counts * weights / np.bincount(word, factor * weights)[word]).astype(np.float32)


@intrinsic
def _floats_at(_: Any, address: Any) -> Any:
    kind = numba.types.CPointer(numba.float32)
    return kind(numba.int64), lambda context, builder, _, given: builder.inttoptr(
        given[0], context.get_value_type(kind)
    )


@kernel
def _source(table: np.ndarray, number: int) -> np.ndarray:
    return numba.carray(_floats_at(table[number, 0]), (table[number, 1], table[number, 2]))


@kernel
def _merge_neighbours(listed: np.ndarray, starts: np.ndarray, columns: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Fill in each word's distinct neighbours. Returns each listed neighbour's place among them, or -1."""
    words = listed.reshape(len(listed), listed.shape[1] * listed.shape[2])
    slots = np.full(words.shape, -1, np.int32)
    keys = np.empty(words.shape[1], np.int64)
    end = 0
    for word in range(len(words)):
        size = 0
        for place in range(words.shape[1]):
            keys[size] = np.int64(words[word, place]) << 32 | place
            size += words[word, place] >= 0
        keys[:size].sort()
        for key in keys[:size]:
            if end == starts[word] or columns[end - 1] != key >> 32:
                columns[end], counts[end] = key >> 32, 0
                end += 1
            counts[end - 1] += 1
            slots[word, key & 0xFFFFFFFF] = end - 1 - starts[word]
        starts[word + 1] = end
    return slots.reshape(listed.shape)


@kernel
def _gather(vectors: np.ndarray, own: int, neighbours: np.ndarray, scratch: np.ndarray) -> np.ndarray:
    """The neighbours' vectors and then the word's own, as a matrix in `scratch`."""
    count, dim = np.count_nonzero(neighbours >= 0), vectors.shape[1]
    local = scratch[: (count + 1) * dim].reshape(count + 1, dim)
    for place in range(count + 1):
        if place + 3 < count:
            prefetch_row(vectors, neighbours[place + 3])
        source, target = vectors[neighbours[place] if place < count else own], local[place]
        for column in range(dim):
            target[column] = source[column]
    return local


@kernel
def _solve_exactly(
    table: np.ndarray, own: np.ndarray, neighbours: np.ndarray, slots: np.ndarray, starts: np.ndarray, out: np.ndarray
) -> None:
    k, widest = neighbours.shape[2], np.diff(starts).max()
    rows, grams = np.empty((k + 1) * table[:, 2].max(), np.float32), np.empty((k + 1) ** 2, np.float32)
    systems = np.empty(widest * widest, np.float32)
    for word in range(len(own)):
        weights = out[starts[word] : starts[word + 1]]
        size = len(weights)
        system = systems[: size * size].reshape(size, size)
        systems[: size * size] = 0
        weights[:] = 0
        for source in range(len(table)):
            if own[word, source] < 0:
                continue
            local = _gather(_source(table, source), own[word, source], neighbours[word, source], rows)
            count, places = len(local) - 1, slots[word, source]
            gram = grams[: (count + 1) ** 2].reshape(count + 1, count + 1)
            np.dot(local, local.T, gram)
            for left in range(count):
                weights[places[left]] += gram[count, left]
                line = system[places[left]]
                for right in range(count):
                    line[np.uint32(places[right])] += gram[left, right]
        for place in range(size):
            system[place, place] += RIDGE
        _cholesky_solve(system, weights)


@kernel
def _cholesky_solve(system: np.ndarray, values: np.ndarray) -> None:
    """Solve in place. The ridge keeps every pivot at 1 or more."""
    size = len(values)
    if size > _SMALL_SYSTEM:
        system[:] = np.linalg.cholesky(system)
    else:
        for column in range(size):
            done = system[column, :column]
            system[column, column] = pivot = np.sqrt(system[column, column] - dot(done, done))
            for row in range(column + 1, size):
                system[row, column] = (system[row, column] - dot(done, system[row])) / pivot
    for row in range(size):
        values[row] = (values[row] - dot(system[row, :row], values)) / system[row, row]
    for row in range(size - 1, -1, -1):
        values[row] = value = values[row] / system[row, row]
        for column in range(row):
            values[column] -= value * system[row, column]


@kernel
def _descend(
    table: np.ndarray,
    own: np.ndarray,
    neighbours: np.ndarray,
    slots: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
    seeds: np.ndarray,
) -> None:
    scratch = np.empty((len(table), (neighbours.shape[2] + 1) * table[:, 2].max()), np.float32)
    for word in range(len(own)):
        weights = out[starts[word] : starts[word + 1]]
        np.random.seed(seeds[word])
        # Uniform, but scaled to sum to about one: 100 steps of 0.01 could not undo a sum of k / 2.
        weights[:] = np.random.random(len(weights)) * 2 / len(weights)
        sources = np.flatnonzero(own[word] >= 0)
        gathered = [_gather(_source(table, s), own[word, s], neighbours[word, s], scratch[s]) for s in sources]
        squares, gradient = np.full(len(weights), 1e-12, np.float32), np.empty(len(weights), np.float32)
        for _ in range(_STEPS):
            gradient[:] = 0
            for number in range(len(sources)):
                local = gathered[number]
                places = slots[word, sources[number], : len(local) - 1]
                if len(places):
                    slopes = local[:-1] @ (weights[places] @ local[:-1] - local[-1])
                    for place in range(len(places)):
                        gradient[places[place]] += 2 * slopes[place]
            for place in range(len(weights)):
                squares[place] += gradient[place] ** 2
                weights[place] -= _LEARNING_RATE * gradient[place] / np.sqrt(squares[place])
