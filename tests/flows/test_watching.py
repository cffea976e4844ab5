import os
import shutil
import socket
from pathlib import Path

import pytest
from click.testing import CliRunner
from llme_dask.flows import watching
from llme_dask.flows.vanished import refuse_vanished
from llme_dask.flows.watching import settled

import llme_dask
from llme_dask import LlmeError, formats
from llme_dask.cli.serve import command as serve
from llme_dask.config.job import choose_sources
from llme_dask.config.source import Source
from llme_dask.store import Folder, Output
from tests.ports import free_port

SOURCES = ["glove.6B.txt.gz", "Wiki.VEC", "news.bin", "table.npy", "vectors.tsv", "kept.kv", "partial-wiki.txt"]
SOURCES += ["changes2020.vec", "license_plates.vec", "notice-board.bin"]
OTHERS = [
    ".DS_Store", "._news.bin", ".news.bin.Ab12Cd", "~$vectors.tsv", "news.bin~", "README", "readme.txt", "LICENSE.TXT",
    "README_glove.txt", "LICENSE-MIT", "notes.md", "SHA256SUMS", "news.bin.sha256", "news.json", "llme.toml",
    "table.words.txt", "vectors.metadata.tsv", "kept.kv.vectors.npy", "next.vec.part", "next.vec", "more.crdownload",
    "torrent.bin", "torrent.bin.aria2", "upload.TMP", "Thumbs.db", "_SUCCESS", "old/glove.txt", "lost+found/1",
]  # fmt: skip
MODEL = ["bert/model.safetensors", "bert/tokenizer.json", "bert/vocab.txt", "bert/README.md"]


def put(folder, *names, text="a 1 2\n"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def find_sources(folder, **parameters):
    return watching.find_sources({"sources": folder} | parameters)


def names(found):
    return {path.rpartition("/")[2] for path in found}


def test_only_sources_are_found_and_a_model_is_one(tmp_path):
    put(tmp_path, *SOURCES, *OTHERS, *MODEL)
    assert names(find_sources(f"{tmp_path}/")) == {*SOURCES, "bert"}
    assert names(find_sources(str(tmp_path), include=["w*.vec", "B*"])) == {"Wiki.VEC", "bert"}


@pytest.mark.parametrize(
    ("written", "changed"),
    [
        ("news.bin", {"news.bin"}),
        ("table.words.txt", {"table.npy"}),
        ("kept.kv.vectors.npy", {"kept.kv"}),
        ("bert/tokenizer.json", {"bert"}),
        ("bert/.cache/lock", set()),
        ("README", set()),
    ],
)
def test_a_source_changes_with_its_own_files_only(tmp_path, written, changed):
    put(tmp_path, *SOURCES, *OTHERS, *MODEL)
    before = find_sources(str(tmp_path))
    put(tmp_path, written, text="another length")
    assert names(dict(find_sources(str(tmp_path)).items() - before.items())) == changed


def test_a_link_changes_with_its_target(tmp_path):
    put(tmp_path, "store/a.txt", "watched/b.txt")
    (tmp_path / "watched/a.txt").symlink_to(tmp_path / "store/a.txt")
    before = find_sources(str(tmp_path / "watched"))
    os.utime(tmp_path / "store/a.txt", (0, 0))
    assert names(dict(find_sources(str(tmp_path / "watched")).items() - before.items())) == {"a.txt"}


def test_the_config_adds_sources_and_names_side_files(tmp_path):
    put(tmp_path, "in/a.txt", "in/common.txt", "in/out/LATEST", "far/b.txt")
    config = tmp_path / "llme.toml"
    config.write_text('sources = [{path = "in/a.txt", keep = "in/common.txt"}, "far/b.txt", "in/gone.txt", "hf://o/m"]')
    found = find_sources(str(tmp_path / "in"), config=str(config), out=str(tmp_path / "in/out"))
    assert names(found) == {"a.txt", "b.txt", "m"}


def test_a_file_that_any_other_option_names_is_watched_and_is_no_source(tmp_path):
    put(tmp_path, "in/a.txt", "in/links.csv", "far/en-de.tsv", "wordnet/data.noun")
    (tmp_path / "llme.toml").write_text('links = ["in/links.csv", "wordnet"]\nmethod = "conc"')
    parameters = {"sources": f"{tmp_path}/in", "out": f"{tmp_path}/out", "config": f"{tmp_path}/llme.toml"}
    parameters |= {
        "scheduler": "tls://127.0.0.1:1",
        "dictionary": [{"source": "en", "target": "de", "path": f"{tmp_path}/far/en-de.tsv"}],
    }
    assert names(watching.find_sources(parameters)) == {"a.txt"}
    before = watching.find_other_inputs(parameters)
    assert names(before) == {"links.csv", "wordnet", "en-de.tsv"}
    put(tmp_path, "far/en-de.tsv", "wordnet/data.noun", text="another length")
    assert names(dict(watching.find_other_inputs(parameters).items() - before.items())) == {"wordnet", "en-de.tsv"}


def test_a_moving_source_is_skipped_if_new_and_waited_for_if_known():
    before, after = {"a": "1", "b": "1"}, {"a": "1", "b": "2", "c": "1"}
    assert settled(before, after, known={"a"}) == {"a": "1"}
    assert settled(before, after, known={"a", "b"}) is None
    assert settled(before, {"a": "1"}, known={"b"}) is None


def test_a_source_has_vanished_unless_it_was_renamed_moved_or_converted(tmp_path):
    put(tmp_path, "a.txt")
    put(tmp_path, "b.txt", "moved/b.vec", text="b 3 4\n")
    put(tmp_path, "moved/b.vec", "other.txt", text="c 5 6\n")
    shutil.copy(tmp_path / "b.txt", tmp_path / "renamed.txt")
    sources = [Source(path=str(tmp_path / name)) for name in ("a.txt", "b.txt")]
    manifest = llme_dask.load(Path(__file__).parents[1] / "result/stored/format-1").manifest
    published = [manifest["sources"][0] | s.model_dump() | {"fingerprint": formats.fingerprint(s)} for s in sources]
    output = Output(Folder(str(tmp_path / "out")))
    output.version("1").write_json("manifest.json", manifest | {"sources": published})
    output.point_to(output.version("1"))

    def check(*files):
        refuse_vanished(output, choose_sources([tmp_path / file for file in files], []))

    check("a.txt", "renamed.txt")
    check("a.txt", "moved/b.vec")
    with pytest.raises(LlmeError, match=r"now missing: \S*/b.txt\. "):
        check("a.txt", "other.txt")

    output.version("1").write_json("manifest.json", manifest | {"sources": published, "language": "en"})
    german = {"path": tmp_path / "moved/b.vec", "language": "de"}
    with pytest.raises(LlmeError, match=r"now missing: \S*/b.txt\. "):
        refuse_vanished(output, choose_sources([tmp_path / "a.txt", german], []))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out=out", "no sources"),
        ("--sources=in", "no output folder"),
        ("--sources=nowhere --out=out", "nowhere: no such file or folder"),
        ("--sources=in/a.txt --out=out", "this is a file"),
        ("--sources=in --out=in/", "different folders"),
        ("--sources=in --out=.", "holds other files"),
        ("--sources=in --out=out --name=a/b", "may hold only letters"),
        ("--sources=in --out=out --dim=0", "dim: "),
        ("--sources=in --out=out --cron=nightly", "is not a schedule"),
        ("--sources=in --out=out --cron=@daily --every=5", "not both"),
        ("--sources=in --out=out --api-url=http://127.0.0.1:{free}/api", "cannot reach the Prefect server"),
        ("--sources=in --out=out --port={taken}", "choose another with --port"),
    ],
)
def test_serve_refuses_bad_input_before_starting_anything(tmp_path, monkeypatch, arguments, message):
    put(tmp_path, "in/a.txt")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "home"))
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(LlmeError, match=message):
        words = arguments.format(free=free_port(), taken=taken.getsockname()[1]).split()
        CliRunner().invoke(serve, words, catch_exceptions=False)
