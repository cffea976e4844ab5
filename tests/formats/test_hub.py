"""`hf://`, through the real client, against a small stand-in for the Hub."""

import hashlib
import json
import re
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest
from huggingface_hub import constants, hf_api, hf_hub_url
from huggingface_hub.utils import _headers
from safetensors.numpy import save

from llme_dask.config.source import Source
from llme_dask.encoders.files import ModelFiles
from llme_dask.errors import LlmeError, TransientError
from llme_dask.formats import fingerprint
from tests.formats.reading import VECTORS, assert_reads, read, saved, serving

MODEL, COMMIT = "hf://owner/model", "c" * 40
FILES = {
    "vocab.txt": b"[UNK]\nfern\n##s\nmoss\n",
    "model.safetensors": save({"word_embeddings.weight": VECTORS, "layer": np.ones(1 << 18, np.float32)}),
}


class Hub(BaseHTTPRequestHandler):
    files, sent, is_down = FILES, 0, False

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = 200, json.dumps({"id": "owner/model", "sha": COMMIT}).encode()
        if Hub.is_down:
            return
        if "/resolve/" in self.path:
            first, last = map(int, re.findall(r"\d+", self.headers.get("Range", "0-99999999")))
            status, body = 206, Hub.files[self.path.rpartition("/")[2]][first : last + 1]
        elif "/tree/" in self.path or "/paths-info/" in self.path:
            entries = [
                {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                for name, content in Hub.files.items()
            ]
            body = json.dumps(entries).encode()
        Hub.sent += len(body)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def do_HEAD(self):
        self.send_error(404)


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    monkeypatch.setattr(Hub, "sent", 0)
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
