"""Texts in other spellings and scripts, through `encode` and through an exported model."""
# ruff: noqa: RUF001

import random
import unicodedata

import numpy as np
import pytest
from model2vec import StaticModel

from llme_dask.result.model2vec import write_model2vec
from llme_dask.result.text import TextEncoder
from llme_dask.store import Folder
from tests.result.test_spelling import SAME_WORDS
from tests.result.versions import random_table

TOLD_APART = "año ano ílık ilik все всё Maße Masse πότε ποτέ عَلَم عِلْم علم على علي كي کی año-luz"
UNSPACED = """我 的 银行 银行卡 卡 丢 了 行 iphone t恤 手机 c++ 语言 。 ， - カード を なくし まし た ฉัน ทำ บัตร หาย
เงิน คืน เงินคืน น นา \u0e31น ขอ ខ្ញុំ បាត់ កាត"""
KANA = ("ねこ", "ネコ")


def encoder_of(named, language=None):
    words, vectors = random_table(len(named) + 300, 32)
    return TextEncoder.from_table([*named, *words[len(named) :]], vectors, language)


def exported(encoder, path):
    write_model2vec(encoder, Folder(str(path)), "")
    return StaticModel.from_pretrained(str(path))


def assert_alike(model, texts, encoder, twins):
    expected = encoder.encode(twins)
    assert expected.any(axis=1).all()
    cosines = np.vecdot(model.encode(texts), expected)
    assert [text for text, cosine in zip(texts, cosines, strict=True) if cosine < 0.9999] == []


@pytest.fixture(scope="module")
def encoder():
    return encoder_of([*(word for word, _ in SAME_WORDS), *TOLD_APART.split(), *UNSPACED.split(), "card", "lost"])


@pytest.fixture(scope="module")
def model(encoder, tmp_path_factory):
    return exported(encoder, tmp_path_factory.mktemp("model"))


def test_another_ordinary_spelling_counts_as_the_word(encoder, model):
    words, written = zip(*(pair for pair in SAME_WORDS if pair != KANA), strict=True)
    assert_alike(encoder, [*written, KANA[1]], encoder, [*words, KANA[0]])
    assert_alike(model, [f"w200 {word}!" for word in written], encoder, [f"w200 {word}" for word in words])
    for word, other in SAME_WORDS:
        rows, _ = encoder.guesser.weights(other)
        assert [encoder.vocabulary.words[row] for row in rows] == [word]


def test_words_that_the_vocabulary_tells_apart_stay_apart(encoder, model):
    words = TOLD_APART.split()
    assert [encoder.vocabulary.tokenize(word) for word in words] == [[word.lower()] for word in words]
    texts = [write(word) for word in words for write in (str, str.capitalize, str.upper)]
    texts += [unicodedata.normalize("NFD", word) for word in words]
    assert_alike(model, texts, encoder, texts)


def test_of_several_words_with_its_key_a_token_takes_the_closest(encoder):
    assert encoder.vocabulary.tokenize("İLİK عَلَمٌ عِلْمٌ علمٌ") == ["ilik", "عَلَم", "عِلْم", "علم"]


def test_vowel_marks_do_not_change_the_guess_for_an_unknown_word(encoder):
    assert_alike(encoder, ["الْكِتَابُ"], encoder, ["الكتاب"])


def test_a_capital_i_is_dotless_in_turkish_alone(tmp_path):
    words = ["kir", "kır", "internet", "Irak", "ırak", "ilik", "ılık"]
    turkish = encoder_of(words, "tr")
    texts = ["KIR", "KİR", "KI\u0307R", "INTERNET", "Irak", "ILIK", "İlik"]
    meant = ["kır", "kir", "kir", "internet", "irak", "ılık", "ilik"]
    assert_alike(turkish, texts, turkish, meant)
    assert_alike(exported(turkish, tmp_path), texts, turkish, meant)
    assert encoder_of(words, "en").vocabulary.tokenize("KIR") == ["kir"]


def test_an_export_does_not_swell_when_accents_tell_many_words_apart(tmp_path):
    words = [f"{start}{number}" for number in range(250) for start in ("si", "sí")]
    encoder = encoder_of([*words, "über", "молоко"])
    model = exported(encoder, tmp_path)
    assert len(model.embedding) == 1 + len(encoder.vocabulary.words)
    assert_alike(
        model, ["SÍ7", "si\u03017", "Si7", "UBER", "молоко\u0301"], encoder, ["sí7", "sí7", "si7", "über", "молоко"]
    )


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("我的银行卡丢了。", "我 的 银行卡 丢 了 。"),
        ("我的iPhone手机，T恤丢了", "我 的 iphone 手机 , t恤 丢 了"),
        ("我鑫鑫的卡", "我 鑫 鑫 的 卡"),
        ("ｶｰﾄﾞをなくしました", "カード を なくし まし た"),
        ("ฉันทำบัตรหาย", "ฉัน ท\u0e4d\u0e32 บัตร หาย"),
        ("ขอเงินคืน", "ขอ เงินคืน"),
        ("ขอ\u200bเงิน\u200bคืน", "ขอ เงิน คืน"),
        ("ខ្ញុំ\u200bបាត់កាត", "ខ្ញុំ បាត់ កាត"),
    ],
)
def test_an_unspaced_script_is_split_into_the_longest_words(encoder, model, text, tokens):
    assert encoder.vocabulary.tokenize(text) == tokens.split()
    assert_alike(encoder, [text], encoder, [tokens])
    assert_alike(model, [text], encoder, [tokens])


def test_no_word_starts_with_another_letters_mark(encoder, model):
    assert_alike(model, ["วันขอ"], encoder, ["น ขอ"])


def test_no_word_ends_before_its_last_letters_mark(encoder):
    assert encoder.vocabulary.tokenize("นา\u0e49ขอ") == ["น", "า\u0e49", "ขอ"]


def test_a_compound_is_found_beside_an_unspaced_script(encoder):
    assert encoder.vocabulary.tokenize("我的C++语言") == ["我", "的", "c++", "语言"]


def test_a_zero_width_space_parts_words_but_does_not_cut_one(encoder):
    assert encoder.vocabulary.tokenize("card\u200blost ca\u200brd") == ["card", "lost", "card"]


def test_a_run_of_an_unspaced_script_is_guessed_from_its_words(encoder):
    rows, _ = encoder.guesser.features("手机银行卡丢了")["part"]
    assert [encoder.vocabulary.words[row] for row in rows] == ["手机", "银行卡", "丢", "了"]


def test_random_chinese_is_split_as_the_tokenizers_library_splits_it(tmp_path):
    rng = random.Random(0)
    letters = "一二三四五六"
    words = sorted({"".join(rng.choices(letters, k=rng.randint(1, 4))) for _ in range(60)})
    encoder = encoder_of(words)
    tokenizer = exported(encoder, tmp_path).tokenizer
    for _ in range(200):
        text = "".join(rng.choices(letters + "七", k=20))
        known = [token for token in encoder.vocabulary.tokenize(text) if token in words]
        assert [tokenizer.id_to_token(number) for number in tokenizer.encode(text).ids if number] == known
