"""Raw texts, guessed vectors, and the exported model."""

import json
from importlib.util import find_spec

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from model2vec import StaticModel

import llme_dask
from llme_dask.cli import main
from llme_dask.result import guess, text
from llme_dask.result.spelling import fold
from llme_dask.result.text import TextEncoder, unit_sums, whitening
from tests.result.versions import STORED, random_table, write_version

NAMED = """the . , - ' my card top up top-up New_York new york card. c++ don't do not will payment receive Paris
café हिन्दी ΟΔΟΣ e e-m money walked walking bright sun"""
NAMED = [*NAMED.split(), "two words"]
WORDS, VECTORS = random_table(1500, 48)
WORDS[: len(NAMED)] = NAMED
TEXTS = [
    "My top-up, the card-payment.",
    "NEW_YORK c++\tdon\u2019t\nw1400",
    "cafe\u0301 हिन्दी ΟΔΟΣ e-money top-up-card",
    "  ",
    "\ufeffpay\xadment; ca\u200brd\x00! top\u2011up 😀 104896 won't walk\u200ding",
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
        ("(C++) don\u2019t e-money", "( c++ ) do not e - money"),
        ("\ufeffpay\xadment ca\u200brd\x00 top\u2011up\u200f cafe\u2060\u0301", "payment card top-up café"),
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
    assert {word for word, _ in result.resembling("bright payment", 2)} == {"bright", "payment"}


def test_a_stored_word_is_not_guessed_and_a_strange_one_is_zero(folder, result):
    np.testing.assert_array_equal(result.vector("card."), result["card."])
    assert not result.vector("").any() and not result.vector("日本語").any()
    outcome = llme("similar", folder, "日本語")
    assert outcome.exit_code == 1 and "no word resembles it" in outcome.stderr


@pytest.mark.parametrize("string", ["😀", "¿", "?!", "ж", "104896", "w99999", "card-7731", "SKU_1042"])
def test_a_sign_a_letter_a_number_or_a_code_resembles_nothing(result, string):
    assert not result.vector(string).any() and result.resembling(string) == []


def test_what_resembles_nothing_adds_nothing_to_a_text(result):
    np.testing.assert_allclose(*result.encode(["my; card! 😀 104896 ж", "my card"]), atol=1e-6)
    assert result.resembling("card 104896") == [("card", 1)]


def test_a_negation_is_not_taken_for_another_word():
    words, vectors = random_table(500, 32)
    words[:4] = ["won", "will", "not", "won't"]
    for first in (0, 3):
        kept = [row for row in range(500) if row != 3 or first]
        encoder = TextEncoder.from_table([words[row] for row in kept], vectors[kept])
        short, long, won = encoder.encode(["Won\u2019t", "will not", "won"])
        assert short @ long == pytest.approx(1) and short @ won < 0.5
        assert 0 not in encoder.guesser.weights("won't")[0]


def test_a_run_of_marks_is_cut_before_it_is_normalised():
    marks = "\u0301\u0316" * 300_000  # sorting them all would take minutes
    assert len(fold(f"x{marks} card")) == len("x card") + 30


def model_config(folder):
    return json.loads((folder / "config.json").read_text())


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
    assert model_config(tmp_path)["llme_version"] == result.version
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
