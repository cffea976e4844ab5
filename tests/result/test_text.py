"""Raw texts, guessed vectors, and the exported model."""

import csv
import gzip
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from model2vec import StaticModel

import llme_dask
from llme_dask.cli import main
from llme_dask.result import guess, text
from llme_dask.result.text import TextEncoder, unit_sums, whitening
from tests.result.versions import STORED, random_table, write_version

NAMED = """the . , - ' my card top up top-up New_York new york card. c++ don't payment receive Paris
café हिन्दी ΟΔΟΣ e e-m money walked walking bright sun"""
NAMED = [*NAMED.split(), "two words"]
WORDS, VECTORS = random_table(1500, 48)
WORDS[: len(NAMED)] = NAMED
TEXTS = [
    "My top-up, the card-payment.",
    "NEW_YORK c++\tdon\u2019t\nw1400",
    "cafe\u0301 हिन्दी ΟΔΟΣ e-money top-up-card",
    "  ",
    "w100 " * 900 + "w200 " * 900,
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_version(tmp_path_factory.mktemp("version"), WORDS, VECTORS)


@pytest.fixture(scope="module")
def result(folder):
    return llme_dask.load(folder)


def llme(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.mark.parametrize(
    ("raw", "tokens"),
    [
        ("My top-up, the card.", "my top-up , the card ."),
        ("New_York top-down top-up-card", "new_york top - down top-up - card"),
        ("(C++) don\u2019t e-money", "( c++ ) don't e - money"),
        ("cafe\u0301 हिन्दी\u00a0two words", "café हिन्दी two words"),
    ],
)
def test_known_compounds_stay_whole(result, raw, tokens):
    assert result.text_encoder.vocabulary.tokenize(raw) == tokens.split()


def test_sums_match_a_plain_loop():
    rng = np.random.default_rng(0)
    table, lengths = rng.standard_normal((50, 7), np.float32), rng.integers(9, size=600)
    rows, starts = rng.integers(50, size=lengths.sum()), np.cumsum([0, *lengths])
    sums = np.array([table[each].sum(axis=0) for each in np.split(rows, starts[1:-1])])
    expected = sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-9)
    np.testing.assert_allclose(unit_sums(table, rows, starts), expected, atol=1e-5)


def test_whitening_evens_out_the_spread():
    rng = np.random.default_rng(0)
    vectors, shares = np.float32(3 + rng.standard_normal((20_000, 4)) * [1, 2, 2, 3]), rng.random(20_000)
    centre, axes = whitening(vectors, shares)
    whitened = (vectors - centre) @ axes
    np.testing.assert_allclose(np.average(whitened, 0, shares), 0, atol=0.01)
    np.testing.assert_allclose(np.cov(whitened.T, aweights=shares), np.eye(4), atol=0.06)


def test_rare_words_decide_a_text(result):
    query, same_topic, same_filler = result.encode(["the my w900", "w900", "the my w901"])
    assert query @ same_topic > 0.9 > 0.5 > query @ same_filler


def test_common_words_are_found_when_no_source_lists_them_first(tmp_path):
    """As in real tables, the common words are short and point away from the mass of rare ones."""
    words, vectors = random_table(3000, 48)
    vectors[:, 0] += 0.3
    words[-3:], vectors[-3:, 0] = ["the", "of", "my"], -0.3
    unordered = llme_dask.load(write_version(tmp_path / "a", words, vectors, frequency_order=False))
    taken_as_ordered = llme_dask.load(write_version(tmp_path / "b", words, vectors))
    for encoder in (unordered, TextEncoder.from_table(words, vectors), taken_as_ordered):
        query, same_topic, same_filler = encoder.encode(["the of my w900", "w900", "the of my w901"])
        assert (query @ same_topic > query @ same_filler) == (encoder is not taken_as_ordered)


def test_a_compound_is_near_its_parts_but_not_the_same(result):
    assert 0.5 < result.encode("top-up") @ result.encode("top up") < 0.95


def test_a_typo_counts_as_its_word(result):
    typo, meant = result.encode(["the paymnet", "the payment"])
    assert typo @ meant > 0.9


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(st.sampled_from([*NAMED, " ", "\ud800"]) | st.text(max_size=50)).map("".join), max_size=5))
def test_any_text_gets_one_row_whatever_its_batch(result, texts):
    rows = result.encode(iter(texts))
    assert rows.shape == (len(texts), 48) and rows.dtype == np.float32
    for raw, row in zip(texts, rows, strict=True):
        np.testing.assert_allclose(result.encode(raw), row, atol=1e-5)
        for vector in (row, result.vector(raw)):
            assert round(float(np.linalg.norm(vector)), 4) in (0, 1)


def test_batches_and_a_full_cache_change_nothing(result, monkeypatch):
    expected = result.encode(TEXTS)
    monkeypatch.setattr(text, "_BATCH_TEXTS", 2)
    monkeypatch.setattr(text, "_CACHED_VALUES", 1)
    np.testing.assert_allclose(result.encode(TEXTS), expected, atol=1e-5)


def test_a_tiny_result_of_the_first_format_encodes():
    result = llme_dask.load(STORED / "format-1")
    rows = result.encode(["w1 w4", "w4 W1", "w12"])
    assert rows[0] @ rows[1] == pytest.approx(1) and rows[0] @ rows[2] < 0


@pytest.mark.parametrize(
    ("string", "meant"),
    [
        ("PARIS", "Paris"),
        ("recieve", "receive"),
        ("paymentt", "payment"),
        ("new york", "New_York"),
        ("brightnesses", "bright"),
        ("unwalkingly", "walking"),
    ],
)
def test_a_guess_is_nearest_to_the_word_that_was_meant(result, string, meant):
    assert string not in result and result.get(string) is None
    assert result.most_similar(result.vector(string), 1)[0][0] == result.resembling(string)[0][0] == meant
    with pytest.raises(KeyError):
        result[string]


def test_a_slip_in_a_rare_word_is_found_too(folder, monkeypatch):
    monkeypatch.setattr(guess, "_COMMON_WORDS", 3)
    result = llme_dask.load(folder)
    for slip in ("apyment", "paymetn", "paynent"):
        assert result.vector(slip) @ result["payment"] > 0.9


def test_a_phrase_is_guessed_from_its_parts(result):
    assert {word for word, _ in result.most_similar(result.vector("bright payment"), 2)} == {"bright", "payment"}


def test_a_stored_word_is_not_guessed_and_a_strange_one_is_zero(folder, result):
    np.testing.assert_array_equal(result.vector("card."), result["card."])
    assert not result.vector("").any() and not result.vector("日本語").any()
    outcome = llme("similar", folder, "日本語")
    assert outcome.exit_code == 1 and "no word resembles it" in outcome.stderr


def write_table(path, rows, **options):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, **options).writerows(rows)


ROWS = ["my card, the top-up", "", '# the "new"\npayment', "w7; w8"]
FILES = {
    "a.csv": lambda path: write_table(path, [("id", "Text"), *enumerate(ROWS)]),
    "b.CSV": lambda path: write_table(path, [("My tickets",), (), ("id", "text"), *enumerate(ROWS)], delimiter=";"),
    "c.tsv": lambda path: write_table(path, [("id", "text"), *enumerate(ROWS)], delimiter="\t"),
    "d.parquet": lambda path: pq.write_table(pa.table({"id": range(4), "ticket": [row or None for row in ROWS]}), path),
    "e.txt.gz": lambda path: path.write_bytes(gzip.compress("\r\n".join(r.replace("\n", " ") for r in ROWS).encode())),
}


@pytest.mark.parametrize("name", FILES)
def test_encode_gives_a_row_for_each_text_of_a_file(folder, result, tmp_path, name):
    FILES[name](tmp_path / name)
    outcome = llme("encode", folder, tmp_path / name, "-o", tmp_path / "out.npy")
    assert "Encoded 4 texts" in outcome.stderr and "1 of the texts" in outcome.stderr
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), result.encode(ROWS), atol=1e-5)


def test_encode_streams_a_named_column_to_parquet(folder, result, tmp_path):
    texts = [f"w{row % 1000 + 100} card" for row in range(9000)]
    write_table(tmp_path / "in.csv", [("text", "Ticket body"), *(("sun", each) for each in texts)])
    llme("encode", folder, tmp_path / "in.csv", "-o", tmp_path / "out.parquet", "--column", "ticket body")
    table = pq.read_table(tmp_path / "out.parquet")
    assert table["text"].to_pylist() == texts
    np.testing.assert_allclose(np.stack(table["vector"].to_numpy()), result.encode(texts), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "content", "out", "cause"),
    [
        ("in.csv", b"id,ticket\n1,my card\n", "out.npy", "--column. Its columns are: 'id', 'ticket'"),
        ("in.csv", b"id,text\n1,my card\n2,the top, up\n", "out.npy", "line 3"),
        ("in.txt", b"", "out.npy", "has no texts"),
        ("in.txt", b"caf\xe9\n", "out.npy", "UTF-8"),
        ("in.txt", b"card\n", "out.csv", "must end in .npy or .parquet"),
        ("in.parquet", b"card\n", "out.npy", "in.parquet"),
        ("in.parquet", b"card\n", "in.parquet", "already an input"),
    ],
)
def test_encode_refuses_and_writes_nothing(folder, tmp_path, name, content, out, cause):
    (tmp_path / name).write_bytes(content)
    outcome = llme("encode", folder, tmp_path / name, "-o", tmp_path / out)
    assert outcome.exit_code == 1 and cause in outcome.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: content}


def test_encode_takes_the_encoding_that_its_message_asks_for(folder, result, tmp_path):
    (tmp_path / "in.txt").write_bytes(b"caf\xe9\n")
    command = ("encode", folder, tmp_path / "in.txt", "-o", tmp_path / "out.npy", "--encoding")
    assert "not a text encoding" in llme(*command, "nonsense").stderr
    llme(*command, "cp1252")
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), result.encode(["café"]), atol=1e-5)


def test_encode_does_not_write_over_the_result(folder, tmp_path):
    (tmp_path / "in.txt").write_text("card\n")
    assert "already an input" in llme("encode", folder, tmp_path / "in.txt", "-o", folder / "part-00000.parquet").stderr


def sentence_transformer(folder):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(folder, device="cpu", local_files_only=True)


# sentence-transformers needs PyTorch, which is too large for the dev group. docs/text.md says how to run this.
LOADERS = [StaticModel.from_pretrained, *([sentence_transformer] if find_spec("sentence_transformers") else [])]


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize(("flags", "error"), [([], 1e-5), (["--int8"], 0.01)])
def test_an_exported_model_encodes_as_the_result_does(folder, result, tmp_path, loader, flags, error):
    assert llme("export", folder, tmp_path, "--as", "model2vec", *flags).exit_code == 0
    model = loader(str(tmp_path))
    np.testing.assert_allclose(model.encode(TEXTS), result.encode(TEXTS), atol=error)
    np.testing.assert_allclose(model.encode(["card 日本語"]), result.encode(["card"]), atol=error)
    card = (tmp_path / "README.md").read_text()
    assert all(f"`{source['name']}`" in card and source["path"] not in card for source in result.manifest["sources"])


def test_a_smaller_export_replaces_an_earlier_one_but_no_other_folder(folder, result, tmp_path):
    llme("export", folder, tmp_path / "model", "--as", "model2vec")
    llme("export", folder, tmp_path / "model", "--as", "model2vec", "--first", 100)
    model = StaticModel.from_pretrained(tmp_path / "model")
    assert model.embedding.shape == (101, 48)
    np.testing.assert_allclose(model.encode(["my card w1400"]), result.encode(["my card"]), atol=1e-5)
    (tmp_path / "README.md").write_text("mine")
    assert "holds other files" in llme("export", folder, tmp_path, "--as", "model2vec").stderr
    assert (tmp_path / "README.md").read_text() == "mine"


def test_any_source_can_be_exported_in_fewer_dimensions(folder, tmp_path):
    llme("export", folder, tmp_path / "small.vec", "--dim", 8, "--first", 1000)
    llme("export", tmp_path / "small.vec", tmp_path / "model", "--as", "model2vec")
    lines = [line.split(" ") for line in (tmp_path / "small.vec").read_text().splitlines()[1:]]
    encoder = TextEncoder.from_table([line[0] for line in lines], np.float32([line[1:] for line in lines]))
    model = StaticModel.from_pretrained(tmp_path / "model")
    np.testing.assert_allclose(model.encode(TEXTS[:1]), encoder.encode(TEXTS[:1]), atol=1e-4)
