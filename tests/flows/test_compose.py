"""docker-compose.yml without Docker: its own commands, settings and health checks, as plain processes."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from graphlib import TopologicalSorter
from pathlib import Path

import httpx
import pytest

import llme_dask
from llme_dask.engine.keys import client_environment
from tests.flows.servers import ROOT, Api, environment, running
from tests.ports import free_port, is_listening
from tests.programs import program
from tests.support import make_tables, wait_until, write_sources

pytestmark = pytest.mark.xdist_group("compose")
SECRETS = {"PREFECT_PASSWORD": "sesame", "POSTGRES_PASSWORD": "p@ss/w:rd"}


def compose_config(folder, **variables):
    command = [program("docker-compose"), f"--env-file={os.devnull}", "config", "--format=json"]
    given = {name: value for name, value in environment(folder).items() if name not in SECRETS} | variables
    return subprocess.run(command, cwd=ROOT, env=given, capture_output=True, text=True)


def test_only_the_web_pages_are_published_and_every_service_is_checked(tmp_path):
    services = json.loads(compose_config(tmp_path, LLME_SOURCES=str(tmp_path), **SECRETS).stdout)["services"]
    ports = [(port["host_ip"], port["target"]) for service in services.values() for port in service.get("ports", [])]
    assert sorted(ports) == [("127.0.0.1", 4200), ("127.0.0.1", 8787)]
    assert all(service["healthcheck"]["test"] for service in services.values() if service["restart"] != "no")
    assert services["dask-worker"]["volumes"] == services["deployments"]["volumes"], "both read what the config names"
    build = services["prefect-server"]["build"]
    assert "\nUSER llme\n" in Path(build["context"], build["dockerfile"]).read_text()


@pytest.mark.parametrize("missing", SECRETS)
def test_there_is_no_default_password(tmp_path, missing):
    refused = compose_config(tmp_path, LLME_SOURCES=str(tmp_path), **SECRETS | {missing: ""})
    assert refused.returncode != 0
    assert f"set {missing} in .env" in refused.stderr


@contextmanager
def postgres(settings, port, log_file):
    """What the postgres image does with its settings. It refuses root, so root hands over to nobody."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        programs = Path(program("postgres")).resolve().parent
        options = {"cwd": folder, "env": {"LC_ALL": "C"}}
        if os.geteuid() == 0:
            options["user"] = "nobody"
            shutil.chown(folder, "nobody")
            if not all(parent.stat().st_mode & 0o001 for parent in programs.parents):
                for part in ("bin", "lib", "share"):
                    shutil.copytree(programs.parent / part, folder / part, symlinks=True)
                programs = folder / "bin"
        (folder / "password").write_text(settings["POSTGRES_PASSWORD"])
        (folder / "password").chmod(0o644)
        create = [programs / "initdb", "data", f"--username={settings['POSTGRES_USER']}", "--pwfile=password"]
        subprocess.run([*create, "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync"], check=True, **options)
        database = f"CREATE DATABASE {settings['POSTGRES_DB']}\n".encode()
        subprocess.run([programs / "postgres", "--single", "-Ddata", "postgres"], input=database, check=True, **options)
        command = [programs / "postgres", "-Ddata", "-h127.0.0.1", f"-p{port}", "-k", "", "-F"]
        with running(command, log_file, **options) as process:
            try:
                yield process
            finally:
                process.send_signal(3)  # SIGQUIT: its children are in groups of their own.
                process.wait(60)


class OneHost:
    """Moves a service from its container to this machine: free ports, loopback, and folders for volumes."""

    def __init__(self, folder):
        self.folder = folder
        self.ports = {port: str(free_port()) for port in ("4200", "5432", "8080", "8786", "8787", "8790")}

    def moved(self, text, service):
        text = re.sub(rf"(?<![^:=])({'|'.join(self.ports)})\b", lambda match: self.ports[match[0]], text)
        text = re.sub(r"0\.0\.0\.0|^postgres$|(?<=//)(prefect-server|dask-scheduler)", "127.0.0.1", text)
        mounts = {volume["target"]: self.folder / volume["source"] for volume in service.get("volumes", [])}
        return re.sub(r"(?<![^=])/\w+", lambda match: str(mounts.get(match[0], match[0])), text)

    def start(self, name, service):
        settings = {key: self.moved(value, service) for key, value in service.get("environment", {}).items()}
        log_file = self.folder / f"{name}.log"
        if name == "postgres":
            return postgres(settings, self.ports["5432"], log_file)
        command = [self.moved(word, service) for word in service["command"]]
        return running(command, log_file, cwd=self.folder, env=environment(self.folder / "home", **settings))

    def is_healthy(self, service):
        check = [self.moved(word, service) for word in service["healthcheck"]["test"][1:]]
        port = re.search(r"(?:127\.0\.0\.1:|--port=)(\d+)", " ".join(check))[1]
        if not is_listening(int(port)):
            return False  # without the cost of a process for each try
        return subprocess.run(check, env=environment(self.folder), capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Every service but `deployments`, which is given as its definition."""
    program("postgres")
    folder = tmp_path_factory.mktemp("compose")
    host = OneHost(folder)
    for volume in ("sources", "keys"):
        (folder / volume).mkdir()
    (folder / "llme.toml").write_text((ROOT / "deploy/llme.toml").read_text() + 'dim = 8\nmethod = "gcca"\n')
    places = {"LLME_SOURCES": str(folder / "sources"), "LLME_CONFIG_DIR": str(folder), "LLME_EVERY": "1"}
    services = json.loads(compose_config(folder, **places, **SECRETS).stdout)["services"]
    deployments = services.pop("deployments")
    deployments["command"].append("--settle=0.5")
    order = TopologicalSorter({name: service.get("depends_on", {}) for name, service in services.items()})
    order.prepare()
    with ExitStack() as started:
        processes = {}
        while names := order.get_ready():
            processes.update({name: started.enter_context(host.start(name, services[name])) for name in names})
            for name in names:
                if services[name]["restart"] == "no":
                    assert processes[name].wait(120) == 0
                    continue
                wait_until(lambda name=name: processes[name].poll() is not None or host.is_healthy(services[name]), 400)
                assert processes[name].poll() is None, f"{name} ended"
            order.done(*names)
        yield host, Api(f"http://127.0.0.1:{host.ports['4200']}/api", ("admin", "sesame")), deployments


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_services_publish_what_is_dropped_in_with_nobody_watching(stack):
    host, api, deployments = stack
    assert httpx.post(f"{api.url}/flows/filter", trust_env=False).status_code == 401
    assert "postgres" in api.call("GET", "/admin/settings")["server"]["database"]["driver"]
    earlier = api.runs("full")
    looks = api.runs("watch")
    with host.start("deployments", deployments) as process:
        wait_until(lambda: process.poll() is not None or host.is_healthy(deployments), 400)
        write_sources(host.folder / "arriving")
        (host.folder / "arriving").replace(host.folder / "sources")
        (run,) = wait_until(lambda: set(api.runs("full")) - set(earlier))
        assert api.end(run)["type"] == "COMPLETED"
        wait_until(lambda: "Nothing has changed." in (host.folder / "deployments.log").read_text())
        process.terminate()
        assert process.wait(120) == 0
    assert set(api.runs("watch")) <= set(looks), "looks leave no runs"
    result = llme_dask.load(host.folder / "out")
    assert (len(result.manifest["sources"]), result.dim) == (3, 8)
    link = httpx.URL(api.artifacts(run)["dask-dashboard"].partition("(")[2].rstrip(")"))
    assert link.netloc.decode() == f"127.0.0.1:{host.ports['8787']}"
    answers = [httpx.get(page, trust_env=False, follow_redirects=True, timeout=120) for page in (link, link.join("/"))]
    assert [answer.status_code for answer in answers] == [200, 403]


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_prefect_yaml_deploys_the_same_flows_to_a_process_pool(stack, tmp_path):
    host, api, _ = stack
    write_sources(tmp_path / "sources", make_tables()[:2])
    (tmp_path / "llme.toml").write_text(f'dim = 6\nmethod = "gcca"\nscheduler = "tls://127.0.0.1:{host.ports["8786"]}"')
    team = environment(tmp_path / "home", PREFECT_API_URL=api.url, PREFECT_API_AUTH_STRING="admin:sesame")
    team |= {"PREFECT_WORKER_QUERY_SECONDS": "0.5", "LLME_POOL": "ours", "LLME_CONFIG": str(tmp_path / "llme.toml")}
    team |= {"LLME_SOURCES": str(tmp_path / "sources"), "LLME_OUT": str(tmp_path / "out")}
    team |= client_environment(host.folder / "keys/key.pem")
    worker = ["prefect", "worker", "start", "--pool=ours", "--type=process"]
    with running(worker, tmp_path / "worker.log", env=team, cwd=tmp_path):
        wait_until(lambda: api.call("POST", "/work_pools/filter", {}))
        deploy = ["prefect", "--no-prompt", "deploy", "--all", f"--prefect-file={ROOT}/deploy/prefect.yaml"]
        subprocess.run(deploy, env=team, cwd=tmp_path, check=True)
        assert {api.deployment(name)["work_pool_name"] for name in ("full", "watch")} == {"ours"}
        assert api.end(api.start("watch", settle=0))["message"].startswith("Started")
        assert api.end(api.runs("full")[-1])["type"] == "COMPLETED"
    assert llme_dask.load(tmp_path / "out").dim == 6
