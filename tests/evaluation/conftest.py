import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.evaluation import toy


@pytest.fixture(scope="session")
def benchmarks(tmp_path_factory):
    return toy.write_benchmarks(tmp_path_factory.mktemp("benchmarks"))


@pytest.fixture(scope="session")
def good(tmp_path_factory):
    return toy.write_source(tmp_path_factory.mktemp("sources") / "good.vec", noise=0.3, seed=1)


@pytest.fixture(scope="session")
def partial_source(tmp_path_factory):
    return toy.write_source(tmp_path_factory.mktemp("sources") / "part.vec", noise=0.6, seed=2, kept=slice(20, None))


@pytest.fixture(autouse=True)
def upstream(tmp_path_factory, monkeypatch):
    """An empty local server stands in for the upstream one, so that no test can reach the network."""
    folder, asked = tmp_path_factory.mktemp("upstream"), []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *args):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("LLME_BENCHMARKS_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("LLME_BENCHMARKS", raising=False)
        cache = tmp_path_factory.mktemp("cache")
        monkeypatch.setattr("pooch.os_cache", lambda project: cache)
        yield SimpleNamespace(folder=folder, asked=asked, cache=cache)
        server.shutdown()
