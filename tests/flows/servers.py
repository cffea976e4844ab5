"""Starts real servers, and talks to Prefect over plain HTTP."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psutil

ROOT = Path(__file__).parents[2]
ENDED = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


def environment(home, **more):
    """Ours, without the developer's own Prefect and Dask settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "DASK_", "LLME_"))}
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # Each flow run is a new process, which would compile Prefect afresh.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return kept | {"PATH": path, "PREFECT_HOME": str(home), "DO_NOT_TRACK": "1", "COLUMNS": "300"} | more


@contextmanager
def running(command, log_file, **options):
    """A process in a group of its own. Afterwards the group is gone, and so are the children that left it."""
    with log_file.open("wb") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []:
                with suppress(psutil.Error):
                    child.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(f"--- {log_file.name}\n{log_file.read_text(errors='replace')[-4000:]}")


@contextmanager
def web_server(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def recording_server():
    """Gives its URL, and a list that gets the body of every request."""
    bodies = []

    class Recorder(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
            self.send_response(204)
            self.end_headers()

        do_GET = do_CONNECT = do_POST

    with web_server(Recorder) as address:
        yield f"http://{address}", bodies


class Api:
    def __init__(self, url, auth=None):
        self.url = url
        self._http = httpx.Client(auth=auth, timeout=120, trust_env=False, headers={"Connection": "close"})

    def call(self, method, path, body=None):
        # 503 means that the database is busy, and Prefect's own client also tries again.
        deadline = time.monotonic() + 120
        while (response := self._http.request(method, self.url + path, json=body)).status_code == 503:
            assert time.monotonic() < deadline, response.text
            time.sleep(1)
        return response.raise_for_status().json() if response.content else response.raise_for_status()

    def is_up(self):
        with suppress(httpx.TransportError):
            return self.call("GET", "/health")

    def deployment(self, name):
        return self.call("GET", f"/deployments/name/meta-embed/{name}")

    def start(self, name, **parameters):
        path = f"/deployments/{self.deployment(name)['id']}/create_flow_run"
        return self.call("POST", path, {"parameters": parameters})["id"]

    def state(self, run):
        return self.call("GET", f"/flow_runs/{run}")["state"]

    def end(self, run):
        deadline = time.monotonic() + 180
        while (state := self.state(run))["type"] not in ENDED:
            assert time.monotonic() < deadline, "the run did not end"
            time.sleep(0.4)  # each request takes processor time from the run
        return state

    def runs(self, name):
        """The ids of a deployment's runs, oldest first."""
        body = {"deployments": {"name": {"any_": [name]}}, "sort": "EXPECTED_START_TIME_ASC"}
        return [run["id"] for run in self.call("POST", "/flow_runs/filter", body)]

    def tasks(self, run):
        tasks = self.call("POST", "/task_runs/filter", {"flow_runs": {"id": {"any_": [run]}}})
        return {task["name"]: task["state_type"] for task in tasks}

    def artifacts(self, run):
        found = self.call("POST", "/artifacts/filter", {"flow_runs": {"id": {"any_": [run]}}})
        return {artifact["key"]: artifact["data"] for artifact in found}

    def log(self, run):
        lines = self.call("POST", "/logs/filter", {"logs": {"flow_run_id": {"any_": [run]}}})
        return "\n".join(line["message"] for line in lines)
