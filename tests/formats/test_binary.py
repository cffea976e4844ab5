"""Binary formats, each written by the library that it belongs to."""

import gzip
import json
import pickle
import struct
import sys
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save_file

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats import check_readable, fingerprint
from tests.formats.reading import VECTORS, WORDS, as_text, assert_reads, read, refusal, saved

COLUMNS = {f"d{n}": VECTORS[:, n] for n in range(3)}
SENTENCES = [["fern", "moss", "café", "horsetail", "a"]] * 5


@pytest.mark.parametrize(
    "columns",
    [
        {"vector": VECTORS.tolist(), "token": pa.array(WORDS).dictionary_encode(), "pos": ["n"] * 4, "id": range(4)},
        {"w": pa.array(WORDS, pa.large_string()), "v": pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), 3)},
        {"w": [word.encode() for word in WORDS], "v": pa.array(list(VECTORS.astype(np.float16)))},
        {**COLUMNS, "__index_level_0__": WORDS},
    ],
)
def test_parquet(columns, tmp_path):
    pq.write_table(pa.table(columns), tmp_path / "v.parquet", row_group_size=3)
    assert_reads(tmp_path / "v.parquet")
    assert_reads(saved(tmp_path, "v.parquet.gz", gzip.compress((tmp_path / "v.parquet").read_bytes())))


def test_a_count_in_parquet_is_not_a_dimension(tmp_path):
    pq.write_table(pa.table({"word": WORDS, "occurrences": [9, 8, 7, 6], **COLUMNS}), tmp_path / "v.parquet")
    assert_reads(tmp_path / "v.parquet", warns="'occurrences'")


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"v": [[1.0, 2.0], [1.0]]}, "row 2: the row has 1 values where 2"),
        ({"v": [[1.0, 2.0], None]}, "row 2: the row has 0 values where 2"),
        ({"v": [[1.0, 2.0], [1.0, None]]}, "row 2: a value of 'b' is not a finite number"),
        ({"u": [[1.0], [2.0]], "v": [[1.0], [2.0]]}, "choose one of 'u', 'v' with --vector-column"),
        ({"x": ["c", "d"], "v": [[1.0], [2.0]]}, "cannot tell which column has the words"),
    ],
)
def test_bad_parquet(columns, cause, tmp_path):
    pq.write_table(pa.table({"w": ["a", "b"], **columns}), tmp_path / "v.parquet")
    assert cause in refusal(tmp_path / "v.parquet")


@pytest.mark.parametrize("matrix", [VECTORS, np.asfortranarray(VECTORS), VECTORS.astype(">f8")])
def test_npy(matrix, tmp_path):
    np.save(path := tmp_path / "v.npy", matrix)
    assert "--word-list" in refusal(path)
    assert_reads(path, word_list=saved(tmp_path, "w.json", json.dumps({w: WORDS.index(w) for w in sorted(WORDS)})))
    assert "3 lines, but there are 4 vectors" in refusal(path, word_list=saved(tmp_path, "w.txt", "a\nb\nc\n"))
    saved(tmp_path, "v.words.txt", "\r\n".join(WORDS) + "\r\n\r\n")
    assert_reads(path)
    assert "truncated" in refusal(saved(tmp_path, "v.npy", path.read_bytes()[:-4]))


def test_text_of_bare_numbers_takes_a_word_list(tmp_path):
    np.savetxt(tmp_path / "v.txt", VECTORS)
    assert_reads(tmp_path / "v.txt", word_list=saved(tmp_path, "w.txt", "\n".join(WORDS)))


def test_npz(tmp_path):
    np.savez_compressed(path := tmp_path / "v.npz", vocab=WORDS, vectors=VECTORS, other=-VECTORS)
    assert "--tensor" in refusal(path)
    assert_reads(path, tensor="vectors")
    np.savez(path, vocab=np.array(WORDS, object), vectors=VECTORS)
    assert "--allow-pickle" in refusal(path)
    assert_reads(path, allow_pickle=True)


def test_safetensors(tmp_path):
    save_file({"bias": np.ones(5), "table": VECTORS.astype(np.float16)}, path := tmp_path / "v.safetensors")
    assert_reads(path, word_list=(words := saved(tmp_path, "w.txt", "\n".join(WORDS))))
    header = json.dumps({"t": {"dtype": "BF16", "shape": [4, 3], "data_offsets": [0, 24]}}).encode()
    upper_halves = VECTORS.view("<u2")[:, 1::2].tobytes()
    assert_reads(saved(tmp_path, "b.bin", struct.pack("<Q", len(header)) + header + upper_halves), word_list=words)


def test_the_name_bin_decides_nothing(tmp_path):
    from gensim.models import KeyedVectors

    assert_reads(saved(tmp_path, "text.bin", "4 3\n" + as_text()))
    table = KeyedVectors(3)
    table.add_vectors(WORDS, VECTORS)
    table.save_word2vec_format(str(tmp_path / "binary.vec"), binary=True)
    assert_reads(tmp_path / "binary.vec")
    table.save(str(tmp_path / "pickle.bin"))
    assert_reads(tmp_path / "pickle.bin", allow_pickle=True)
    assert "but the file is gensim" in refusal(tmp_path / "pickle.bin", format="word2vec-binary")


def word2vec_binary(words, vectors, end=b""):
    records = (b"%b %b%b" % (word.encode(), row.tobytes(), end) for word, row in zip(words, vectors, strict=True))
    return b"%d %d\n" % vectors.shape + b"".join(records)


@pytest.mark.parametrize("end", [b"", b"\n"])
@pytest.mark.parametrize("dtype", ["<f2", "<f4", "<f8"])
@pytest.mark.parametrize("count", [4, 300])
def test_word2vec_binary_of_any_precision(count, dtype, end, tmp_path):
    words, vectors = [f"w{n}" for n in range(count)], np.random.default_rng(0).normal(size=(count, 12)).astype(dtype)
    assert_reads(saved(tmp_path, "v.bin", word2vec_binary(words, vectors, end)), words, vectors)


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_word2vec_binary_with_spaces_in_its_words(end, tmp_path, monkeypatch):
    monkeypatch.setattr("llme_dask.formats.readers.word2vec.BLOCK_BYTES", 999)
    random = np.random.default_rng(0)
    tails = ["", "", " a", " of", " car", " york", " de la crème", "  two", " "]
    words = [" ", *(f"w{n}{random.choice(tails)}" for n in range(3000))]
    vectors = random.normal(size=(len(words), 16)).astype(np.float32)
    assert_reads(saved(tmp_path, "v.bin", word2vec_binary(words, vectors, end)), words, vectors)


def test_damaged_word2vec_binary(tmp_path):
    too_wide = word2vec_binary(WORDS, np.hstack([VECTORS, VECTORS[:, :1]])).replace(b"4 4", b"4 3", 1)
    assert "record 2: binary data stands where a word should" in refusal(saved(tmp_path, "v.bin", too_wide))
    assert "cannot hold" in refusal(saved(tmp_path, "v.bin", b"99999999999 300\na " + bytes(5 << 20)))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).touch, (self.path,)


@pytest.mark.parametrize("name", ["v.bin", "v.kv", "v.vec"])
def test_a_pickle_is_not_opened_unasked(name, tmp_path):
    path = saved(tmp_path, name, pickle.dumps(Trap(tmp_path / "ran")))
    assert "--allow-pickle" in refusal(path)
    with pytest.raises(LlmeError, match="--allow-pickle"):
        check_readable(Source(path=path))
    assert not (tmp_path / "ran").exists()
    assert "not a gensim model" in refusal(path, allow_pickle=True)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["v.model", "v.model.gz"])
def test_gensim_model_with_arrays_beside_it(name, tmp_path):
    from gensim.models import Word2Vec

    model = Word2Vec(SENTENCES, vector_size=4, min_count=1, workers=1)
    model.save(str(path := tmp_path / name), sep_limit=0)
    assert_reads(path, model.wv.index_to_key, model.wv.vectors, allow_pickle=True)
    before = fingerprint(source := Source(path=path, allow_pickle=True))
    next(tmp_path.glob("*.wv.vectors.np?")).unlink()
    assert fingerprint(source) != before
    assert "is missing" in refusal(path, allow_pickle=True)


@pytest.mark.parametrize("max_n", [0, 5])
def test_fasttext(max_n, tmp_path, monkeypatch):
    from gensim.models.fasttext import FastText, save_facebook_model

    model = FastText(SENTENCES, vector_size=4, min_count=1, bucket=50, max_n=max_n, workers=1)
    save_facebook_model(model, str(path := tmp_path / "v.bin"))
    for file in (path, saved(tmp_path, "v.bin.gz", gzip.compress(path.read_bytes()))):
        words, vectors, _ = read(file)
        assert words == model.wv.index_to_key
        np.testing.assert_allclose(vectors, model.wv.vectors, atol=1e-7)
    for length in (20, 110, 230):
        assert "truncated" in refusal(saved(tmp_path, "cut.bin", path.read_bytes()[:length]))
    monkeypatch.setitem(sys.modules, "gensim.models.fasttext", None)
    assert "pip install 'llme-dask[gensim]'" in refusal(path)


def test_fasttext_from_before_it_had_a_magic_number():
    from gensim.models.fasttext import load_facebook_vectors
    from gensim.test.utils import datapath

    expected = load_facebook_vectors(path := datapath("lee_fasttext.bin"))
    words, vectors, _ = read(path)
    assert words == expected.index_to_key
    np.testing.assert_allclose(vectors, expected.vectors, atol=1e-6)


@pytest.mark.parametrize("min_n", [1, 3])
def test_fasttext_hashes_a_words_own_bytes(min_n, tmp_path):
    from gensim.models.fasttext import FastText, ft_hash_bytes, save_facebook_model

    model = FastText(SENTENCES, vector_size=4, min_count=1, bucket=50, min_n=min_n, max_n=3, workers=1)
    save_facebook_model(model, str(path := tmp_path / "v.bin"), encoding="latin-1")
    words, vectors, _ = read(path, encoding="latin-1")
    ngrams = "<ca caf afé fé>" + " c a f é <c ca af fé é>" * (min_n == 1)
    rows = model.wv.vectors_ngrams[[ft_hash_bytes(ngram.encode("latin-1")) % 50 for ngram in ngrams.split()]]
    own = model.wv.vectors_vocab[model.wv.key_to_index["café"]]
    np.testing.assert_allclose(vectors[words.index("café")], np.mean([own, *rows], axis=0), atol=1e-7)


@pytest.mark.parametrize("name", ["v.tar", "v.tar.gz", "v.tgz"])
def test_tar_members(name, tmp_path):
    with tarfile.open(path := tmp_path / name, "w" if name == "v.tar" else "w:gz") as archive:
        archive.add(saved(tmp_path, "README", "About"), "data/README")
        archive.add(saved(tmp_path, "v.txt", as_text()), "data/v.txt")
    assert_reads(path)
    assert_reads(path, member="data/v.txt")
    assert Source(path=path).name == "v"
    assert "truncated" in refusal(saved(tmp_path, f"cut{name}", path.read_bytes()[:100]))


def test_zip_members(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "v.zip", "w") as archive:
        for name in ("__MACOSX/._v.txt", "README.md", "data/"):
            archive.writestr(name, "")
        archive.writestr("data/v.txt.gz", gzip.compress(as_text().encode()))
    assert_reads(path)
    assert_reads(path, member="v.txt.gz")
    assert "no single member 'w.txt'" in refusal(path, member="w.txt")
    assert "truncated" in refusal(saved(tmp_path, "cut.zip", path.read_bytes()[:-30]))
    assert "must end in .gz" in refusal(saved(tmp_path, "v.txt", gzip.compress(as_text().encode())))
