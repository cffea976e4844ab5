"""The processes of `llme serve`: a Prefect server, a Dask cluster and the deployments."""

import json
import os
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

from llme_dask.errors import LlmeError, log

from .processes import Service

LOOPBACK = "127.0.0.1"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}
# Pauses double from 2 s, so a run waits about eight minutes for a server that is down.
_PATIENCE = {"PREFECT_CLIENT_MAX_RETRIES": "8"}


@dataclass(frozen=True)
class Addresses:
    api_url: str
    dashboard: str | None
    logs: Path


def serve(
    parameters: dict[str, Any],
    watcher: dict[str, Any],
    *,
    api_url: str | None,
    port: int,
    dashboard_port: int | None,
    own_cluster: bool,
    threads: int | None,
    announce: Callable[[Addresses], None],
) -> None:
    """Serve until interrupted, starting again any process that ends."""
    environment = _PATIENCE | dict(os.environ) | NO_TELEMETRY
    home = Path(environment.get("PREFECT_HOME", "~/.prefect"), f"llme-{port}").expanduser().absolute()
    home.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        services, server, dashboard = [], None, None
        if api_url:
            api_url = api_url.rstrip("/")
            _check_server(api_url)
        else:
            api_url = f"http://{LOOPBACK}:{_free_port(port, '--port')}/api"
            environment |= _own_server_settings(home, port, environment)
            log.info("Starting Prefect, which can take a minute the first time.")
            arguments = ["prefect", "server", "start", f"--host={LOOPBACK}", f"--port={port}"]
            server = stack.enter_context(Service("the Prefect server", arguments, environment, home / "server.log"))
            services.append(server)
        if own_cluster:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="llme-", ignore_cleanup_errors=True))
            scheduler_port, dashboard_port = _free_port(0), _dashboard_port(dashboard_port)
            scheduler, worker = _cluster(scheduler_port, dashboard_port, threads, scratch, home / "dask.log")
            services.append(stack.enter_context(scheduler))
            scheduler.wait_until(lambda: _answers(f"http://{LOOPBACK}:{dashboard_port}/health"))
            # Only now: a worker takes any free ports, which could be those chosen for the scheduler.
            services.append(stack.enter_context(worker))
            parameters = parameters | {"scheduler": f"tcp://{LOOPBACK}:{scheduler_port}"}
            dashboard = f"http://{LOOPBACK}:{dashboard_port}/status"
        if server:
            server.wait_until(lambda: _answers(f"{api_url}/health"))
        ready = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="llme-")), "ready")
        request = json.dumps({"parameters": parameters, "ready_file": str(ready), **watcher})
        environment = environment | {"PREFECT_API_URL": api_url}
        runner = Service("the deployments' runner", [f"{__package__}.deployments", request], environment, None, 45)
        services.append(stack.enter_context(runner))
        runner.wait_until(ready.exists)
        announce(Addresses(api_url, dashboard, home))
        while True:
            time.sleep(0.5)
            for service in services:
                service.revive()


def _own_server_settings(home: Path, port: int, environment: dict[str, str]) -> dict[str, str]:
    settings = {
        "PREFECT_HOME": str(home),
        "PREFECT_API_URL": f"http://{LOOPBACK}:{port}/api",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # By default any web page that the user opens may call the server, and so start code.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://{LOOPBACK}:{port}",
        # Leases kept in memory are lost in a restart, which ends the run that holds one.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
    }
    names = ("PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING")
    if password := next(filter(None, map(environment.get, names)), None):
        settings |= dict.fromkeys(names, password)
    return settings


def _cluster(port: int, dashboard_port: int, threads: int | None, scratch: str, log_file: Path) -> list[Service]:
    """One worker process with several threads, which share the mapped sources. Its nanny replaces it if it dies."""
    from dask.system import CPU_COUNT

    environment = dict(os.environ) | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    environment |= {
        "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
        "DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "None",
        "DASK_TEMPORARY_DIRECTORY": scratch,
    }
    scheduler = ["distributed.cli.dask_scheduler", f"--host={LOOPBACK}", f"--port={port}"]
    scheduler += [f"--dashboard-address={LOOPBACK}:{dashboard_port}"]
    worker = ["distributed.cli.dask_worker", f"tcp://{LOOPBACK}:{port}", f"--host={LOOPBACK}", "--no-dashboard"]
    worker += [f"--dashboard-address={LOOPBACK}:0", f"--nthreads={threads or CPU_COUNT}", "--memory-limit=0"]
    return [
        Service("the Dask scheduler", scheduler, environment, log_file, 3),
        Service("the Dask worker", worker, environment, log_file, 3),
    ]


def _free_port(port: int, flag: str = "") -> int:
    try:
        with socket.create_server((LOOPBACK, port)) as listener:
            return listener.getsockname()[1]
    except OSError as error:
        raise LlmeError(
            f"cannot use port {port}: {os.strerror(error.errno or 0)}; choose another with {flag}"
        ) from None


def _dashboard_port(wanted: int | None) -> int:
    if wanted is not None:
        return _free_port(wanted, "--dashboard-port")
    try:
        return _free_port(8787)
    except LlmeError:
        return _free_port(0)


def _answers(url: str) -> bool:
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        return False


def _check_server(api_url: str) -> None:
    """Ask through Prefect's own client, which knows the user's password, key and certificates."""
    os.environ.update(NO_TELEMETRY)
    import httpx
    from prefect.client.orchestration import get_client
    from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    try:
        with temporary_settings({PREFECT_API_URL: api_url, PREFECT_CLIENT_MAX_RETRIES: 0}):
            get_client(sync_client=True).read_flows(limit=1)
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        advice = "set PREFECT_API_AUTH_STRING or PREFECT_API_KEY" if status in (401, 403) else "does it end in /api?"
        raise LlmeError(f"the Prefect server at {api_url} answered {status}; {advice}") from None
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise LlmeError(f"cannot reach the Prefect server at {api_url}: {error}") from None
