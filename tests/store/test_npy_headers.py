import gc
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
import pytest

from llme_dask.formats.containers.matrices import npy_header
from llme_dask.formats.tables.word_lists import read_word_list
from llme_dask.store import Folder, npy_headers


@contextmanager
def at_every_collection(action):
    thresholds, callback = gc.get_threshold(), lambda phase, info: action()
    gc.set_threshold(1, 10**6, 10**6)
    gc.callbacks.append(callback)
    try:
        yield
    finally:
        gc.callbacks.remove(callback)
        gc.set_threshold(*thresholds)


def header_shape(path):
    with path.open("rb") as stream:
        return npy_header(stream).shape


@pytest.mark.parametrize(
    "count_of",
    [
        lambda path: len(Folder(str(path.parent)).array("words", shared=False)),
        lambda path: header_shape(path)[0],
        lambda path: len(read_word_list(str(path), "utf-8")),
    ],
    ids=["stored", "source", "word list"],
)
def test_threads_read_npy_headers_together(tmp_path, monkeypatch, count_of):
    monkeypatch.setattr(npy_headers, "_parse_header", npy_headers._parse_header.__wrapped__)  # without its cache
    path, others, main = tmp_path / "words.npy", [], threading.current_thread()
    np.save(path, np.array(["a", "b", "c"]))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()

        def let_another_thread_read():
            if threading.current_thread() is main:
                others.append(pool.submit(count_of, path))
                wait(others[-1:], timeout=0.005)

        with at_every_collection(let_another_thread_read):
            assert count_of(path) == 3
    assert {other.result() for other in others} == {3}


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12, dtype=np.int16).reshape(3, 4),
        np.arange(12.0).reshape(3, 4).T,
        np.empty((0, 5), np.float32),
        np.array([(1.5, [1, 2])], [("scale", "<f4"), ("codes", "i1", (2,))]),
    ],
    ids=["by row", "by column", "empty", "records"],
)
def test_a_mapped_array_is_what_numpy_stored(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    mapped = Folder(str(tmp_path)).array("a")
    np.testing.assert_array_equal(mapped, array, strict=True)
    assert not mapped.flags.writeable


@pytest.mark.parametrize("kept_bytes", [0, 5, 60, 128, 128 + 79])
def test_a_cut_file_is_not_mapped(tmp_path, kept_bytes):
    path = tmp_path / "a.npy"
    np.save(path, np.arange(10.0))
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(OSError, match="cut short or damaged"):
        Folder(str(tmp_path)).array("a")


def test_a_file_of_objects_is_not_mapped(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, []], object))
    with pytest.raises(OSError, match="cut short or damaged"):
        Folder(str(tmp_path)).array("a")
