"""Each export format, against the tool that reads it."""

import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from isal import igzip
from safetensors import safe_open

from llme_dask.errors import LlmeError
from llme_dask.formats import Batch, write_vectors
from tests.formats.reading import VECTORS, WORDS, assert_reads, read, saved

NAMES = ["v.parquet", "v.vec", "v.txt.gz", "v.bin", "v.npy", "v.safetensors", "v.tsv"]
AWKWARD = ["new york", "line\nbreak", "new_york", "salt marsh"]
RANDOM = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def write(path, words=WORDS, vectors=RANDOM, **options):
    warnings = []
    batches = [Batch(words[:1], vectors[:1]), Batch(words[1:], vectors[1:])]
    write_vectors(str(path), batches, warn=warnings.append, **options)
    return warnings


@pytest.mark.parametrize("name", ["v.vec", "v.txt.gz", "v.bin", "v.bin.bz2"])
def test_gensim_loads_it_and_a_real_word_wins_its_spelling(name, tmp_path):
    from gensim.models import KeyedVectors

    warnings = write(tmp_path / name, AWKWARD)
    table = KeyedVectors.load_word2vec_format(str(tmp_path / name), binary=".bin" in name)
    assert table.index_to_key == ["new_york", "salt_marsh"]
    np.testing.assert_array_equal(table.vectors, RANDOM[2:])
    assert [warning.rpartition("such as ")[2] for warning in warnings] == [repr(AWKWARD[n]) for n in (0, 1, 3)]


def test_spacy_init_vectors_loads_it_with_spaces(tmp_path):
    import spacy
    from spacy.cli.init_pipeline import init_vectors_cli

    write(tmp_path / "v.vec", AWKWARD, spaces="keep")
    init_vectors_cli("xx", tmp_path / "v.vec", tmp_path / "model", -1, 0, "default", None, False, None, "ORTH")
    vocab = spacy.load(tmp_path / "model").vocab
    np.testing.assert_array_equal([vocab.get_vector(AWKWARD[n]) for n in (0, 2, 3)], RANDOM[[0, 2, 3]])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_numpy_safetensors_and_pyarrow_load_it(dtype, tmp_path):
    for name in ("v.npy", "v.tsv", "v.safetensors", "v.parquet"):
        assert write(tmp_path / name, float16=dtype is np.float16) == []
    with safe_open(tmp_path / "v.safetensors", "numpy") as file:
        tensor, words = file.get_tensor("embeddings"), json.loads(file.metadata()["words"])
    table = pq.read_table(tmp_path / "v.parquet")
    lists = [(tmp_path / name).read_text("utf-8").splitlines() for name in ("v.words.txt", "v.metadata.tsv")]
    assert [words, table["word"].to_pylist(), *lists] == [WORDS] * 4
    tabs = np.loadtxt(tmp_path / "v.tsv", dtype, delimiter="\t")
    for vectors in (tensor, np.stack(table["vector"].to_numpy()), np.load(tmp_path / "v.npy"), tabs):
        np.testing.assert_array_equal(vectors, RANDOM.astype(dtype), strict=True)


@pytest.mark.parametrize("name", NAMES)
def test_a_failure_leaves_the_old_file_and_nothing_else(name, tmp_path):
    def batches():
        yield Batch(WORDS, VECTORS)
        raise KeyboardInterrupt

    path = saved(tmp_path, name, "old")
    with pytest.raises(KeyboardInterrupt):
        write_vectors(str(path), batches())
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("v.xlsx", {}, "must end in"),
        ("v.parquet.gz", {}, "must end in"),
        ("absent/v.vec", {}, "does not exist"),
        ("v.bin", {"float16": True}, "only float32"),
        ("v.bin", {"spaces": "keep"}, "cannot hold a word with a space"),
        ("v.npy", {"float16": True, "vectors": VECTORS * 1e5}, "not a finite number in float16"),
        (
            "v.vec",
            {"fixed_rows": lambda: 4, "spaces": "skip", "words": ["a", "b c", "d", "e"]},
            "later rows would move",
        ),
        ("v.vec", {"spaces": "skip", "words": ["a b", "c d", "e f", "g h"]}, "none of the words"),
    ],
)
def test_refusals(name, options, cause, tmp_path):
    with pytest.raises(LlmeError, match=cause):
        write(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_spaces_can_be_kept(tmp_path):
    warnings = write(tmp_path / "v.vec", [" ", "a b", "route 9", "c "], spaces="keep")
    assert_reads(tmp_path / "v.vec", [" ", "a b"], RANDOM[:2])
    assert len(warnings) == 2


@pytest.mark.parametrize("name", NAMES)
@settings(derandomize=True, max_examples=50, deadline=None)
@given(data=st.data())
def test_any_word_comes_back_unchanged_or_is_reported(name, data, tmp_path_factory):
    letters = st.one_of(st.characters(codec="utf-8"), st.sampled_from(' \t\r\n\0",;|.-_09e#\ufeff\x85\u2028'))
    words = [*data.draw(st.lists(st.text(letters, min_size=1, max_size=5), max_size=8, unique=True)), "ordinary"]
    values = st.floats(width=32, allow_nan=False, allow_infinity=False).filter(bool)
    vectors = data.draw(arrays(np.float32, (len(words), data.draw(st.integers(1, 5))), elements=values))
    path = tmp_path_factory.mktemp("round-trip") / name
    warnings = write(path, words, vectors, spaces="skip")
    found, found_vectors, read_warnings = read(path)
    assert found == [word for word in words if word in found]
    np.testing.assert_array_equal(found_vectors, vectors[[words.index(word) for word in found]])
    lost = set(words) - set(found)
    assert (bool(lost), read_warnings) == (bool(warnings), [])
    assert all(set(word) & set(" \t\r\n\0\ufeff") or word.isspace() for word in lost)
    assert not lost or name not in ("v.parquet", "v.safetensors")


def test_what_a_killed_writer_left_goes_with_the_next_write(tmp_path):
    script = "import os, sys, numpy; from llme_dask.formats import *\n"
    script += "write_vectors(sys.argv[1], (os._exit(9) if n else Batch(['a'], numpy.ones((1, 2))) for n in (0, 1)))"
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "v[1].npy"]).returncode == 9
    assert list(tmp_path.iterdir())
    write(tmp_path / "v[1].npy")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["v[1].npy", "v[1].words.txt"]


def test_a_compressor_never_gets_so_much_that_ctrl_c_must_wait(tmp_path, monkeypatch):
    sizes, real = [], igzip.GzipFile.write
    monkeypatch.setattr(igzip.GzipFile, "write", lambda file, data: sizes.append(len(data)) or real(file, data))
    words, vectors = [f"w{n}" for n in range(200)], np.random.default_rng(0).normal(size=(200, 300))
    write(tmp_path / "v.vec.gz", words, vectors)
    assert max(sizes) <= 1 << 16 < sum(sizes)
    assert_reads(tmp_path / "v.vec.gz", words, vectors)
