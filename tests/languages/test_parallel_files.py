import csv
import gzip

import pytest

from llme_dask.config.languages import Dictionary
from llme_dask.errors import LlmeError
from llme_dask.formats.tables.parallel import read_parallel

PAIRS = [
    ("Where is my card, please?", "Wo ist meine Karte, bitte?"),
    ('He said "no"; then he left.', 'Er sagte "nein"; dann ging er.'),
    ("The fee is 3 euros.", "Die Gebühr beträgt 3 Euro."),
    ("Yes, of course.", "Ja, natürlich."),
]


def read(path, encoding="utf-8"):
    warnings = []
    pairs = list(read_parallel(Dictionary(source="en", target="de", path=path), encoding, warnings.append))
    return pairs, warnings


def write_table(path, rows, separator, encoding="utf-8"):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    return path


LAYOUTS = {
    "bare": PAIRS,
    "header": [("source", "target"), *PAIRS],
    "reversed header": [("Deutsch", "English"), *(pair[::-1] for pair in PAIRS)],
    "title and empty rows": [("Our help centre", ""), ("", ""), ("en", "de"), PAIRS[0], ("", ""), *PAIRS[1:]],
    "three languages": [("id", "fr", "en-GB", "de-DE"), *((7, "Bonjour", *pair) for pair in PAIRS)],
    "ids": [(9 - place, english, 40 - place, german) for place, (english, german) in enumerate(PAIRS)],
    "untranslated": [*PAIRS, ("Log in", "Log in")],
    "markup and line breaks": [(f"<p>{english}</p>", german.replace(" ", "\n", 1)) for english, german in PAIRS],
}


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_table_gives_the_same_pairs_however_it_was_saved(tmp_path, layout, separator):
    assert read(write_table(tmp_path / "pairs.csv", LAYOUTS[layout], separator)) == (PAIRS, [])


def test_an_aligners_bars_and_another_encoding(tmp_path):
    (tmp_path / "pairs.txt").write_text("".join(f"{english} ||| {german}\n" for english, german in PAIRS), "cp1252")
    assert read(tmp_path / "pairs.txt", "cp1252")[0] == PAIRS
    with pytest.raises(LlmeError, match="--texts-encoding"):
        read(tmp_path / "pairs.txt")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Secret one\nSecret two\n", "only one column"),
        ("One,Eins\nTwo,Zwei\nSecret, of course,Geheim\n", "line 3.*needs quotes"),
        ("en\tfr\nSecret\tSecrète\n", "no column for de"),
        ("", "no rows"),
    ],
)
def test_a_fault_is_named_and_no_text_is_quoted(tmp_path, content, message):
    (tmp_path / "pairs.csv").write_text(content, "utf-8")
    with pytest.raises(LlmeError, match=message) as raised:
        read(tmp_path / "pairs.csv")
    assert "Secret" not in str(raised.value)


TMX = """<?xml version="1.0" encoding="{encoding}"?>
<!DOCTYPE tmx SYSTEM "tmx14.dtd">
<tmx version="1.4"{namespace}><header srclang="en-US"/><body>
<tu><note>Checked</note>
  <tuv xml:lang="fr"><seg>Cliquez ici</seg></tuv>
  <tuv xml:lang="DE-de"><seg>Bitte <bpt i="1">&lt;b></bpt>hier<ept i="1">&lt;/b></ept> drücken</seg></tuv>
  <tuv xml:lang="en-US"><prop type="x">y</prop><seg>Press <hi>here</hi><ph>{{0}}</ph></seg></tuv>
</tu>
<tu><tuv xml:lang="en-US"><seg>Only in English</seg></tuv></tu>
<tu><tuv lang="en"><seg>Terms &amp; fees</seg></tuv><tuv lang="de"><seg>Gebühren</seg></tuv></tu>
</body></tmx>"""


@pytest.mark.parametrize(
    ("name", "encoding", "namespace"),
    [("a.tmx", "utf-8", ""), ("a.TMX", "utf-16", ' xmlns="http://www.lisa.org/tmx14"'), ("a.tmx.gz", "utf-8", "")],
)
def test_a_translation_memory(tmp_path, name, encoding, namespace):
    content = TMX.format(encoding=encoding, namespace=namespace).encode(encoding)
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert read(tmp_path / name)[0] == [("Press here", "Bitte hier drücken"), ("Terms & fees", "Gebühren")]


def test_a_translation_memory_that_is_cut_short_or_for_other_languages(tmp_path):
    content = TMX.format(encoding="utf-8", namespace="")
    (tmp_path / "a.tmx").write_text(content[:-30], "utf-8")
    with pytest.raises(LlmeError, match=r"a\.tmx.*cannot be read as TMX.*line \d+"):
        read(tmp_path / "a.tmx")
    (tmp_path / "a.tmx").write_text(content.replace("DE-de", "es").replace('"de"', '"es"'), "utf-8")
    with pytest.raises(LlmeError, match="no translation unit with both en and de"):
        read(tmp_path / "a.tmx")
