"""The sample files, against the results that expected.json gives for them."""

import gzip
import json
import re

import pyarrow.parquet as pq
import pytest

from llme_dask.formats.containers import lines
from llme_dask.formats.readers import word2vec
from tests.formats.reading import INPUTS, assert_reads, read, refusal, saved

CASES = json.loads((INPUTS / "expected.json").read_text("utf-8"))
EXPORTS = json.loads((INPUTS / "exports" / "expected.json").read_text("utf-8"))
LOADABLE = [name for name in CASES if "words" in CASES[name]]
CAUSES = {
    "nan_value.txt": "^line 3: .*not a finite number",
    "short_row.vec": "^line 4: the row has 3 values where 4 are expected",
    "fewer_rows_than_header.vec": "truncated: the header promises 6 rows and 4 were found",
    "truncated_record.bin": "truncated inside record 4 of 4",
    "truncated_archive.txt.gz": "compressed data is truncated",
    "latin1.txt": "^line 3: .*not UTF-8.*--encoding",
    "lfs_pointer.bin": "Git LFS pointer",
    "web_page.vec": "HTML page",
    "two_members.zip": "choose one of 'fruit.2d.txt', 'fruit.3d.txt'",
}


@pytest.mark.parametrize("name", CASES)
def test_convert(name, llme, tmp_path):
    case, outcome = CASES[name], llme("convert", INPUTS / name, tmp_path / "out.parquet")
    if "error" in case:
        assert outcome.exit_code == 1
        assert re.search(CAUSES[name], outcome.stderr.partition(f"{name}: ")[2])
        assert not list(tmp_path.iterdir())
    else:
        assert outcome.exit_code == 0, outcome.output
        assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {"word": case["words"], "vector": case["vectors"]}
        warnings = [line.partition(name)[2] for line in outcome.stderr.splitlines() if line.startswith("Warning")]
        assert [case["warns"] in line for line in warnings] == [True] if "warns" in case else not warnings


@pytest.mark.parametrize("chunk", [1, 7, 40])
@pytest.mark.parametrize("name", CASES)
def test_chunk_boundaries_change_nothing(name, chunk, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk)
    monkeypatch.setattr("llme_dask.formats.readers.text._SAMPLE_LINES", 3)
    monkeypatch.setattr(word2vec, "BLOCK_BYTES", chunk)
    case = CASES[name]
    if "error" in case:
        assert re.search(CAUSES[name], refusal(INPUTS / name))
    else:
        assert_reads(INPUTS / name, case["words"], case["vectors"], case.get("warns"))


@pytest.mark.parametrize("name", [name for name in LOADABLE if name.endswith((".txt", ".vec", ".csv", ".tsv"))])
def test_forms_combine(name, tmp_path):
    text = (INPUTS / name).read_bytes().decode("utf-8-sig").replace("\r\n", "\n").replace("\n", "\r\n\r\n")
    path, case = saved(tmp_path, f"{name}.GZ", gzip.compress(text.encode("utf-8-sig"))), CASES[name]
    assert_reads(path, case["words"], case["vectors"], case.get("warns"))


def test_options_come_from_flags_and_the_config_file(llme, tmp_path):
    config = saved(tmp_path, "llme.toml", f"[[sources]]\npath = '{INPUTS}/uri_words.txt.gz'\nstrip-prefix = '/c/en/'\n")
    outcome = llme(
        "convert", INPUTS / "uri_words.txt.gz", tmp_path / "o.npy", "--config", config, "--drop-phrases", "--first=2"
    )
    assert outcome.exit_code == 0, outcome.output
    assert (tmp_path / "o.words.txt").read_text() == "##th\ngutter\n"


def test_each_refusal_has_its_remedy():
    assert read_words("latin1.txt", encoding="latin-1") == ["pain", "sel", "crème", "thé"]
    assert read_words("truncated_record.bin", allow_truncated=True) == ["mast", "keel", "boom"]
    assert read_words("fewer_rows_than_header.vec", allow_truncated=True) == ["flint", "chalk", "slate", "shale"]
    assert read(INPUTS / "two_members.zip", member="fruit.3d.txt")[1].shape[1] == 3


def read_words(name, **options):
    return read(INPUTS / name, **options)[0]


@pytest.mark.parametrize("name", EXPORTS)
def test_files_as_other_tools_export_them(name):
    case, path = EXPORTS[name], INPUTS / "exports" / name
    if name == "counts.npy":
        assert "counts.words.txt: its lines, such as 'heron 900', seem to have a second column" in refusal(path)
        return
    words, vectors, warnings = read(path)
    assert words == case["words"]
    assert vectors.tolist() == case["vectors"] if "vectors" in case else abs(vectors).max() < 1
    assert all(warning.endswith("left out: 1, such as column 1") for warning in warnings)
