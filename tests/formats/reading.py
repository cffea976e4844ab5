"""Short ways for these tests to read a file and to check what came."""

import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats import read_batches
from llme_dask.formats.tables.links import read_links
from llme_dask.formats.tables.texts import read_texts

INPUTS = Path(__file__).parent / "inputs"
WORDS = ["fern", "Moss", "café", "7"]
VECTORS = np.array([[0.5, -1.25, 2], [1.5, 0.25, -3], [-0.75, 4, 0.125], [2.5, -0.5, 1]], np.float32)


def read(path, **options):
    """Words, vectors and warnings."""
    warnings = []
    batches = list(read_batches(Source(path=str(path), **options), warnings.append))
    assert all(batch.vectors.dtype == np.float32 and len(batch.words) == len(batch.vectors) for batch in batches)
    return [word for batch in batches for word in batch.words], np.concatenate([b.vectors for b in batches]), warnings


def assert_reads(path, words=WORDS, vectors=VECTORS, warns=None, **options):
    """`warns` is part of the one warning that is expected."""
    found_words, found_vectors, warnings = read(path, **options)
    assert found_words == list(words)
    np.testing.assert_array_equal(found_vectors, np.asarray(vectors, np.float32))
    assert [warns in warning for warning in warnings] == [True] if warns else warnings == [], warnings


def refusal(path, **options):
    """The message, without the file's name, which it must start with."""
    with pytest.raises(LlmeError) as error:
        read(path, **options)
    assert str(error.value).startswith(f"{path}: ")
    return str(error.value).removeprefix(f"{path}: ")


def links_of(path, *options):
    return list(read_links(str(path), *options))


def texts_of(path, *options):
    return [text for batch in read_texts(str(path), *options) for text in batch]


def saved(folder, name, content):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def as_text(row="{} {} {} {}\n", words=WORDS, vectors=VECTORS):
    return "".join(row.format(word, *vector) for word, vector in zip(words, vectors.tolist(), strict=True))


@contextmanager
def serving(handler):
    """The address of a web server on this machine, which no proxy stands before."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
