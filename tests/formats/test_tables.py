"""Links and texts: every row is read, or the message names its line and the cause."""

import csv
import io
import json
import random

import pytest

from llme_dask.errors import LlmeError
from llme_dask.evaluation.similarity import RatedPairs
from llme_dask.evaluation.task_files import read_pairs
from llme_dask.formats.tables.links import read_links
from tests.formats.reading import INPUTS, links_of, read, saved, texts_of

CASES = json.loads((INPUTS / "tables" / "expected.json").read_text("utf-8"))
NAMES = "left right from to source target word word1 word2 synonym antonym weight score text id sign a b".split()  # noqa: SIM905
OPPOSITES = [("hot", "cold", -1), ("big", "small", -1)]


def as_csv(rows, **options):
    csv.writer(content := io.StringIO(), **options).writerows(rows)
    return content.getvalue()


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("name", [name for name in CASES if "compare" not in CASES[name]])
def test_the_sample_tables(name, windows, tmp_path):
    case, path = CASES[name], INPUTS / "tables" / name
    if windows:
        path = saved(tmp_path, name, "\ufeff" + path.read_text("utf-8").replace("\n", "\r\n"))
    if name == "open_quote.tsv":
        with pytest.raises(LlmeError, match="line 2: a quote opens here and closes in line 5"):
            texts_of(path)
    elif case["kind"] == "links":
        assert list(map(list, links_of(path))) == case["links"]
    else:
        assert texts_of(path) == case["texts"] if case["kind"] == "texts" else read(path)[0] == case["words"]


@pytest.mark.parametrize("seed", range(32))
def test_every_row_of_a_random_table_comes_back(seed, tmp_path):
    chance = random.Random(seed)
    options = {"delimiter": ",;\t|"[seed % 4], "quoting": chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])}

    def word(marks='ab, ;|"é'):
        return chance.choice([*NAMES, *["".join(chance.choices(marks, k=5)).strip() or "x"] * 6])

    rows = [(word(), word(), chance.choice([-1, 0.5, 2])) for _ in range(chance.choice([2, 5, 30, 400]))]
    header = [("word1", "word2", "score")] * chance.randrange(2)
    path = saved(tmp_path, "links.csv", as_csv(header + rows, **options))
    assert links_of(path) == rows
    assert read_pairs(path, str) == RatedPairs([row[:2] for row in rows], [row[2] for row in rows])

    marks = 'ab,;|"#: \n' + "\t" * (options["delimiter"] != "\t")
    texts = [chance.choice([word(marks), word(marks), "", ",", "#", "text"]) for _ in rows]
    names = chance.choice([["text"], ["text", "id"], ["", "text"], ["id", "Text", "note"]])
    table = [[text if name.lower() == "text" else word() for name in names] for text in texts]
    assert texts_of(saved(tmp_path, "texts.csv", as_csv([names, *table], **options))) == texts


@pytest.mark.parametrize(
    "content",
    [
        "word,antonym\nhot,cold\nbig,small\n",
        "Word;Opposite\nhot;cold\nbig;small\n",
        "# word,opposites\nhot,cold\nbig,small\n",
        "word1,word2,sign\nhot,cold,-\nbig,small,-1\n",
        ",from,to,relation,note\n0,hot,cold,Antonym,sure\n1,big,small,opposite\n",
        "word1\tword2\trelation\tconfidence\nhot\tcold\tantonym\t1\nbig\tsmall\tantonym\t1.0\n",
        "word1,word2,weight,confidence,note\nhot,cold,-2,0.5,hot => cold\nbig,small,-1,1\n",
        "hot cold antonym\nbig small antonym\n",
        "left,right,weight\nhot,cold,-1\nbig,small,-1\n",
    ],
)
def test_opposites_are_pushed_apart_however_they_are_marked(content, tmp_path):
    assert links_of(saved(tmp_path, "links.csv", content)) == OPPOSITES


@pytest.mark.parametrize(
    ("content", "links"),
    [
        ("left,right\nfrom,to\nword1,word2\n", "left right, from to, word1 word2"),
        ("alone\nace one 1\nbig large huge\ncar auto\nsad blue glum\nlone\n", "ace one, ace 1, big large, big huge, "
         "car auto, sad blue, sad glum"),
        ("#cars\r\ni\\,pod=>ipod\r\ntv => telly, box\r\n", "i,pod ipod, tv telly, tv box"),
        ("sofa;couch;settee\ntv;telly;\n", "sofa couch, sofa settee, couch settee, tv telly"),
        ('word,synonyms\nbig,"large, huge"\n', "big large, big huge"),
        ("cafe\u0301,the\u0301\n", "caf\xe9 th\xe9"),
    ],
)  # fmt: skip
def test_lexicons(content, links, tmp_path):
    assert links_of(saved(tmp_path, "links.txt", content)) == [(*pair.split(), 1) for pair in links.split(", ")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("word1,word2,vibe\nhot,cold,bad\n", "line 1: the column 'vibe' is not understood"),
        ("adjective,antonym\nhot,cold\n", "line 1: the column 'adjective' is not understood"),
        ("word1,Gegenteil\nhot,cold\n", "the column 'Gegenteil'"),
        ("word1,word2,relation\nhot,cold,antonym\ndog,animal,IsA\n", "line 3: the column 'relation' holds 'IsA'"),
        ("word1,word2,\nhot,cold,-1\n", "line 2: the column '' holds '-1'"),
        ("word1,word2\nhot,cold,-1\n", "line 2: .*do not line up"),
        ("1,hot,cold,-1\n2,big,small,-1\n", "line 1: expected two words"),
        ("mot,contraire,poids\nhot,cold,-1\nbig,small,-1\n", "line 1: expected two words"),
        ("dog,IsA,pet\ncat,IsA,animal\noak,IsA,tree\nelm,IsA,plant\n", "line 1: expected two words"),
        ("Our list, draft 2\nword,antonym\nhot,cold\n", "line 1: this seems to be a title"),
        ("a => b\nc => d => e\n", "line 2: .*one =>"),
        (",".join(f"w{n}x" for n in range(1001)), "line 1: expected at most 1,000 words"),
        (b"caf\xe9,tea\n", "line 1: the text is not UTF-8.*--links-encoding"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_links_that_are_unclear_are_refused(content, cause, tmp_path):
    with pytest.raises(LlmeError, match=cause):
        links_of(saved(tmp_path, "links.csv", content))


def test_a_header_that_could_be_a_link_is_reported(tmp_path, caplog):
    assert links_of(saved(tmp_path, "links.csv", "target,source\nhot,warm\n")) == [("warm", "hot", 1)]
    assert "line 1: 'target source' was taken as the header" in caplog.text


def test_rows_arrive_before_a_late_fault_is_met(tmp_path):
    links = read_links(str(saved(tmp_path, "links.csv", "to,from\n" + "a,b\n" * 5000 + "a,b,c\n")))
    assert next(links) == ("b", "a", 1)
    with pytest.raises(LlmeError, match="line 5002"):
        list(links)


def test_a_weight_or_a_rule_may_first_come_late(tmp_path):
    rule = links_of(saved(tmp_path, "links.txt", "hot, warm\n" * 400 + "tv, telly => box\n"))[-2:]
    assert rule == [("tv", "box", 1), ("telly", "box", 1)]
    assert links_of(saved(tmp_path, "links.txt", "hot warm\n" * 400 + "hot cold -1\n"))[-1] == OPPOSITES[0]


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("t.csv", 'text\nyes, please\n\ntext\n,\n#\n"a ""b"""\n', ["yes, please", "", "text", ",", "#", 'a "b"']),
        ("t.csv", "id,text\n,\n\nid,text\n#,# one\n", ["", "text", "# one"]),
        ("t.tsv", 'id\ttext\n1\t"open\n2\tplain\n3\t"a" b\n', ['"open', "plain", '"a" b']),
        ("t.tsv", 'id\ttext\n1\t"two\nlines"\n', ["two\nlines"]),
        ("t.csv", 'id,text\n1,"say \\"hi\\", ok"\n2,"6\\""\n3,"a\\",b"\n', ['say "hi", ok', '6"', 'a",b']),
        ("t.csv", 'id,text\n1,"c:\\"\n2,"d, e"\n', ["c:\\", "d, e"]),
        ("t.txt", "one\rline\n\n#\n", ["one\rline", "", "#"]),
    ],
)  # fmt: skip
def test_one_row_gives_one_text(name, content, texts, tmp_path):
    assert texts_of(saved(tmp_path, name, content)) == texts


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "id,channel,ticket\n1,email,help\n2,text,thanks\n", "--column. Its columns are: 'id', 'channel'"),
        ("t.csv", "2,text,thanks\n3,phone,slow\n", "line 1: .* may have no header.*--column"),
        ("t.csv", "text,id,text\nhello,1,bye\n", "line 1: two columns are called 'text'"),
        ("t.csv", "hello\ntext\nbye\n", "no header with a column 'text'"),
        ("t.csv", "text,id\nbroken\nline,1\n", "line 2: the row has 1 cells and the header 2"),
        ("t.tsv", 'text\n"Best phone\nonly 6"\n', "line 2: a quote joins several lines"),
    ],
)
def test_texts_that_are_unclear_are_refused(name, content, cause, tmp_path):
    with pytest.raises(LlmeError, match=cause):
        texts_of(saved(tmp_path, name, content))


def test_wordnet_gives_definitions_and_examples_as_texts(tmp_path):
    saved(tmp_path, "data.noun", '  1 The licence.\n00000001 05 n 01 dog 0 000 | a pet; loyal; "it barks"; "sit"  \n')
    assert texts_of(tmp_path) == ["a pet; loyal", "it barks", "sit"]
