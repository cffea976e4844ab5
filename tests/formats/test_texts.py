"""Texts in JSON Lines, in nested fields and in HTML, wherever texts are read."""

import gzip
import json
import lzma
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from llme_dask.errors import LlmeError
from llme_dask.evaluation import task_files
from llme_dask.formats.tables.html_text import visible_text
from llme_dask.formats.tables.texts import read_text_rows, read_texts
from tests.formats.reading import INPUTS, saved, texts_of

TEXTS = ["card lost", "café, late"]
LINES = "".join(json.dumps({"id": n, "Text": text}) + "\n" for n, text in enumerate(TEXTS))


@pytest.fixture(params=["jsonl", "parquet"])
def records(request, tmp_path):
    def save(rows, name="t"):
        path = tmp_path / f"{name}.{request.param}"
        if request.param == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)
        else:
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return save


def test_the_sample_files():
    folder = INPUTS / "texts"
    tickets = ["card lost", "refund missing", "parcel late"]
    assert texts_of(folder / "tickets.jsonl") == tickets
    assert texts_of(folder / "html_tickets.csv") == tickets[:2]
    assert texts_of(folder / "nested_texts.parquet", "translation.en") == tickets
    with pytest.raises(LlmeError, match=r"--column. Its columns are: 'id', 'translation.de', 'translation.en'"):
        texts_of(folder / "nested_texts.parquet")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.ndjson", "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n")),
        ("t.json.gz", gzip.compress(LINES.encode())),
        ("t.JSONL.xz", lzma.compress(LINES.encode())),
        ("t.jsonl.zst", pa.compress(LINES.encode(), "zstd", asbytes=True)),
        ("part-00000", LINES),
        ("t.jsonl", "\n".join(map(json.dumps, TEXTS))),
        ("t.json", json.dumps([{"body": text} for text in TEXTS], indent=2)),
        ("t.json", json.dumps(TEXTS)),
        ("t.txt", "id\ttext\n1\tcard lost\n2\tcafé, late\n"),
        ("t.csv", 'sep=,\ntext\ncard lost\n"café, late"\n'),
        ("t.csv", 'Our tickets\n\ntext\ncard lost\n"café, late"\n'),
    ],
    ids=lambda value: value[:12],
)
def test_texts_read_the_same_however_they_are_saved(name, content, tmp_path):
    assert texts_of(saved(tmp_path, name, content)) == TEXTS


@pytest.mark.parametrize(("name", "content"), [("t.jsonl", LINES), ("t.csv", 'id,text\n1,card lost\n2,"café, late"')])
def test_the_file_inside_an_archive_gives_the_format(name, content, tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr(name, content)
    assert texts_of(tmp_path / "export.zip") == TEXTS


@pytest.mark.parametrize("lines", [["{name} is late", "{name} is lost"], ["message, please", "thanks", "bye"]])
def test_plain_lines_stay_lines(lines, tmp_path):
    assert texts_of(saved(tmp_path, "t.txt", "\n".join(lines))) == lines


@pytest.mark.parametrize(
    ("record", "column"),
    [
        (lambda text: {"id": "a", "doc": {"lang": "en", "text": text}}, None),
        (lambda text: {"id": "a", "message": {"role": "user", "content": text}}, None),
        (lambda text: {"body": text, "tags": [{"text": "x"}]}, None),
        (lambda text: {"n": 1, "ticket": {"words": text}}, None),
        (lambda text: {"id": "a", "pair": {"de": "x", "en": text}}, "Pair.EN"),
        (lambda text: {"id": "a", "pair": {"de": "x", "en": text}}, "en"),
        (lambda text: {"a.b": text, "c": "x"}, "a.b"),
        (lambda text: {"turns": [{"say": "x"}, {"say": text}]}, "turns.1.say"),
        (lambda text: {"turns": [{"say": text}, {"say": "x"}]}, "turns[0].say"),
        (lambda text: {"id": "a", "answers": {"all": [text]}}, "answers"),
    ],
)
def test_a_nested_field_is_found(record, column, records):
    assert texts_of(records([record(text) for text in TEXTS]), column) == TEXTS


@pytest.mark.parametrize(
    ("record", "column"),
    [
        ({"id": "a1", "size": 3}, None),
        ({"uid": "a1", "paragraphs": ["one", "two"]}, None),
        ({"lang": "en", "text": [5, 7]}, None),
        ({"question": {"text": "why"}, "answer": {"text": "so"}}, None),
        ({"tweet": "my card is lost", "hashtags": [{"text": "bank"}]}, None),
        ({"body": {"de": "x", "en": "y"}, "lang": "en"}, None),
        ({"pair": {"de": "x", "en": "y"}}, "pair"),
        ({"pair": {"de": "x", "en": "y"}}, "pair.fr"),
    ],
)
def test_a_doubtful_field_is_left_to_the_user(record, column, records):
    path = records([record])
    with pytest.raises(LlmeError, match=r"name one with --column\. Its columns are: '"):
        texts_of(path, column)
    with pytest.raises(LlmeError, match=r"name one with --texts-column$"):
        list(read_texts(str(path), column, private=True))


def test_every_record_gives_one_text(records, caplog):
    rows = [{"doc": None}, {"doc": {"text": ["one", "two"]}}, {"doc": {"text": None}}, {"doc": {"text": []}}]
    assert texts_of(records(rows)) == ["", "one\ntwo", "", ""]
    assert " 1: the field of texts is missing or null" in caplog.text


def test_parquet_maps_dictionaries_and_bytes_hold_texts(tmp_path):
    pairs = pa.array([[("de", "x"), ("en", text)] for text in TEXTS], pa.map_(pa.string(), pa.string()))
    columns = {"pair": pairs, "coded": pa.array(TEXTS).dictionary_encode(), "text": [t.encode() for t in TEXTS]}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    assert [texts_of(tmp_path / "t.parquet", column) for column in ("pair.en", "coded", None)] == [TEXTS] * 3


def test_other_keys_are_kept_as_strings_and_half_an_emoji_is_replaced(tmp_path, caplog):
    lines = '{"id": 1, "text": "cut \\ud83d", "tags": ["é"]}\n' + '{"id": "b", "text": 42}\n' * 9000
    path = saved(tmp_path, "t.jsonl", lines + '{"text": "x", "late": 1}\n')
    first, last = read_text_rows(str(path), None, "utf-8", others=True)
    assert first.texts[:2] == ["cut \N{REPLACEMENT CHARACTER}", "42"]
    assert {name: cells[:2].to_pylist() for name, cells in first.others} == {"id": ["1", "b"], "tags": ['["é"]', None]}
    assert [(name, cells.type) for name, cells in last.others] == [("id", pa.string()), ("tags", pa.string())]
    assert "line 9002: keys that the first records lack, such as 'late'" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LINES + '{"Text": "secret', "line 3: expected one whole JSON object"),
        ('{\n  "text": "secret"\n}\n', "line 1: expected one whole JSON object"),
        (LINES + "7\n", "line 3: expected a JSON object"),
        (LINES + '{"Text": {"a": "secret"}}\n', "line 3: the field holds further fields"),
        ('["secret", 1]\n["b", 2]\n', "is not one valid list"),
        ('{"text": ' + "[" * 100_000, "line 1: .*nested too deeply"),
        ("\n", "has no records"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_damaged_json_is_refused_without_quoting_it(content, cause, tmp_path):
    with pytest.raises(LlmeError, match=cause) as error:
        texts_of(saved(tmp_path, "t.jsonl", content))
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    "markup",
    [
        "<P>card</P><p>lost &amp; found</p>",
        "card<br>lost<BR/>&#38; found",
        "<ul><li>card<li>lost &amp; found",
        "ca<b>rd</b> lost & <a href='x?a=1&b=2' title='a > b'>found</a>",
        "<!DOCTYPE html><html><head><title>Mail</title><style>p {color: red}</style><body>card lost & found",
        "<div>card<script>if (a < b) x('<p>')</script><!-- note --> lost & found</div>",
        '<div style="display: none"><div>preview</div> text</div><table><tr><td>card<td>lost & found</table>',
        "<p class=MsoNormal><![if !x]>card<![endif]><![?]> lost<o:p>&nbsp;</o:p>& found</p>",
        '<div class="a">card lost & found<img src="data:image/png;base64,AAA',
        "&lt;p&gt;card lost &amp;amp; found&lt;/p&gt;",
        "card&nbsp;lost &amp; found",
    ],
)
def test_html_counts_as_its_visible_text(markup):
    assert visible_text(markup) == "card lost & found"


@pytest.mark.parametrize(
    "text",
    [
        "a < b",
        "if a<b and c>d  then",
        "x<p and q>y, or a<b>c",
        "Ann <ann@example.com> wrote <3",
        "List<String> and vector<int>",
        "use the <div> tag, or </span>",
        "<unk> said <name>",
        "AT&T, R&D; ?a=1&copy=2&reg=3 &copyright;",
    ],
)
def test_other_texts_stay_as_they_are(text):
    assert visible_text(text) == text


def test_a_comparison_inside_html_stays():
    assert visible_text("<p>a < b and c &gt; d</p>") == "a < b and c > d"


def test_tasks_come_from_records_and_lose_their_html(records, tmp_path):
    labelled = [{"label": n % 2, "doc": {"text": f"<p>text {n}</p>"}} for n in range(4)]
    task = task_files.read_texts(records(labelled), str)
    assert (task.texts, task.labels) == (["text 0", "text 2", "text 1", "text 3"], ["0", "0", "1", "1"])
    task = task_files.read_sentence_pairs(records([{"score": 1e-10, "sentence1": "<i>a</i>", "sentence2": "b"}]), str)
    assert (task.texts, task.ratings) == (["a", "b"], [1e-10])
    queries = [{"query": "q", "answer": "<b>a</b>"}, {"query": None, "answer": "b"}]
    assert task_files.read_retrieval(records(queries), str).texts == ["a", "b", "q"]
    with pytest.raises(LlmeError, match="but its fields are: 'query', 'answer'"):
        task_files.read_texts(records(queries), str)
    (tmp_path / "split").mkdir()
    for name in ("train", "test"):
        saved(tmp_path / "split", f"{name}.jsonl.gz", gzip.compress("\n".join(map(json.dumps, labelled)).encode()))
    assert task_files.read_retrieval(tmp_path / "split", str).texts == [f"text {n}" for n in range(4)] * 2
