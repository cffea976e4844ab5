"""URLs, fingerprints and what importing costs."""

import gzip
import os
import subprocess
import sys
import threading
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats import Batch, check_readable, fingerprint, write_vectors
from tests.formats.reading import INPUTS, VECTORS, WORDS, as_text, assert_reads, read, refusal, saved


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["crlf.txt", "header.vec.xz", "one_member.zip", "list_column.parquet", "tabs.tsv"])
def test_http(name, web, tmp_path):
    path = saved(tmp_path, name, (INPUTS / name).read_bytes())
    check_readable(source := Source(path=f"{web}/{name}?download=1"))
    assert_reads(source.path, *read(path)[:2])
    assert fingerprint(source) == fingerprint(Source(path=path))
    assert source.name == name.partition(".")[0]


def test_a_failed_request_shows_its_status_but_not_its_signature(web):
    with pytest.raises(LlmeError, match="404") as error:
        read(f"{web}/absent.vec?signature=secret")
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("name", ["v.vec.gz", "v.parquet", "v.npy", "v.safetensors", "v.tsv"])
def test_an_fsspec_url(name):
    write_vectors(url := f"memory://{uuid.uuid4()}/{name}", [Batch(WORDS, VECTORS)])
    assert_reads(url)


def test_a_pipe():
    reader, writer = os.pipe()
    with os.fdopen(reader):
        with os.fdopen(writer, "wb") as pipe:
            pipe.write(as_text().encode())
        assert_reads(f"/dev/fd/{reader}")


def test_missing_files_are_known_early(tmp_path):
    assert refusal(tmp_path / "absent.vec") == "no such file or folder"
    with pytest.raises(LlmeError, match=r"absent\.txt: no such file"):
        check_readable(Source(path=INPUTS / "crlf.txt", keep=tmp_path / "absent.txt"))


def test_glob_characters_in_a_name_are_just_characters(tmp_path):
    assert_reads(saved(tmp_path, "v[1]*::x.txt.gz", gzip.compress(as_text().encode())))


def test_a_fingerprint_follows_content_and_options_only(tmp_path):
    def of(name, vectors=VECTORS, words=WORDS, keep_text="fern", **options):
        write_vectors(str(tmp_path / f"{name}.npy"), [Batch(words, vectors)])
        keep = saved(tmp_path, f"{name}.keep", keep_text)
        return fingerprint(Source(path=tmp_path / f"{name}.npy", keep=keep, **options))

    assert of("a") == of("b", weight=2, lowercase=False)
    changed = [of("a"), of("a", -VECTORS), of("a", words=WORDS[::-1]), of("a", keep_text="moss"), of("a", first=2)]
    assert len(set(changed)) == len(changed)


def test_importing_is_light():
    heavy = {"dask", "distributed", "prefect", "numba", "gensim", "spacy", "s3fs", "huggingface_hub"}
    code = f"import sys, llme_dask.formats; assert not sys.modules.keys() & {heavy}"
    subprocess.run([sys.executable, "-c", code], check=True)
