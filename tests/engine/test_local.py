"""The cluster that llme starts lets nobody else in, and says why if it cannot start."""

import re

import dask
import httpx
import pytest
from bokeh.client import pull_session
from distributed import Client, Security

import llme_dask
from llme_dask.engine.dashboard import dashboard_link
from llme_dask.engine.keys import security_options, write_key
from llme_dask.engine.worker_process import WorkerProcess
from llme_dask.errors import TransientError
from tests.engine.rig import assert_no_noise, command
from tests.support import write_sources


def test_only_the_holder_of_the_key_reaches_the_scheduler_or_the_worker(local_cluster, scheduler, tmp_path):
    assert all(address.startswith("tls://127.0.0.1:") for address in (scheduler, *local_cluster.dask.scheduler.workers))
    assert local_cluster.key.stat().st_mode & 0o077 == 0
    # It trusts the scheduler, so the refusal is the scheduler's.
    other = security_options(write_key(tmp_path / "key.pem")) | {"tls_ca_file": str(local_cluster.key)}
    with pytest.raises(OSError):
        Client(scheduler, security=Security(**other), timeout=1, set_as_default=False)
    with Client(scheduler, set_as_default=False) as client:
        assert client.submit(abs, -1).result() == 1


def test_the_web_pages_open_only_below_the_printed_link(local_cluster):
    with local_cluster.client() as client:
        link = httpx.URL(dashboard_link(client))
        (worker,) = client.scheduler_info()["workers"].values()
    with httpx.Client(trust_env=False, follow_redirects=True, timeout=120) as browser:
        page = browser.get(link).raise_for_status().text
        assert "Bokeh" in page
        assert not browser.cookies, "a browser sends a cookie to every port of the host"
        parts = re.findall(r'(?:src|href)="([^":]+\.(?:js|css|svg)[^"]*)"', page)
        assert any("bokeh" in part for part in parts)
        for part in [*parts, "info/main/logs.html", "info", "."]:
            assert browser.get(link.join(part)).status_code == 200, part
        for closed in ("/", "/status", "/sitemap.json", "/info/main/logs.html", "/metrics", f"/{'0' * 32}/status"):
            assert browser.get(link.join(closed)).status_code == 403
        assert browser.get(link.join("/health")).status_code == 200
        assert browser.get(f"http://127.0.0.1:{worker['services']['dashboard']}/metrics").status_code == 404
    with pull_session(url=str(link)) as session:  # the plots come over a websocket
        assert session.document.roots


def test_a_worker_that_fails_to_start_is_one_line(tmp_path, monkeypatch):
    (tmp_path / "distributed.py").write_text("raise ImportError('a broken library')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    sources = write_sources(tmp_path)
    failed = command("run", *sources, "--out", tmp_path / "out")
    cause = "the local Dask worker did not start: ImportError: a broken library (LLME_DEBUG=1 shows more)"
    assert failed.exit_code == 1
    assert failed.output.splitlines()[-1] == f"Error: {cause}"
    assert_no_noise(failed.output)


def test_a_slow_worker_is_waited_for_once_and_by_one_clock(tmp_path, monkeypatch):
    joined = []
    monkeypatch.setattr(WorkerProcess, "join", lambda self, **options: joined.append(options))
    monkeypatch.setattr("llme_dask.engine.local._WORKER_START_SECONDS", 0.2)
    with pytest.raises(TransientError, match=r"did not start within 0\.2 s"):
        llme_dask.run(write_sources(tmp_path), tmp_path / "out")
    (options,) = joined
    assert "death_timeout" not in options


def test_keygen_keeps_its_key_and_a_scheduler_needs_one(tmp_path):
    folder = tmp_path / "tls keys"
    assert f"export DASK_CONFIG='{folder}'" in command("keygen", folder).stdout
    key = (folder / "key.pem").read_text()
    command("keygen", folder)
    assert (folder / "key.pem").read_text() == key
    assert (folder / "key.pem").stat().st_mode & 0o077 == 0
    settings = dask.config.merge(*dask.config.defaults, dask.config.collect([str(folder)], env={}))
    with dask.config.set(settings):
        security = Security()
    assert security.require_encryption
    assert security.get_listen_args("scheduler")["ssl_context"]
    assert all(security.get_connection_args(role)["ssl_context"] for role in ("worker", "client"))

    with dask.config.set({"distributed.comm.tls.scheduler.cert": None}):
        assert "run `llme keygen DIR`" in command("scheduler").output
