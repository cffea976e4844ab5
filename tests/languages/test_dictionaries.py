"""A dictionary gives the same pairs however it was saved."""

import math

import pyarrow as pa
import pytest

from llme_dask.config.languages import Dictionary
from llme_dask.errors import LlmeError
from llme_dask.formats.tables import dictionaries
from llme_dask.formats.tables.dictionaries import Term, read_dictionary
from llme_dask.formats.tables.dictionary_lookup import rows_of_terms

STEMS = [first + second for first in "bcdfgh" for second in ("ala", "eme", "ino", "oru", "usi")]
PAIRS = [(f"{stem}th", f"{stem.title()}ung") for stem in STEMS]


def read(tmp_path, text, source="en", target="de", warnings=None):
    path = tmp_path / "dictionary.txt"
    path.write_text(text, "utf-8")
    warn = pytest.fail if warnings is None else warnings.append
    pairs = read_dictionary(Dictionary(source=source, target=target, path=str(path)), warn=warn)
    return [(word.headword, translation.headword) for word, translation in pairs]


def written(header, *rows):
    """Each pair in one of the forms in `rows`, in turn. `stray` is the next pair's translation."""
    lines = [header] if header else []
    for n, (en, de) in enumerate(PAIRS):
        stray = PAIRS[(n + 1) % len(PAIRS)][1]
        lines.append(rows[n % len(rows)].format(en=en, de=de, fr=f"{en}eux", stray=stray, n=n + 1, count=900 - 29 * n))
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    "layout",
    [
        ("", "{en} {de}"),
        ("de,en", "{de},{en}"),
        ("DE-de;en_GB", "{de};{en}"),
        ("en,de,fr", "{en},{de},{fr}"),
        ("fr\tdeu\teng", "{fr}\t{de}\t{en}"),
        ("French,German,English", "{fr},{de},{en}"),
        ("Nr;Deutsch;Französisch;Englisch", "{n};{de};{fr};{en}"),
        ("de_gender,word_de,English (en),note", "m,{de},{en},see {fr}"),
        ("id,translation,word,pos", "{n},{de},{en},noun"),
        ("word1,word2,weight", "{en},{de},1"),
        ("source,target,source_lang,target_lang", "{en},{de},en,de", "{de},{en},de,en"),
        ("", '"{en}","{de}","EN","DE"'),
        ("", "{en},{de},EN,DE\n{en},{fr},EN,FR", "{de},{en},DE,EN-US"),
        ("", "en\tde\t{en}\t{de}"),
        ("word,translation,language", "{en},{fr},fr\n{en},{de},de"),
        ("", "{en},{fr},French\n{en},{de},German"),
        ("", "{en},{de},NN", "{en},{de},pl", "{en},{de},sg"),
        ("", "{en},en,{de}", "{en},en,{de}", "{en},ett,{de}"),
        ("", "{en},{de},EN,DE", "{en},{de},\uff25\uff2e,German", "{en},{de},en,de"),
        ("", "{n},{en},{de}"),
        ("", "noun,{en},{de}", "verb,{en},{de}"),
        ("# EN-DE list\n", "{en}\t{de} {{m}}\tnoun\t", "to {en}\t{de}\tverb\t[med.]", "{en} [coll.]\t{de}\t\t"),
        ("", "{en} (of a ship (old)) <abbr.>\t{de} /de:/", "(to) {en}\t{de} [a, b; c]"),
        ("", "the {en},der {de}", "a {en},die {de}", "to {en} sth.,sich {de}", "{en},l'{de}"),
        ("", "{en}\t{de}, das", "{en}\t{de} f.", "{en}\t{de} m"),
        ("", "to {en} {de}", "{en} {de} {{n}}", "{en} der {de}", "{en} {de}"),
        ("#separator:tab", "<b>{en}</b>\t{de}&nbsp;"),
        ("", "{en} = {de}"),
        ("", "{en} - {de}"),
        ("", "{en}: {de}"),
        ("", "{en} => {de}"),
        ("", "{en} {{n}} :: {de}"),
        ("", "{en} {de} 0.9\n{en} {stray} 0.0002"),
        ("", "{en} {stray} 2e-11\n{en} {de} 0,4\nrare{fr} {fr} 0.0003"),
        ("", "{en} {de} 0.6\n{en} die 0.1"),
        ("", f"{{en}}\t{{de}}\t{math.log(0.7)}\n{{en}}\t{{stray}}\t-9.2"),
        ("", "{en}\t{de}\t{count}\n{en}\t{stray}\t2"),
        ("", "{count} {en} {de}\n1 {en} {stray}"),
        ("", "{en} ||| {de} ||| 0.8 0.5\n{en} ||| {stray} ||| 0.001 0.5"),
        ("de;en;p", "{de};{en};85%\n{stray};{en};1%"),
        ("", "{en},{de},1\n{en},{stray},-1"),
        ("word1,word2,relation", "{en},{de},synonym\n{en},{stray},antonym"),
    ],
    ids=lambda layout: "|".join(layout)[:40],
)
def test_every_layout_gives_the_same_pairs(tmp_path, layout):
    assert read(tmp_path, written(*layout)) == PAIRS


def test_alternatives_are_pairs_of_their_own(tmp_path):
    both = [("house", "Haus"), ("house", "Heim")]
    for line in ("house\tHaus; Heim", 'house,"Haus, Heim"', "house\tHaus/Heim", "house => Haus, Heim"):
        assert read(tmp_path, f"{line}\n") == both
    assert read(tmp_path, "house Haus Heim\ncat Katze\n") == [*both, ("cat", "Katze")]
    assert read(tmp_path, "cat | cats :: Katze | Katzen\n") == [("cat", "Katze"), ("cats", "Katzen")]
    assert read(tmp_path, "house Haus 0.5\nhouse Heim 0.3\nhouse die 0.1\n") == both


def test_words_that_look_like_markup_stay_whole(tmp_path):
    pairs = [("km/h", "km/h"), ("1,000", "tausend"), (",", ","), ("(", "("), ("to", "zu"), ("ice cream", "Eis"), *PAIRS]
    assert read(tmp_path, "".join(f"{en}\t{de}\n" for en, de in pairs[::-1])) == pairs[::-1]


def test_a_sorted_table_keeps_its_column_of_repeated_words(tmp_path):
    strays = "".join(f"the {de} 0.0001\n" for _, de in PAIRS)
    assert read(tmp_path, f"the die 0.5\n{strays}") == [("the", "die")]


def test_regions_of_one_language_are_told_apart(tmp_path):
    assert read(tmp_path, "pt-PT,pt-BR\ncomboio,trem\n", "pt-br", "pt-pt") == [("trem", "comboio")]


def test_what_is_left_out_is_named(tmp_path):
    warnings = []
    assert read(tmp_path, written("", "{en},{de},{fr}") + "lonely,,\n", warnings=warnings) == PAIRS
    assert "columns 1 and 2 are taken as en and de" in warnings[0]
    assert "line 31: expected a word and its translation, so this row is left out" in warnings[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows"),
        ("house\ncat\n", "line 1: expected a word and its translation"),
        (written("en,fr,it", "{en},{fr},{de}"), "line 1: this header has no column for de"),
        (written("English\tFrench", "{en}\t{fr}"), "line 1: this header has no column for de"),
        ("house,maison,EN,FR\ncat,chat,EN,FR\n", "no row for the languages en and de"),
        (written("", "{en},{de},0.5") + "cat,Katze,high\n", "line 31: expected a weight"),
        (written("", "{en} {de}") * 2, "more than 40 pairs"),
    ],
    ids=range(7),
)
def test_faults_are_named(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(dictionaries, "MAX_PAIRS", 40)
    with pytest.raises(LlmeError, match=message):
        read(tmp_path, text, warnings=[])


def test_terms_are_found_as_written_and_then_by_their_key():
    vocabulary = [pa.array(["house", "schon", "schön", "run"]), pa.array(["House", "Straße", "to_be", "be"])]

    def rows(*terms):
        terms = [Term(term, term.removeprefix("to ")) for term in terms]
        found = rows_of_terms(terms, vocabulary, "de")
        return [found.get(term) for term in terms]

    assert rows("House", "schön", "Strasse", "to run", "to be", "cat") == [[4], [2], [5], [3], [6], None]
    assert rows("House", "Schön") == rows("HOUSE", "SCHÖN") == rows("house", "schön") == [[0], [2]]
