"""The processes of `llme serve`: a Prefect server, a Dask cluster and the deployments."""

import json
import logging
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

from llme_dask.engine.cluster import dask_silenced
from llme_dask.engine.dashboard import dashboard_link
from llme_dask.engine.keys import client_environment
from llme_dask.engine.local import DASHBOARD_PORT, LOOPBACK, LocalCluster
from llme_dask.errors import LlmeError, TransientError, log
from llme_dask.store import key_of
from llme_dask.store.files import scratch_folder, write_private

from .connecting import write_connect_script
from .credentials import Credentials
from .processes import Service

# Pauses double from 2 s, so a run waits about eight minutes for a server that is down.
_PATIENCE = {"PREFECT_CLIENT_MAX_RETRIES": "8"}
_PASSWORD_NAMES = ("PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING")
# A deployment counts as served for this long after its runner last asked for work.
_SERVED_SECONDS = 30
_RUNNER_STOP_SECONDS = 45


@dataclass(frozen=True)
class Addresses:
    """What the user needs to reach the servers."""

    api_url: str
    dashboard: str | None
    home: Path  # holds the logs, and the database of a server of our own
    connect_script: Path
    password_file: Path | None


def serve(
    parameters: dict[str, Any],
    watcher: dict[str, Any],
    *,
    name: str | None,
    api_url: str | None,
    port: int,
    dashboard_port: int | None,
    own_cluster: bool,
    threads: int | None,
    announce: Callable[[Addresses], None],
) -> None:
    """Serve until interrupted, starting again any process that ends.

    `parameters` are those of the flow `full`, and `watcher` holds `every`, `cron` and `settle`.
    """
    credentials = Credentials(parameters)
    parameters = credentials.hidden(parameters)
    environment = _PATIENCE | dict(os.environ) | credentials.environment()
    server = None
    password_file = None
    cluster = None
    dashboard = None
    with ExitStack() as stack:
        if api_url:
            api_url = api_url.rstrip("/")
            _check_server(api_url, deployment_name("full", name), parameters["out"])
            home = _private_home(f"llme-{name or 'served'}-{key_of(api_url)[:6]}")
            environment["PREFECT_API_URL"] = api_url
            stack.callback((home / "connect").unlink, missing_ok=True)  # it holds a password that is not ours
        else:
            api_url = f"http://{LOOPBACK}:{_free_port(port, '--port')}/api"
            home = _private_home(f"llme-{port}")
            password, password_file = _password(home)
            # Prefect would send a password that is stored here to any server that PREFECT_API_URL names.
            (home / "profiles.toml").unlink(missing_ok=True)
            environment |= _own_server_settings(home, port, password)
            log.info("Starting Prefect, which can take a minute the first time.")
            arguments = ["prefect", "server", "start", f"--host={LOOPBACK}", f"--port={port}"]
            server = stack.enter_context(Service("the Prefect server", arguments, environment, home / "server.log"))
        write_connect_script(home / "connect", environment)

        if own_cluster:
            wanted = DASHBOARD_PORT if dashboard_port is None else _free_port(dashboard_port, "--dashboard-port")
            stack.enter_context(_dask_logging_to(home / "dask.log"))
            cluster = stack.enter_context(LocalCluster(threads, wanted, supervised=True, log_file=home / "dask.log"))
            parameters = parameters | {"scheduler": cluster.dask.scheduler_address}
            environment = environment | client_environment(cluster.key)
            with cluster.client() as client:
                dashboard = dashboard_link(client)

        if server:
            server.wait_until(lambda: _answers(f"{api_url}/health"))
        names = {flow: deployment_name(flow, name) for flow in ("full", "watch")}
        runner = stack.enter_context(_runner({"names": names, "parameters": parameters, **watcher}, environment))
        announce(Addresses(api_url, dashboard, home, home / "connect", password_file))
        _keep_alive([server, runner] if server else [runner], cluster, home)


def deployment_name(flow: str, name: str | None) -> str:
    return f"{flow}-{name}" if name else flow


def check_cron(cron: str) -> None:
    from prefect.client.schemas.schedules import CronSchedule

    try:
        CronSchedule(cron=cron)
    except ValueError:
        raise LlmeError(f"--cron {cron!r} is not a schedule; '0 2 * * *' means 02:00 UTC every day") from None


@contextmanager
def _runner(request: dict[str, Any], environment: dict[str, str]) -> Iterator[Service]:
    """Start the process that runs the flows, and wait until it has registered both deployments."""
    with scratch_folder() as scratch:
        ready = scratch / "ready"
        arguments = [f"{__package__}.deployments", json.dumps(request | {"ready_file": str(ready)})]
        with Service("the deployments' runner", arguments, environment, stop_seconds=_RUNNER_STOP_SECONDS) as runner:
            runner.wait_until(ready.exists)
            yield runner


def _keep_alive(services: list[Service], cluster: LocalCluster | None, home: Path) -> None:
    while True:
        time.sleep(0.5)
        for service in services:
            service.revive()
        if cluster and cluster.worker.has_ended:
            log.warning(f"the Dask worker ended, and is being started again; see {home / 'dask.log'}")
            cluster.restart_worker()


def _private_home(name: str) -> Path:
    """Make a folder of this name beside Prefect's own files, which only this user can open."""
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect"), name).expanduser().absolute()
    home.mkdir(parents=True, exist_ok=True)
    home.chmod(0o700)
    return home


def _password(home: Path) -> tuple[str, Path | None]:
    """The server's password, and the file that holds it unless the user has set it.

    A generated one outlasts a restart, so that a browser stays signed in.
    """
    for name in _PASSWORD_NAMES:
        if os.environ.get(name):
            return os.environ[name], None
    path = home / "password"
    password = path.read_text().strip() if path.exists() else ""
    if not password:
        password = f"llme:{secrets.token_hex(16)}"
        write_private(path, f"{password}\n")
    return password, path


def _own_server_settings(home: Path, port: int, password: str) -> dict[str, str]:
    without_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or LOOPBACK
    if without_proxy != "*" and LOOPBACK not in without_proxy.split(","):
        without_proxy += f",{LOOPBACK}"
    return dict.fromkeys(_PASSWORD_NAMES, password) | {
        "PREFECT_HOME": str(home),
        "PREFECT_API_URL": f"http://{LOOPBACK}:{port}/api",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # By default any web page that the user opens may read the server's answers.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://{LOOPBACK}:{port}",
        # Leases kept in memory are lost in a restart, which ends the run that holds one.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
        # An HTTP_PROXY would be sent the password.
        "no_proxy": without_proxy,
    }


@contextmanager
def _dask_logging_to(log_file: Path) -> Iterator[None]:
    logger = logging.getLogger("distributed")
    handler = logging.FileHandler(log_file, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s - %(name)s - %(levelname)s - %(message)s"))
    with dask_silenced():
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)
            handler.close()


def _free_port(port: int, flag: str) -> int:
    try:
        with socket.create_server((LOOPBACK, port)) as listener:
            return listener.getsockname()[1]
    except OSError as error:
        raise LlmeError(
            f"cannot use port {port}: {os.strerror(error.errno or 0)}; choose another with {flag}"
        ) from None


def _answers(url: str) -> bool:
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        return False


def _check_server(api_url: str, deployment: str, out: str) -> None:
    """Raise unless the server answers, and nothing serves `deployment` there for another output than `out`.

    It asks through Prefect's own client, which knows the user's password, key and certificates.
    """
    import httpx
    from prefect.client.orchestration import get_client
    from prefect.exceptions import ObjectNotFound
    from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    try:
        with temporary_settings({PREFECT_API_URL: api_url, PREFECT_CLIENT_MAX_RETRIES: 0}):
            client = get_client(sync_client=True)
            client.read_flows(limit=1)
            other = client.read_deployment_by_name(f"meta-embed/{deployment}")
    except ObjectNotFound:
        return
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        advice = "set PREFECT_API_AUTH_STRING or PREFECT_API_KEY" if status in (401, 403) else "does it end in /api?"
        raise LlmeError(f"the Prefect server at {api_url} answered {status}; {advice}") from None
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        kind = TransientError if isinstance(error, httpx.NetworkError | httpx.TimeoutException) else LlmeError
        raise kind(f"cannot reach the Prefect server at {api_url}: {error}") from error
    last_seen = max(filter(None, (other.last_polled, other.updated)))
    is_served = not other.paused and (datetime.now(UTC) - last_seen).total_seconds() < _SERVED_SECONDS
    theirs = other.parameters.get("out")
    if is_served and theirs != out:
        raise LlmeError(f"meta-embed/{deployment} is already being served for {theirs}; give this one its own --name")
