import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llme_dask.kernels.decimals import parse_lines


def parse(text, dim):
    raw = np.frombuffer(text.encode(), np.uint8)
    vectors, words = np.empty((text.count("\n"), dim), np.float32), np.empty_like(raw)
    size = parse_lines(raw, vectors, words)
    return None if size < 0 else (words[:size].tobytes().decode().splitlines(), vectors)


def bits_by_pyarrow(numbers):
    return pa.array(numbers).cast(pa.float32()).to_numpy().view(np.int32).tolist()


@pytest.mark.parametrize("form", ["%.5g", "%.6f", "%.4e", "%.9G", "%d"])
@pytest.mark.parametrize("end", ["\n", " \n", "\r\n", " \r\n"])
def test_common_files_are_parsed_to_the_bit(form, end):
    rng = np.random.default_rng(0)
    numbers = [form % value for value in rng.standard_normal(6000) * 10.0 ** rng.integers(-8, 5, 6000)]
    words, vectors = parse("".join(f"é{n} {' '.join(numbers[30 * n : 30 * n + 30])}{end}" for n in range(200)), 30)
    assert words == [f"é{n}" for n in range(200)]
    assert vectors.view(np.int32).ravel().tolist() == bits_by_pyarrow(numbers)


@settings(max_examples=1000, deadline=None, derandomize=True, database=None)
@given(
    st.text("0123456789.-+eE", max_size=8)
    | st.from_regex(r"-?[0-9]{0,12}\.?[0-9]{0,12}(e-?[0-9]{1,2})?", fullmatch=True)
)
def test_any_number_is_declined_or_read_as_pyarrow_reads_it(number):
    if parsed := parse(f"a {number} 1\n", 2):
        assert parsed[1].view(np.int32)[0].tolist() == bits_by_pyarrow([number, "1"])


@pytest.mark.parametrize(
    "line",
    ["", "a", "a 1", "a 1 2 3", "a 1  2", "a b 1 2", "a 1 2x", "a nan 1", "a\r 1 2", "a 1,5 2", "a 1 16777217.0"],
)
def test_other_lines_and_ties_are_declined(line):
    assert parse(f"first 1 2\n{line}\n", 2) is None
