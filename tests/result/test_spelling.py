"""The rule for when two spellings count as one word."""
# ruff: noqa: RUF001

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llme_dask.result.spelling import find_spellings, folded_key, folded_keys

# A word as a vocabulary has it, and as someone else writes it.
SAME_WORDS = [
    ("iptal", "İptal"),
    ("ışık", "IŞIK"),
    ("كتاب", "كِتَابٌ"),
    ("جميل", "جمـــيل"),
    ("احمد", "أحمد"),
    ("مدرسة", "مدرسه"),
    ("کیف", "كيف"),
    ("2024", "۲۰۲۴"),
    ("שלום", "שָׁלוֹם"),
    ("οδός", "ΟΔΟΣ"),
    ("еще", "ещё"),
    ("молоко", "молоко\u0301"),
    ("straße", "STRASSE"),
    ("știință", "ştiinţă"),
    ("łódź", "Lodz"),
    ("cœur", "coeur"),
    ("hòa", "hoà"),
    ("ज़रूर", "जरूर"),
    ("ねこ", "ネコ"),
]


@pytest.mark.parametrize(("word", "written"), SAME_WORDS)
def test_ordinary_spellings_share_a_key(word, written):
    assert folded_key(word) == folded_key(written)


@pytest.mark.parametrize("pair", ["कम काम", "ไม่ ไม้", "かき かぎ", "가 각", "= ≠", "باب بات", "\u0301 \u0300"])
def test_marks_that_no_writer_leaves_out_stay_in_the_key(pair):
    first, second = pair.split()
    assert folded_key(first) != folded_key(second)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text(max_size=8) | st.text("aB_ \x01", max_size=4), max_size=6))
def test_a_column_has_the_keys_of_its_words(words):
    expected = [folded_key(word).replace("_", " ") for word in words]
    assert folded_keys(pa.array(words, pa.string())).to_pylist() == expected


def test_a_word_finds_its_closest_spellings_in_row_order():
    blocks = [pa.array(["ılık", "ano", "Año", "New_York"]), pa.chunked_array([["ilik"], ["año"]], pa.large_string())]
    words = pa.array(["İLİK", "missing", "AÑO", "ano", "new york", "ILIK"])
    expected = {0: {"ilik": 4}, 2: {"Año": 2, "año": 5}, 3: {"ano": 1}, 4: {"New_York": 3}, 5: {"ilik": 4}}
    assert dict(find_spellings(words, blocks)) == expected
    assert dict(find_spellings(words, blocks, "tr")) == expected | {5: {"ılık": 0}}
    assert dict(find_spellings(words[:0], blocks)) == dict(find_spellings(words, [])) == {}
