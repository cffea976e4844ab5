import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from llme_dask.kernels import byte_products, eigen
from llme_dask.kernels.axes import principal_axes
from llme_dask.kernels.byte_products import quantise
from llme_dask.kernels.cells import assign_cells, build_cells
from llme_dask.kernels.neighbour_ridge import interpolate, ridge_weights
from llme_dask.kernels.recall import tune_reach
from llme_dask.kernels.rows import row_ranges, to_int16, unit_rows
from llme_dask.kernels.search import cell_neighbours, exact_neighbours, nearer_than, scanned_neighbours
from llme_dask.kernels.sparse_product import ByColumn, add_local_term
from llme_dask.kernels.vocabulary import common_first, in_frequency_order, length_counts, rarities
from llme_dask.kernels.weights import (
    SparseWeights,
    attested_entries,
    distinct_neighbours,
    papers_entries,
    reconstruction_weights,
)
from tests.support import make_tables

quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**31)


def random_unit(seed, count, dim):
    return unit_rows(np.random.default_rng(seed).standard_normal((count, dim)))


def brute_force(vectors, k):
    scores = vectors.astype(np.float64) @ vectors.T
    np.fill_diagonal(scores, -np.inf)
    return np.argsort(-scores, axis=1, kind="stable")[:, :k], scores


def cells_of(vectors, count, rows=None):
    cells_of_row = assign_cells(vectors, vectors[:count], np.random.default_rng(0))
    return build_cells(vectors, np.arange(len(vectors)) if rows is None else rows, cells_of_row)


@quick
@given(seeds, st.integers(1, 40), st.integers(1, 100), st.integers(1, 70))
def test_byte_products_are_exact_on_every_path(seed, queries, words, dim):
    left, right = quantise(random_unit(seed, queries, dim))[0], quantise(random_unit(seed + 1, words, dim))[0]
    panels, chosen = byte_products.pack(right), np.random.default_rng(seed).permutation(queries)
    for products in {byte_products.products, byte_products.blas_products}:
        out = np.empty((40, len(panels) * byte_products.PANEL), np.float32)
        products(left, byte_products.shifts_of(left), chosen, panels, out)
        np.testing.assert_array_equal(out[:queries, :words], left[chosen].astype(int) @ right.T.astype(int))


@pytest.mark.parametrize("dim", [1, 2, 3, 5, 12, 50, 300, 4096, 65536])
def test_byte_products_do_not_overflow_on_the_worst_rows(dim):
    columns = np.arange(dim)
    shapes = [columns >= 0, columns % 4 < 2, columns % 4 >= 2, columns < 2, columns < 10, columns % 2 - 0.5]
    vectors = np.vstack([*shapes, random_unit(0, 2, dim)]).astype(np.float32)
    codes, scales = quantise(vectors := np.vstack([vectors, -vectors]))
    assert (np.abs(codes[:, :dim] - vectors / scales[:, None]) <= 0.501).all()
    out = np.empty((len(codes), byte_products.PANEL), np.float32)
    byte_products.products(codes, byte_products.shifts_of(codes), np.arange(len(codes)), byte_products.pack(codes), out)
    np.testing.assert_array_equal(out[:, : len(codes)], codes.astype(int) @ codes.T.astype(int))


def test_rows_of_float64_are_rounded_to_bytes_too():
    vectors = random_unit(0, 20, 8).astype(np.float64)
    codes, scales = quantise(vectors)
    np.testing.assert_allclose(codes * scales[:, None], vectors, atol=0.01)


@quick
@given(seeds, st.integers(2, 1500), st.integers(2, 20), st.integers(1, 30))
def test_exact_search_matches_sorting(seed, count, dim, k):
    vectors, k = random_unit(seed, count, dim), min(k, count - 1)
    truth, scores = brute_force(vectors, k)
    found = exact_neighbours(vectors, np.arange(count, dtype=np.int32), vectors, k)
    np.testing.assert_allclose(np.take_along_axis(scores, found, 1), np.take_along_axis(scores, truth, 1), atol=1e-6)


def test_ties_go_to_the_lower_row_and_never_to_the_word_itself():
    vectors, rows = np.tile(np.float32([1, 0]), (200, 1)), np.arange(3, dtype=np.int32)
    expected = [[1, 2, 3], [0, 2, 3], [0, 1, 3]]
    assert exact_neighbours(vectors[rows], rows, vectors, 3).tolist() == expected
    assert cell_neighbours(vectors[rows], rows, vectors, 3, cells_of(vectors, 4), 1.5).tolist() == expected


def test_many_neighbours_are_the_nearest_in_order():
    vectors = np.random.default_rng(0).integers(-4, 5, (9000, 6)).astype(np.float32)  # with exact ties
    rows, products = np.arange(0, 9000, 30, dtype=np.int32), vectors[::30] @ vectors.T
    products[np.arange(300), rows] = -np.inf
    expected = np.argsort(-products, axis=1, kind="stable")[:, :400]
    np.testing.assert_array_equal(exact_neighbours(vectors[rows], rows, vectors, 400), expected)


def test_every_row_above_a_floor_is_found():
    vectors = unit_rows(np.random.default_rng(0).standard_normal((700, 40)))
    rows, cosines = np.arange(100, 700, dtype=np.int32), vectors[:200] @ vectors[100:].T
    cosines[np.arange(100, 200), np.arange(100)] = -1  # a query's own row
    floors = np.float32(np.linspace(0.35, 0.6, 200))
    found = nearer_than(floors, vectors[:200], np.arange(200, dtype=np.int32), vectors, rows, 30)
    for own, line, floor in zip(found, cosines, floors, strict=True):
        assert set(rows[line > floor]) <= set(own[own >= 0]) <= set(rows[line > floor - 0.03])


@pytest.mark.parametrize("target", [0.8, 0.97])
def test_refined_search_meets_its_target_outside_the_sample(target):
    vectors = unit_rows(make_tables(14_000, [40], share=1)[0][1] - 1)
    cells, rows = cells_of(vectors, 100), np.arange(len(vectors))
    own = rows[::5].astype(np.int32)
    truth = exact_neighbours(vectors[own], own, vectors, 20)
    tunings = [tune_reach(vectors, rows, cells, 20, target, seed) for seed in range(10)]
    found = [cell_neighbours(vectors[own], own, vectors, 20, cells, tuning.effort) for tuning in tunings]
    recalls = np.array([(each[:, :, None] == truth[:, None]).any(axis=2).mean() for each in found])
    # The margin is two standard errors, so about one sample in forty falls just short.
    assert (recalls >= target).sum() >= 9
    assert target - 0.005 < recalls.min() <= recalls.max() < 1
    assert recalls.mean() == pytest.approx(np.mean([tuning.recall for tuning in tunings]), abs=0.01)


def test_cell_search_keeps_to_its_words_and_ignores_the_other_queries():
    vectors, rows = random_unit(0, 3000, 16), np.arange(1, 3000, 2, dtype=np.int32)
    cells = cells_of(vectors, 60, np.arange(0, 3000, 2))
    together = cell_neighbours(vectors[rows], rows, vectors, 80, cells, 0.5)
    assert (together % 2 == 0).all()
    assert all(len(set(row)) == 80 for row in together)
    np.testing.assert_array_equal(
        cell_neighbours(vectors[rows[7:9]], rows[7:9], vectors, 80, cells, 0.5), together[7:9]
    )


def test_a_word_with_two_topics_is_found_from_either_and_listed_once():
    topics = np.eye(16, dtype=np.float32)[:4]
    vectors = unit_rows(np.repeat(topics, 50, axis=0) + 0.5 * random_unit(0, 200, 16))
    vectors = np.vstack([vectors, unit_rows(topics[:1] + 0.9 * topics[1:2])])
    cells = build_cells(vectors, np.arange(201), assign_cells(vectors, topics, np.random.default_rng(0)))
    none = np.full(2, -1, np.int32)
    in_own_cell = cell_neighbours(topics[:2], none, vectors, 40, cells, 0.1)
    assert (in_own_cell // 50 == [[0], [1]]).all()
    assert (cells.rows == 200).sum() == 2
    between = unit_rows(topics[:2] + 0.7 * topics[1::-1])
    for found in (cell_neighbours(between, none, vectors, 40, cells, reach) for reach in (0.1, 50)):
        assert found[:, 0].tolist() == [200, 200]
        assert all(len(set(row)) == 40 for row in found)


VOTES = np.float32([1, 0.25])


def weights_problem(seed, k, count=260):
    """Three words; the second lacks a source, and the second source gives fewer neighbours."""
    rng, sources = np.random.default_rng(seed), [random_unit(seed, count, 7), random_unit(seed + 1, count, 11)]
    own = np.int32([[0, 0], [1, -1], [2, 2]])
    listed = np.int32([[3 + rng.permutation(count - 3)[:k] for _ in sources] for _ in own])
    listed[1, 1] = listed[:, 1, k // 2 + 1 :] = -1
    return sources, own, listed


def solve(sources, own, listed, seeds):
    rows, entries = distinct_neighbours(listed, VOTES)
    reconstruction_weights(sources, VOTES, own, listed, entries, seeds, rows.weights)
    return rows


def stacked(sources, own, listed, columns):
    """One word's problem as plain least squares."""
    have = [number for number, row in enumerate(own) if row >= 0]
    design = np.vstack([VOTES[n] ** 0.5 * sources[n][columns].T * np.isin(columns, listed[n]) for n in have])
    return design.astype(float), np.concatenate([VOTES[n] ** 0.5 * sources[n][own[n]] for n in have])


@quick
@given(seeds, st.sampled_from([1, 2, 9, 50, 220, 300]), st.sampled_from([np.array, to_int16]))
def test_exact_weights_match_least_squares(seed, k, stored):
    sources, own, listed = weights_problem(seed, k)
    solved = solve([stored(rows) for rows in sources], own, listed, None)
    for word in range(len(own)):
        span = slice(*solved.starts[word : word + 2])
        columns = np.unique(listed[word][listed[word] >= 0])
        counts = VOTES @ [np.isin(columns, each) for each in listed[word]]
        design, target = stacked(sources, own[word], listed[word], columns)
        expected = np.linalg.lstsq(np.vstack([design, np.eye(len(columns))]), np.r_[target, 0 * columns])[0]
        assert (solved.columns[span].tolist(), solved.votes[span].tolist()) == (columns.tolist(), counts.tolist())
        np.testing.assert_allclose(solved.weights[span], expected, atol=1e-4)


@pytest.mark.parametrize("k", [9, 60])
def test_adagrad_takes_the_papers_hundred_steps(k):
    sources, own, listed = weights_problem(0, k)
    solved = solve([to_int16(rows) for rows in sources], own, listed, np.arange(3))
    for word in range(len(own)):
        span = slice(*solved.starts[word : word + 2])
        design, target = stacked(sources, own[word], listed[word], solved.columns[span])
        weights, squares = np.random.RandomState(word).random_sample(design.shape[1]) * 2 / design.shape[1], 0
        for _ in range(100):
            gradient = 2 * design.T @ (design @ weights - target)
            squares += gradient**2
            weights -= 0.01 * gradient / np.sqrt(squares)
        np.testing.assert_allclose(solved.weights[span], weights, atol=1e-4)


def test_identical_neighbours_share_their_weight():
    vectors = np.tile(np.float32([1, 0]), (5, 1))
    weights = ridge_weights(vectors[:1], vectors, np.array([[4, 2, 1]]), 1.0)
    np.testing.assert_allclose(weights, [[0.25] * 3], atol=1e-6)


@quick
@given(seeds, st.integers(1, 40), st.integers(0, 25), st.sampled_from([0.01, 0.1, 1.0]))
def test_interpolation_is_ridge_regression_on_the_neighbours(seed, dim, k, ridge):
    rng = np.random.default_rng(seed)
    vectors = random_unit(seed, 30, dim)
    queries = random_unit(seed + 1, 700, dim)
    queries[0] = 0
    values = rng.standard_normal((30, 3), np.float32)
    neighbours = rng.random((700, 30)).argsort(axis=1)[:, :k]
    near = vectors[neighbours].astype(float)
    weights = np.linalg.solve(near @ near.mT + ridge * np.eye(k), near @ queries[:, :, None])
    expected = (weights.mT @ values[neighbours])[:, 0]
    np.testing.assert_allclose(interpolate(queries, vectors, neighbours, values, ridge), expected, atol=2e-3)


def test_principal_axes_are_the_right_singular_vectors_with_fixed_signs():
    rows = np.random.default_rng(0).standard_normal((50, 6))
    _, singular_values, right = np.linalg.svd(rows)
    squares, axes = principal_axes(rows.T @ rows, 4)
    np.testing.assert_allclose(squares, singular_values[:4] ** 2)
    np.testing.assert_allclose(np.abs(right[:4] @ axes), np.eye(4), atol=1e-9)
    assert (axes.max(axis=0) > -axes.min(axis=0)).all()


def test_normalising_by_hand_with_a_sum_of_zero():
    rows = SparseWeights(np.array([0, 2, 4]), np.arange(4), np.float32([1, 3, 0, 0]), np.float32([2, 1, 3, 1]))
    np.testing.assert_allclose(attested_entries(rows, np.float32([3, 2, 1, 1])), [0.6, 0.4, 0.75, 0.25])
    np.testing.assert_allclose(papers_entries(rows, rescale=False), [0.5, 0.75, 1.5, 0.5])
    np.testing.assert_allclose(papers_entries(rows, rescale=True), [0.4, 0.6, 0.75, 0.25])


@quick
@given(seeds, st.integers(2, 90), st.sampled_from([1, 5, 16, 32, 48, 80, 135]))
def test_local_term_matches_dense_algebra(seed, count, width):
    rng = np.random.default_rng(seed)
    dense = (rng.standard_normal((count, count)) * (rng.random((count, count)) < 0.2)).astype(np.float32)
    importance, panel = rng.random(count, np.float32), rng.standard_normal((count, width), np.float32)
    total = np.ones_like(panel)
    for rows in row_ranges(count, 17):
        part = sparse.csr_array(dense[rows])
        add_local_term(rows, ByColumn.of(part.indptr, part.indices, part.data), importance, panel, total)
    local = np.eye(count) - dense
    np.testing.assert_allclose(total, 1 + local.T @ (importance[:, None] * (local @ panel)), atol=1e-3)


def test_unit_rows_survive_extreme_scales():
    np.testing.assert_allclose(unit_rows(np.float32([[3e30, 4e30], [3e-30, 4e-30]])), [[0.6, 0.8]] * 2, rtol=1e-6)


def test_frequency_order_is_told_from_shuffled_and_sorted():
    rng = np.random.default_rng(0)
    lengths = 1 + rng.poisson(np.log(np.arange(3000) + 2))
    counts = length_counts(lengths)
    assert in_frequency_order(lengths, counts, 0.5)
    assert not in_frequency_order(rng.permutation(lengths), counts, 0.5)
    assert not in_frequency_order(lengths, counts, 1.0)


def test_a_cased_word_is_not_marked_down_by_an_uncased_source():
    words = ["lone", "rare", "Paris", "paris", "the", "both", "sign"]
    cased = [-1, 900, 10, 800, 0, -1, -1]
    uncased = [-1, 900, -1, 10, 0, -1, 20]
    shuffled = [[0, -1, -1, -1, -1, 1, -1], [-1, -1, -1, -1, -1, 0, -1]]
    lower_case = np.array([words.index(word.lower()) for word in words])
    rarity = rarities(np.array([cased, uncased]).T, lower_case, np.array([901, 901]))
    source_counts = (np.array([cased, uncased, *shuffled]) >= 0).sum(axis=0)
    order = common_first(rarity, source_counts, first_seen=np.arange(len(words)))
    assert [words[row] for row in order] == ["the", "Paris", "paris", "sign", "rare", "both", "lone"]


def test_a_block_that_is_far_off_is_not_taken_for_converged_because_its_last_value_is_huge():
    """Unscaled weights give a few huge eigenvalues. One of them is in the block, and the lowest ones are not."""
    values = np.r_[np.linspace(0.01, 1, 98), 50, 1000]
    block = np.zeros((100, 2))
    block[[97, 98], 0] = np.sqrt([0.98, 0.02])
    block[99, 1] = 1
    ritz = eigen.rayleigh_ritz(eigen.block_grams(block, values[:, None] * block, np.ones(100), precise=True))
    assert ritz.residuals[0] == pytest.approx(6.86)
    assert eigen.relative_error(ritz, slice(0, 1), np.ones(1), top=1000) == pytest.approx(1)


@pytest.mark.parametrize(("count", "k"), [(3000, 20), (7, 7)])
def test_a_scan_of_16_bit_rows_finds_the_neighbours_that_sorting_does(count, k):
    rows = unit_rows(np.random.default_rng(0).standard_normal((count + 100, 50)))
    queries, vectors = np.split(rows, [100])
    expected = np.argsort(-queries @ vectors.T, axis=1)[:, :k]
    assert np.mean(scanned_neighbours(queries, to_int16(vectors), k) == expected) > 0.98
