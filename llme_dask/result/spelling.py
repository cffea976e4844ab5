"""When two spellings count as one word. Texts, links, dictionaries and exported models all follow this rule.

A word is looked up in two steps. `fold` removes only what never tells words apart, such as case. If no word has that
spelling, `folded_key` also removes accents and other optional marks, and the closest word with the same key is taken.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz.distance import Indel

# An exported model's tokenizer applies this pattern too, so it keeps to what both kinds of regex read.
# Control characters, soft hyphens, joiners, marks of direction, fillers, variation selectors and tags:
INVISIBLE = (
    "[\x00-\x08\x0e-\x1b\x7f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e0fff]"
)
# Apostrophes and hyphens. Python writes a word's last sigma differently when it lowers the case, and others do not.
SAME_CHARACTERS = dict.fromkeys("\u2018\u2019\u02bc", "'") | {"\u2010": "-", "\u03c2": "\u03c3"}
# Characters that are typed for each other, although no property in Python's Unicode database relates them.
TYPED_ALIKE = {
    "\N{ARABIC LETTER FARSI YEH}": "\N{ARABIC LETTER YEH}",
    "\N{ARABIC LETTER ALEF MAKSURA}": "\N{ARABIC LETTER YEH}",
    "\N{ARABIC LETTER KEHEH}": "\N{ARABIC LETTER KAF}",
    "\N{ARABIC LETTER HEH GOAL}": "\N{ARABIC LETTER HEH}",
    "\N{ARABIC LETTER HEH DOACHASHMEE}": "\N{ARABIC LETTER HEH}",
    "\N{ARABIC LETTER AE}": "\N{ARABIC LETTER HEH}",
    "\N{ARABIC LETTER TEH MARBUTA}": "\N{ARABIC LETTER HEH}",
    "\N{ARABIC LETTER ALEF WASLA}": "\N{ARABIC LETTER ALEF}",
    "\N{ARABIC TATWEEL}": "",
    "\N{DEVANAGARI SIGN CANDRABINDU}": "\N{DEVANAGARI SIGN ANUSVARA}",
    "\N{LATIN SMALL LIGATURE OE}": "oe",
    "\N{LATIN SMALL LETTER AE}": "ae",
}
# Unicode's combining classes for the nukta, for Hebrew, Arabic and Syriac vowel points, and for accents. The other
# classes hold marks that no writer leaves out, such as Indic vowels, Thai tones and the voicing of kana.
_OPTIONAL_MARK_CLASSES = frozenset([7, *range(10, 37), *range(200, 241)])
# How Unicode's names begin for the letters of scripts that put no spaces between words.
_UNSPACED_SCRIPTS = (
    *("CJK ", "IDEOGRAPHIC ", "HIRAGANA ", "KATAKANA", "BOPOMOFO ", "YI "),
    *("THAI ", "LAO ", "KHMER ", "MYANMAR ", "TAI ", "NEW TAI ", "JAVANESE ", "BALINESE "),
)
DOTLESS_I = "\N{LATIN SMALL LETTER DOTLESS I}"
_LONG_TEXT = 256
_CACHED_CHARACTERS = 2**16
_SAME = str.maketrans(SAME_CHARACTERS)
_INVISIBLE = re.compile(f"{INVISIBLE}|[\ud800-\udfff]")


def fold(text: str) -> str:
    """Lower case, with one spelling for characters that have several, and without those that cannot be seen.

    A stored text model has one correction for each group of words that fold alike, so this must not change.
    """
    if text.isascii() and text.isprintable():
        return text.lower()
    text = _INVISIBLE.sub("", text)
    if len(text) > _LONG_TEXT:  # normalising takes quadratic time in a run of marks, and no script has over 30
        marks = r"[\pM\x{ff9e}\x{ff9f}]"
        text = pc.replace_substring_regex(pa.scalar(text), f"({marks}{{30}}){marks}+", r"\1").as_py()
    return unicodedata.normalize("NFKC", text).lower().translate(_SAME)


def has_dotless_i(language: str | None) -> bool:
    """Whether `I` is the capital of a dotless i. Unicode's case rules make this exception for two languages."""
    return re.split("[-_]", language or "")[0] in ("tr", "tur", "az", "aze")


def folded_key(word: str) -> str:
    """The key that a word's ordinary spellings share, such as `strasse` for `Straße` and `cafe` for `Café`."""
    return key_of_folded(fold(word)) or word


def key_of_folded(folded: str) -> str:
    """`folded_key` for a word that has been through `fold`. A word of marks alone is its own key."""
    if folded.isascii():
        return folded
    return "".join(map(base_character, folded)) or folded


def without_loose_marks(folded: str) -> str:
    """Drop the optional marks that are no part of a letter, such as Arabic vowels. Accented letters stay."""
    return folded if folded.isascii() else "".join(filter(base_character, folded))


@lru_cache(_CACHED_CHARACTERS)
def base_character(character: str) -> str:
    """What stands for a lower-case character in a key. It is empty for an optional mark."""
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    # The way through the capital turns a sharp s into ss, and a dotless i into i.
    parts = unicodedata.normalize("NFD", character)
    letters = "".join(part for part in parts if not is_optional_mark(part)).upper().lower()
    return unicodedata.normalize("NFC", "".join(map(_plain_letter, letters)))


def is_optional_mark(character: str) -> bool:
    return unicodedata.combining(character) in _OPTIONAL_MARK_CLASSES and not is_unspaced(character)


def _plain_letter(letter: str) -> str:
    """The letter that Unicode names this one after: `l` for "L WITH STROKE", and hiragana for katakana."""
    if letter in TYPED_ALIKE:
        return TYPED_ALIKE[letter]
    name = unicodedata.name(letter, "").replace("KATAKANA LETTER", "HIRAGANA LETTER")
    if letter.islower():
        name = name.partition(" WITH ")[0]
    try:
        return unicodedata.lookup(name)
    except KeyError:
        return letter


@lru_cache(_CACHED_CHARACTERS)
def is_unspaced(character: str) -> bool:
    """Whether this is a letter or mark of a script that puts no spaces between words, such as Chinese or Thai."""
    is_letter_or_mark = unicodedata.category(character)[0] in "LM" or character == "\N{IDEOGRAPHIC NUMBER ZERO}"
    return is_letter_or_mark and unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)


def closest_spellings(word: str, spellings: Sequence[str], language: str | None = None) -> list[str]:
    """Of some spellings with the word's key, those that differ from it by the fewest letters and marks, in order.

    Case is no difference, so if any differ in case alone, those are the ones returned.
    """
    if len(spellings) < 2:
        return list(spellings)
    letters = _letters_and_marks(word, language)
    distances = [Indel.distance(letters, _letters_and_marks(spelling, language)) for spelling in spellings]
    least = min(distances)
    return [spelling for spelling, distance in zip(spellings, distances, strict=True) if distance == least]


def _letters_and_marks(word: str, language: str | None) -> str:
    if has_dotless_i(language):
        word = word.replace("I", DOTLESS_I).replace("\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "i")
    return unicodedata.normalize("NFD", fold(word)).replace("_", " ")


def folded_keys(words: pa.Array) -> pa.Array:
    """The `folded_key` of each word or phrase, with a space for `_`."""
    words = words.cast(pa.string())
    if isinstance(words, pa.ChunkedArray):
        words = words.combine_chunks()
    needs_unicode = pc.invert(pc.ascii_is_printable(words))
    keys = pa.array((folded_key(word.as_py()) for word in words.filter(needs_unicode)), pa.string())
    return pc.replace_substring(pc.replace_with_mask(pc.ascii_lower(words), needs_unicode, keys), "_", " ")


def find_spellings(
    words: pa.Array, vocabulary: Iterable[pa.Array], language: str | None = None
) -> Iterator[tuple[int, dict[str, int]]]:
    """Look words up in a vocabulary that comes in consecutive blocks of rows.

    For each word that is found, yields its place in `words`, and its `closest_spellings` with their rows, in row
    order. The word as it is written is among them if the vocabulary has it.
    """
    keys = folded_keys(words).dictionary_encode()
    candidates = _rows_with_keys(keys.dictionary, vocabulary)
    candidate_keys = candidates["key"].to_numpy()
    rows = candidates["row"].to_numpy()
    spellings = candidates["spelling"].combine_chunks()
    starts = np.searchsorted(candidate_keys, keys.indices.to_numpy(), side="left")
    stops = np.searchsorted(candidate_keys, keys.indices.to_numpy(), side="right")
    for place in map(int, np.flatnonzero(stops > starts)):
        row_of = {spellings[at].as_py(): int(rows[at]) for at in range(starts[place], stops[place])}
        closest = closest_spellings(words[place].as_py(), list(row_of), language)
        yield place, {spelling: row_of[spelling] for spelling in closest}


def _rows_with_keys(keys: pa.Array, vocabulary: Iterable[pa.Array]) -> pa.Table:
    """The vocabulary's words that have one of the keys: each one's place in `keys`, row and spelling, in that order."""
    schema = pa.schema({"key": pa.int32(), "row": pa.int64(), "spelling": pa.string()})
    tables = [schema.empty_table()]
    first_row = 0
    for block in vocabulary:
        places = pc.index_in(folded_keys(block), keys).fill_null(-1).to_numpy()
        found = np.flatnonzero(places >= 0)
        tables.append(pa.table([places[found], first_row + found, block.take(found)], schema=schema))
        first_row += len(block)
    return pa.concat_tables(tables).sort_by([("key", "ascending"), ("row", "ascending")])
