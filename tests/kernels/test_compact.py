import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from llme_dask.kernels.compact import compact_centred_rows, compact_rows, expanded_rows, unit_sum


def unit(rows):
    rows = rows.astype(np.float64)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**31), st.integers(1, 70), st.sampled_from([1e-40, 1e-20, 1, 1e37]))
def test_rows_of_any_size_come_within_half_a_step_of_float64(seed, dim, size):
    rows = (np.random.default_rng(seed).standard_normal((9, dim)) * size).astype(np.float32)
    rows[3] = 0
    mean = unit(rows).mean(axis=0)
    np.testing.assert_allclose(unit_sum(rows), 9 * mean, atol=1e-12)
    np.testing.assert_allclose(compact_rows(rows), 32767 * unit(rows), atol=0.501)
    np.testing.assert_allclose(compact_centred_rows(rows, mean), 32767 * unit(unit(rows) - mean), atol=0.501)
    np.testing.assert_allclose(expanded_rows(compact_rows(rows)), unit(rows), atol=1e-4)


def test_a_row_equal_to_the_mean_stays():
    assert compact_centred_rows(np.float32([[3, 4]]), np.array([0.6, 0.8])).tolist() == [[19660, 26214]]
