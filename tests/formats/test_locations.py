"""URLs, fingerprints and what importing costs."""

import gzip
import io
import os
import subprocess
import sys
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError, TransientError
from llme_dask.formats import Batch, check_readable, fingerprint, same_content, write_vectors
from tests.formats.reading import INPUTS, VECTORS, WORDS, as_text, assert_reads, read, refusal, saved, serving

SIGNED = "v%20%7E%2B.txt?sig=a%2Fb%3D%7e&to=x%3Ay"


class Handler(SimpleHTTPRequestHandler):
    """Serves a folder. The path's first part may ask for a fault or a quirk."""

    def send_head(self):
        kind, _, rest = self.path[1:].partition("/")
        if kind.isdigit() or (kind == "signed" and rest != SIGNED):
            return self.send_error(int(kind) if kind.isdigit() else 403)
        if kind == "dropped":
            return None
        if kind not in ("signed", "encoded", "cut", "moved"):
            return super().send_head()
        body = gzip.compress(as_text().encode()) if kind == "encoded" else as_text().encode()
        self.send_response(302 if kind == "moved" else 200)
        self.send_header("Location", f"/signed/{SIGNED}")
        self.send_header("Content-Encoding", "gzip" if kind == "encoded" else "identity")
        self.send_header("Content-Length", str(len(body) + 99 * (kind == "cut")))
        self.end_headers()
        return io.BytesIO(body)


@pytest.fixture
def web(tmp_path):
    with serving(partial(Handler, directory=tmp_path)) as address:
        yield address


@pytest.mark.parametrize("path", [f"signed/{SIGNED}", "moved/v.txt", "encoded/v.txt.gz", "encoded/v.txt", "é 1.txt"])
def test_a_url_is_sent_as_it_is_spelt_and_decoded_once(path, web, tmp_path):
    saved(tmp_path, "é 1.txt", as_text())
    assert fingerprint(Source(path=f"{web}/{path}"))
    assert_reads(f"{web}/{path}")


@pytest.mark.parametrize(("fault", "passes"), [("503", True), ("dropped", True), ("cut", True), ("403", False)])
def test_a_fault_that_may_pass_has_its_own_type(fault, passes, web):
    url = f"{web}/{fault}/v.txt".replace("://", "://secret@")
    for attempt in (
        lambda: read(url),
        lambda: read(INPUTS / "crlf.txt", keep=url),
        lambda: fingerprint(Source(path=url)),
    ):
        with pytest.raises(LlmeError) as error:
            attempt()
        assert isinstance(error.value, TransientError) == passes
        assert "secret" not in str(error.value)


def test_a_bug_in_a_reader_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.setattr("llme_dask.formats.readers.text.find_layout", None)
    with pytest.raises(TypeError):
        read(INPUTS / "crlf.txt")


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
        with pytest.raises(LlmeError, match=r"this is a pipe.*save it to a file"):
            fingerprint(Source(path=f"/dev/fd/{reader}"))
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


def test_a_fingerprint_covers_the_suffix_and_still_matches_the_first_release(tmp_path):
    as_csv, as_txt = (fingerprint(Source(path=saved(tmp_path, name, "item 7,0.5,2\n"))) for name in ("v.csv", "v.txt"))
    assert as_csv != as_txt
    assert same_content(as_csv, "aba271b97f7a0a8ba8023e5426c38591")


def test_importing_is_light():
    heavy = {"dask", "distributed", "prefect", "numba", "gensim", "spacy", "s3fs", "huggingface_hub"}
    code = f"import sys, llme_dask.formats; assert not sys.modules.keys() & {heavy}"
    subprocess.run([sys.executable, "-c", code], check=True)
