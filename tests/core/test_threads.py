import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from llme_dask.formats.arrays import npy_header
from llme_dask.formats.word_lists import read_word_list
from llme_dask.store import Folder


@pytest.fixture
def switching_threads_during_collections():
    def let_others_run(phase, info):
        time.sleep(1e-5)

    thresholds = gc.get_threshold()
    gc.set_threshold(1, 10**6, 10**6)
    gc.callbacks.append(let_others_run)
    yield
    gc.callbacks.remove(let_others_run)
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
def test_threads_read_npy_headers_together(tmp_path, count_of, switching_threads_during_collections):
    np.save(tmp_path / "words.npy", np.array(["a", "b", "c"]))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_of, [tmp_path / "words.npy"] * 40)) == [3] * 40
