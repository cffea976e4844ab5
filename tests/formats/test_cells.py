"""The rules for cells, numbers and headers, as vectors, links, texts and ratings all meet them."""

import csv
import io
import json
import random

import pytest

from llme_dask.errors import LlmeError
from llme_dask.evaluation.similarity import RatedPairs
from llme_dask.evaluation.task_files import read_pairs
from llme_dask.formats.cells import finite_number, split_cells, split_rows
from tests.formats.reading import INPUTS, VECTORS, WORDS, as_text, assert_reads, links_of, read, saved, texts_of

CASES = json.loads((INPUTS / "cells" / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize("name", CASES)
def test_the_sample_files(name):
    case = CASES[name]
    path = INPUTS / "cells" / name
    if case.get("or_error"):
        with pytest.raises(LlmeError, match="line 4: '12' could be a weight or a third word"):
            links_of(path)
    elif case["kind"] == "links":
        assert links_of(path) == [(first, second, float(weight)) for first, second, weight in case["links"]]
    elif case["kind"] == "texts":
        assert texts_of(path) == case["texts"]
    else:
        words, vectors, _ = read(path)
        assert (words, vectors.shape[1]) == (case["words"], case["dim"])


@pytest.mark.parametrize("seed", range(8))
def test_rows_come_back_as_the_csv_module_wrote_them(seed):
    chance = random.Random(seed)
    separator = ",;|,"[seed % 4]
    rows = [["".join(chance.choices('ab ,;|"\n\t', k=chance.randrange(6))) for _ in range(3)] for _ in range(200)]
    content = io.StringIO()
    quoting = csv.QUOTE_ALL if seed < 4 else csv.QUOTE_MINIMAL
    csv.writer(content, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(rows)
    lines = enumerate(content.getvalue().removesuffix("\n").split("\n"), 1)
    found = [row.cells for row in split_rows("t", lines, separator, multiline=True)]
    assert found == [[cell.strip() for cell in row] for row in rows]


def test_spaces_around_quotes_are_padding_and_others_are_kept():
    assert split_cells(' "a, b" ,\t" c "\t, d ,"e ""f"""', ",") == ["a, b", " c ", " d ", 'e "f"']


@pytest.mark.parametrize(
    "row",
    [
        '"{}", {}, {}, {}\n',
        '"{}" , {} , {} , {}\n',
        ' "{}",{},{},{}\n',
        '"{}", "{}", "{}", "{}"\n',
        '"{}" ; {} ; {} ; {}\n',
        '"{}" | {} | {} | {}\n',
        '"{}",\t{},\t{},\t{}\n',
        '"{}" \t{}\t{}\t{}\n',
        '"{}", "[{}, {}, {}]"\n',
        '{1}, {2}, {3}, "{0}"\n',
        "'{}', {}, {}, {}\n",
    ],
)
def test_a_quoted_word_loses_its_quotes(row, tmp_path):
    assert_reads(saved(tmp_path, "v.csv", as_text(row)))


@pytest.mark.parametrize(
    "row", ['"{}" , "{}" , {}\n', '"{}"; "{}"; "{}"\n', '"{}" "{}" {}\n', '"{}",\t"{}",\t{}\n', '"{}" \t "{}" \t{}\n']
)
def test_quoted_links_and_pairs_lose_their_quotes(row, tmp_path):
    links = [("love seat", "sofa", 0.5), ("a, b", "c", -1)]
    path = saved(tmp_path, "links.txt", "".join(row.format(*link) for link in links))
    assert links_of(path) == links
    assert read_pairs(path, str).pairs == [link[:2] for link in links]


@pytest.mark.parametrize(
    "number", ["1e-10", "2.5E-012", "1e+20", "12345678901", "+.5", "5.", "-0.0000000000001", "\u0660.\u0665"]
)
@pytest.mark.parametrize("header", ["", "word1\tword2\tscore\n"])
def test_float_says_what_a_weight_or_a_rating_is(number, header, tmp_path):
    path = saved(tmp_path, "links.tsv", f"{header}sofa\tcouch\t{number}\ncar\tauto\t{number}\n")
    assert [weight for *_, weight in links_of(path)] == [float(number)] * 2
    assert read_pairs(path, str) == RatedPairs([("sofa", "couch"), ("car", "auto")], [float(number)] * 2)


def test_numbers_as_people_type_them():
    assert [finite_number(cell) for cell in ["\N{MINUS SIGN}1,5", "1,5e-10", " 2 "]] == [-1.5, 1.5e-10, 2]
    assert [finite_number(cell) for cell in ["nan", "Infinity", "7_11", "1,000.5", "1e999", "", "-"]] == [None] * 7


@pytest.mark.parametrize(
    ("content", "links"),
    [
        ("sofa, couch, settee\ndozen, twelve, 12\n", [("dozen", "twelve", 1), ("twelve", "12", 1)]),
        ("tv => telly\ndozen, twelve, 12\n", [("dozen", "twelve", 1), ("twelve", "12", 1)]),
        ("sofa, couch\ndozen, 12, twelve\n", [("dozen", "twelve", 1), ("12", "twelve", 1)]),
        ("sofa, couch\n12, dozen, twelve\n", [("dozen", "twelve", 1), ("12", "dozen", 1)]),
        ("sofa, couch\ndozen, twelve, xii, 12\n", [("dozen", "twelve", 1), ("xii", "12", 1)]),
        ("sofa, couch\ngran, granny, nan\nendless, infinite, infinity\n", [("gran", "nan", 1)]),
        ("sofa,couch\ncar,auto,2\nbig,large,0.5\n", [("car", "auto", 2), ("big", "large", 0.5)]),
        ("sofa, couch\nhot, cold, -1\n", [("sofa", "couch", 1), ("hot", "cold", -1)]),
        ("sofa, couch, 3\ncar, auto, 12\n", [("sofa", "couch", 3), ("car", "auto", 12)]),
        ("sofa\xa0couch\xa0settee\nbig large huge\n", [("sofa", "settee", 1)]),
        ("sofa;couch;1,250\ncar;auto;0,5\n", [("sofa", "couch", 1.25)]),
    ],
)
def test_a_number_is_a_word_or_a_weight_as_the_other_lines_show(content, links, tmp_path):
    assert set(links) <= set(links_of(saved(tmp_path, "links.txt", content)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("sofa couch\ndozen twelve 12\n", "line 2: '12' could be a weight or a third word"),
        ("ten, decade, 10\ndozen, twelve, 12\nsofa, couch\n", "line 1: '10' could be a weight"),
        ("sofa, couch\npi, ratio, 3.14\n", "line 2: '3.14' could be a weight"),
        ("sofa, couch\nreverse, inverse, opposite\n", "line 2: 'opposite' could be a weight"),
        ("sofa, couch\n" * 400 + "dozen, twelve, 12\n", "line 401: '12' could be a weight"),
        ("a, b, c\nd, e, f, g\nhot, cold, -1\n", "line 3: '-1' seems to be a weight"),
        ("sofa\tcouch\t90%\ncar\tauto\t50%\n", "line 1: expected two words"),
        ("sofa\tcouch\t0.5\ncar\tauto\tNA\nbig\tlarge\tnan\n", "line 2: expected two words"),
        ("word1,word2,weight\nsofa,couch,inf\n", "line 2: the column 'weight' holds 'inf'"),
        ("sofa;couch;1.200\ncar;auto;0,5\n", "line 1: the point in 1.200 could mark"),
        ("sofa,couch,1e300\n", "line 1: the weight '1e300' is past the limit"),
        ("sofa;couch;1,200\ncar;auto;3\n", "line 1: the comma in 1,200 could mark"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_doubtful_weight_is_refused(content, cause, tmp_path):
    with pytest.raises(LlmeError, match=cause):
        links_of(saved(tmp_path, "links.txt", content))


@pytest.mark.parametrize(
    "content",
    [
        "2023,2024,text\n1,2,my card\n3,4,slow\n",
        ",text,0,1\n0,my card,0.5,1\n1,slow,1,0\n",
        "text;channel;2023\nmy card;email;1\nslow;chat;2\n",
        "id,text,note,0.5\n1,my card,a much longer note,1\n2,slow,b,2\n",
        "Tickets\n\nText,2023\nmy card,1\nslow,\n",
    ],
)
def test_a_header_of_texts_may_hold_numbers(content, tmp_path):
    assert texts_of(saved(tmp_path, "t.csv", content)) == ["my card", "slow"]


@pytest.mark.parametrize(
    ("header", "warns"),
    [
        ("word,2022,2023,2024", None),
        ("item_id,0,1,2", None),
        ("plant,2016,2020,2024", "skipped"),
        ("word,5,10,50", "skipped"),
    ],
)
def test_a_header_of_vectors_may_hold_numbers(header, warns, tmp_path):
    words, vectors, warnings = read(saved(tmp_path, "v.csv", f"{header}\n" + as_text("{},{},{},{}\n")))
    assert (words, vectors.tolist()) == (WORDS, VECTORS.tolist())
    assert [warns in warning for warning in warnings] == [True] if warns else not warnings


def test_a_rising_row_among_whole_numbers_is_no_header(tmp_path):
    assert_reads(saved(tmp_path, "v.csv", "text,3,8\nnan,6,3\n"), ["text", "nan"], [[3, 8], [6, 3]])
