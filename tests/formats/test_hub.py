"""`hf://`, through the real client, against a small stand-in for the Hub."""

import hashlib
import json
import shutil
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from itertools import count
from unittest.mock import Mock
from urllib.parse import unquote

import numpy as np
import pytest
from huggingface_hub import constants, file_download, hf_api, hf_hub_url
from huggingface_hub.utils import _headers, _http
from safetensors.numpy import save

from llme_dask.config.knowledge import Encoder
from llme_dask.config.source import Source
from llme_dask.encoders.files import ModelFiles
from llme_dask.encoders.model import find_model
from llme_dask.errors import LlmeError, TransientError
from llme_dask.formats import fingerprint
from llme_dask.formats.containers.transport import is_folder
from tests.formats.reading import VECTORS, assert_reads, read, saved, serving
from tests.knowledge.miniature import write_encoder

MODEL, COMMIT = "hf://owner/model", "c" * 40
FILES = {
    "vocab.txt": b"[UNK]\nfern\n##s\nmoss\n",
    "model.safetensors": save({"word_embeddings.weight": VECTORS, "layer": np.ones(1 << 18, np.float32)}),
}


class Hub(BaseHTTPRequestHandler):
    """Serves `files` as any model but `owner/copy`. A request for which `fails` is true gets the `fault`."""

    files = FILES
    copy_files = {}  # noqa: RUF012
    sent = 0
    is_down = False
    fault = 503  # a status, or "cut" for an answer that ends halfway
    fails = staticmethod(lambda: False)

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if Hub.is_down:
            return
        status, body, headers = self.answer()
        length = len(body)
        if Hub.fails():
            if Hub.fault == "cut":
                body = body[: length // 2]
            else:
                status, body, headers, length = Hub.fault, b"", {}, 0
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(length)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            Hub.sent += len(body)
            self.wfile.write(body)

    do_POST = do_HEAD = do_GET

    def answer(self):
        files = Hub.copy_files if "owner/copy" in self.path else Hub.files
        if "/resolve/" in self.path:
            content = files.get(unquote(self.path).partition("/resolve/")[2].partition("/")[2])
            if content is None:
                return 404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}
            headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()}
            if "Range" not in self.headers:
                return 200, content, headers
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            return 206, content[int(first) : int(last or len(content)) + 1], headers
        if "/tree/" in self.path or "/paths-info/" in self.path:
            facts = [
                {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                for name, content in files.items()
            ]
        else:
            facts = {"id": "owner/model", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        return 200, json.dumps(facts).encode(), {}


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    monkeypatch.setattr(Hub, "sent", 0)
    for module in (_http, file_download):  # the client waits before it tries again
        monkeypatch.setattr(module, "time", Mock(wraps=time, sleep=lambda seconds: None))
    real = constants.ENDPOINT
    with serving(Hub) as address:
        for name, value in {"ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": False}.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(hf_api.api, "endpoint", address)  # the shared client keeps the address it was made with
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(real, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        # No request of these tests may reach the real Hub.
        assert hf_hub_url("owner/model", "vocab.txt", endpoint=address).startswith(address)
        yield


def test_only_the_token_table_is_fetched_and_a_new_revision_is_seen(monkeypatch):
    assert_reads(MODEL, ["fern", "moss"], VECTORS[[1, 3]])
    assert Hub.sent < 100_000
    before = fingerprint(Source(path=MODEL))
    monkeypatch.setattr(Hub, "files", FILES | {"vocab.txt": b"[UNK]\nreed\n##s\nsedge\n"})
    assert fingerprint(Source(path=MODEL)) != before
    assert_reads(MODEL, ["reed", "sedge"], VECTORS[[1, 3]])


@pytest.mark.parametrize("told", [True, False], ids=["offline mode", "no answer"])
def test_the_cache_serves_when_the_hub_is_out_of_reach(told, monkeypatch, tmp_path):
    monkeypatch.setattr(Hub, "is_down", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", told)
    with pytest.raises(TransientError):
        read(MODEL)
    for folder in ("refs", f"snapshots/{COMMIT}"):
        (tmp_path / "models--owner--model" / folder).mkdir(parents=True)
    saved(tmp_path / "models--owner--model", "refs/main", COMMIT)
    for name, content in FILES.items():
        saved(tmp_path / "models--owner--model", f"snapshots/{COMMIT}/{name}", content)
    for location in (MODEL, f"{MODEL}@main", f"{MODEL}@{COMMIT}/"):
        assert_reads(location, ["fern", "moss"], VECTORS[[1, 3]])


@pytest.fixture
def encoders(monkeypatch, tmp_path_factory):
    """Puts an encoder with a prompt on the hub, and `owner/copy`, a conversion of it that names no pooling."""
    folder = tmp_path_factory.mktemp("encoder")
    write_encoder(folder, ["fern"], VECTORS[:1], pooling={"pooling_mode": "cls"}, prompt="query ")
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}
    config = json.loads(files["config.json"]) | {"_name_or_path": "owner/model"}
    converted = {name: files[name] for name in ("tokenizer.json", "onnx/model.onnx")}
    monkeypatch.setattr(Hub, "files", FILES | files)
    monkeypatch.setattr(Hub, "copy_files", converted | {"config.json": json.dumps(config).encode()})


def recipe_of(model):
    return find_model(Encoder(model=model)).recipe


def table_of(location):
    words, vectors = read(location)[:2]
    return words, vectors.tolist()


@pytest.mark.usefixtures("encoders")
@pytest.mark.parametrize(
    ("name", "fault"),
    [("encoder", 429), ("encoder", "cut"), ("conversion", 503), ("source", 429), ("source", 503), ("source", "cut")],
)
def test_an_outage_at_any_request_is_a_passing_fault_and_leaves_no_harm(name, fault, monkeypatch, tmp_path):
    use, location = {
        "encoder": (recipe_of, MODEL),
        "conversion": (recipe_of, "owner/copy"),
        "source": (table_of, MODEL),
    }[name]

    def use_until(request):
        requests = count()
        monkeypatch.setattr(Hub, "fails", lambda: next(requests) >= request)
        return use(location), next(requests)

    monkeypatch.setattr(Hub, "fault", fault)
    expected, total = use_until(np.inf)
    for request in range(total):
        shutil.rmtree(tmp_path, ignore_errors=True)
        for outage_from in (request, 0):  # the second try meets the cache that the first left half filled
            with suppress(TransientError):
                assert use_until(outage_from)[0] == expected
        assert use_until(np.inf)[0] == expected


@pytest.mark.usefixtures("encoders")
def test_a_fetched_encoder_loads_during_an_outage_and_its_files_are_no_whole_source(monkeypatch):
    recipe = recipe_of("owner/copy")
    monkeypatch.setattr(Hub, "fails", lambda: True)
    assert recipe_of("owner/copy") == recipe
    assert (recipe.pooling, recipe.prompt) == ("cls", "query ")
    for location in (MODEL, f"{MODEL}/vectors.txt"):
        with pytest.raises(TransientError):
            read(location)


def test_a_busy_hub_does_not_make_a_folder_a_file(monkeypatch):
    answers = iter([False])  # that the model exists
    monkeypatch.setattr(Hub, "fails", lambda: next(answers, True))
    with pytest.raises(TransientError):
        is_folder(f"{MODEL}/wordnet")


@pytest.mark.parametrize("is_forbidden", [False, True])
def test_what_the_hub_lacks_or_forbids_is_a_lasting_fault(is_forbidden, monkeypatch):
    monkeypatch.setattr(Hub, "fault", 403)
    monkeypatch.setattr(Hub, "fails", lambda: is_forbidden)
    for use in (lambda: recipe_of(MODEL), lambda: read(f"{MODEL}/vectors.txt")):
        with pytest.raises(LlmeError) as raised:
            use()
        assert not isinstance(raised.value, TransientError)


@pytest.mark.parametrize(
    "fetch",
    [
        lambda: read(MODEL),
        lambda: ModelFiles.pinned(MODEL, None),
        lambda: ModelFiles(MODEL, COMMIT, frozenset(FILES)).path("vocab.txt"),
    ],
    ids=["source", "encoder", "encoder on a worker"],
)
def test_the_hub_is_not_told_what_is_installed(fetch, monkeypatch):
    clients = []
    monkeypatch.setattr(Hub, "log_request", lambda request, *_: clients.append(request.headers["User-Agent"]))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(_headers, "is_torch_available", lambda: True)
    with suppress(LlmeError, TransientError):  # this hub has no encoder
        fetch()
    assert clients
    assert not [client for client in clients if "torch" in client]
