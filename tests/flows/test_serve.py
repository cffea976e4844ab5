"""One real `llme serve`, shared by the tests here, and started again for a test if another has stopped it."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import dask
import httpx
import numpy as np
import psutil
import pytest
from distributed import Client, Event
from llme_dask.flows import full, watch
from prefect import flow_engine, settings
from prefect.client.orchestration import SyncPrefectClient
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker

import llme_dask
from llme_dask.store import Folder, Output
from llme_dask.store.locks import exclusive
from tests.engine.rig import command, in_background
from tests.flows.servers import ROOT, Api, environment, recording_server, running, web_server
from tests.knowledge.miniature import write_lesson
from tests.ports import free_port
from tests.store.test_versions import exam  # noqa: F401 - a fixture
from tests.support import LLME, built_stages, cosines, llme, make_tables, wait_until, write_source, write_sources

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serve")]
# A deployment with the parameters of `full` that nothing serves. This process does its runs, to save time.
HERE = "here"
QUICK = {"method": "gcca", "dim": 8}


@dataclass
class Served:
    folder: Path
    process: subprocess.Popen
    api: Api
    parameters: dict
    password: str

    def client(self):
        return SyncPrefectClient(self.api.url, auth_string=self.password)

    @contextmanager
    def holding_the_key(self):
        """As the runs do, by the variables that `llme serve` gives them."""
        given = self.child("llme_dask.flows.deployments").environ()
        variables = {name: value for name, value in given.items() if name.startswith("DASK_")}
        with dask.config.set({name[5:].lower().replace("__", "."): value for name, value in variables.items()}):
            yield variables

    @property
    def printed(self):
        return (self.folder / "serve.log").read_text()

    def child(self, word):
        children = psutil.Process(self.process.pid).children()
        return next(child for child in children if word in child.cmdline())

    def point_at(self, folder, **more):
        """Change the parameters of `full` and of HERE, as their pages in Prefect do."""
        parameters = self.parameters | {"sources": str(folder / "sources"), "out": str(folder / "out")} | more
        for name in ("full", HERE):
            self.api.call("PATCH", f"/deployments/{self.api.deployment(name)['id']}", {"parameters": parameters})

    def look(self, name="full"):
        """What a run of meta-embed/watch does, without the cost of its process."""
        with self.client() as client:
            return watch.Watcher(client, f"meta-embed/{name}", 0).look()

    def look_and_merge(self):
        assert self.look().startswith("Started")
        return self.api.end(self.api.runs("full")[-1])

    def look_and_merge_here(self):
        assert self.look(HERE).startswith("Started")
        return self.run_here(self.api.runs(HERE)[-1])

    def run_here(self, run):
        """Do in this process what the runner's child does, and return the state that the server has then."""
        server = {settings.PREFECT_API_URL: self.api.url, settings.PREFECT_API_AUTH_STRING: self.password}
        with settings.temporary_settings(server), self.client() as client:
            flow_run = client.read_flow_run(run)
            flow_engine.run_flow(full.full, flow_run, flow_run.parameters, return_type="state")
            APILogWorker.drain_all()
            EventsWorker.drain_all()
        return self.api.state(run)


@contextmanager
def serving(folder):
    port = free_port()
    write_sources(folder / "sources")
    (folder / "llme.toml").write_text("neighbours = 8\ndim = 99\n")
    arguments = [LLME, "serve", "--sources=sources", "--out=out", "--config=llme.toml", "--dim=8", "--workers=1"]
    arguments += [f"--port={port}", "--dashboard-port=0", "--cron=0 2 29 2 *", "--settle=0.5"]
    log_file = folder / "serve.log"
    with running(arguments, log_file, cwd=folder, env=environment(folder / "home")) as process:
        wait_until(lambda: "deployment run" in log_file.read_text() or process.poll() is not None, 500)
        password = (folder / f"home/llme-{port}/password").read_text().strip()
        api = Api(f"http://127.0.0.1:{port}/api", tuple(password.split(":")))
        deployment = api.deployment("full")
        api.call("POST", "/deployments/", {"name": HERE, "flow_id": deployment["flow_id"]})
        yield Served(folder, process, api, deployment["parameters"], password)


@pytest.fixture(scope="module")
def _started():
    with ExitStack() as stack:
        yield stack, []


@pytest.fixture
def served(_started, tmp_path_factory):
    stack, all_served = _started
    if not all_served or all_served[-1].process.poll() is not None:
        all_served.append(stack.enter_context(serving(tmp_path_factory.mktemp("serve"))))
    all_served[-1].point_at(all_served[-1].folder)
    with all_served[-1].holding_the_key():
        yield all_served[-1]


@contextmanager
def held_up(served):
    """Keeps the worker's one thread busy. Gives a function that counts the other tasks on the scheduler."""
    with Client(served.parameters["scheduler"], set_as_default=False, timeout=120) as client:
        client.wait_for_workers(1)
        release = Event(client=client)
        hold = client.submit(lambda name: Event(name).wait(), release.name)
        wait_until(lambda: any(client.call_stack().values()))
        try:
            yield lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) - 1
        finally:
            release.set()
            hold.result()


def printed_command(banner):
    return next(line for line in banner.splitlines() if "deployment run" in line)


def test_the_printed_command_runs_the_job_as_tasks_and_leaves_artifacts(served, tmp_path):
    printed = printed_command(served.printed)
    assert printed.endswith("prefect deployment run meta-embed/full --watch")
    assert "Sign in there first" in served.printed
    with recording_server() as (elsewhere, requests):
        terminal = environment(tmp_path, PREFECT_API_URL=f"{elsewhere}/api", HTTP_PROXY=elsewhere, no_proxy="")
        terminal["PREFECT_API_AUTH_STRING"] = "of:another server"
        done = subprocess.run(printed, shell=True, env=terminal, cwd=tmp_path, timeout=400)
    assert requests == [], "the password goes to no other server"
    assert done.returncode == 0

    result = llme_dask.load(served.folder / "out")
    run = served.api.runs("full")[-1]
    assert set(result.words) == {word for words, _ in make_tables() for word in words}
    assert (result.dim, result.manifest["settings"]["neighbours"]) == (8, 8)
    titles = {f"{stage} source{n}" for stage in ("load", "index", "neighbours") for n in range(3)} | {"publish"}
    wait_until(lambda: all(served.api.tasks(run).get(title) == "COMPLETED" for title in titles), 120)
    artifacts = served.api.artifacts(run)
    assert artifacts["progress"] == 100
    assert result.version in artifacts["stages"]
    assert "| neighbours | source2 | no |" in artifacts["stages"]
    dashboard = artifacts["dask-dashboard"].partition("(")[2].rstrip(")")
    assert dashboard in served.printed
    assert httpx.get(dashboard, timeout=120, trust_env=False, follow_redirects=True).status_code == 200


def test_only_this_user_on_this_machine_and_prefects_own_page_are_served(served):
    family = psutil.Process(served.process.pid).children(recursive=True)
    listening = [link.laddr for process in family for link in process.net_connections() if link.status == "LISTEN"]
    assert len(listening) >= 4
    assert {address.ip for address in listening} == {"127.0.0.1"}
    answer = httpx.get(f"{served.api.url}/health", headers={"Origin": "https://example.org"}, trust_env=False)
    assert "access-control-allow-origin" not in answer.headers
    # A web page may send this to any address, as it has no content type.
    assert httpx.post(f"{served.api.url}/flows/", content='{"name": "a"}', trust_env=False).status_code == 401
    assert served.parameters["scheduler"].startswith("tls://")
    (home,) = served.folder.glob("home/llme-*")
    assert not any((home / name).stat().st_mode & 0o077 for name in (".", "password", "connect"))
    assert served.password not in served.printed + str([process.cmdline() for process in family])


def test_no_profile_holds_the_password(served):
    """Prefect sends a profile's password to whatever server PREFECT_API_URL names."""
    (home,) = served.folder.glob("home/llme-*")
    assert not any(served.password in path.read_text() for path in home.glob("*.toml"))


def test_the_schedule_and_the_limits_of_parameters_reach_prefect(served):
    assert served.api.deployment("watch")["schedules"][0]["schedule"]["cron"] == "0 2 29 2 *"
    for wrong in ({"dim": 0}, {"method": "magic"}):
        with pytest.raises(httpx.HTTPStatusError, match="409"):
            served.api.start("full", **wrong)


def test_the_watcher_follows_a_folder_through_a_third_a_corrupt_and_a_lost_source(served, tmp_path):
    tables = make_tables()
    sources = tmp_path / "sources"
    out = tmp_path / "out"
    write_sources(sources, tables[:2])
    served.point_at(tmp_path)
    assert served.look_and_merge_here()["type"] == "COMPLETED"
    first = llme_dask.load(out)
    (sources / "README.md").write_text("Our embeddings")
    assert served.look() == "Nothing has changed."

    write_source(sources / "third.parquet", *tables[2])
    assert "added" in served.api.end(served.api.start("watch", deployment=f"meta-embed/{HERE}", settle=0))["message"]
    run = served.api.runs(HERE)[-1]
    assert served.run_here(run)["type"] == "COMPLETED"
    second = llme_dask.load(out)
    assert second.version != first.version
    assert {source for stage, source in built_stages(second) if stage in ("load", "prepare", "index")} == {"third"}
    assert {("load", "third"), ("index", "third"), ("neighbours", "third")} <= built_stages(second)
    assert second.words[: len(first)] == first.words, "the deployment aligns by default"
    assert "changes" in served.api.artifacts(run)

    assert command("versions", out, "--use", first.version).exit_code == 0
    (sources / "third.parquet").touch()
    assert second.version in served.look_and_merge_here()["message"]
    assert llme_dask.load(out).version == first.version, "going back holds"
    assert served.look().startswith("Nothing has changed since")
    assert command("versions", out, "--use", second.version).exit_code == 0

    (sources / "worker.txt").write_text("".join(f"w{row} 1 2 {row}\n" for row in range(3000)) + "cut 1\nlast 1 2 3\n")
    state = served.look_and_merge()
    assert state["name"] == "Failed"
    assert "worker.txt: line 3001" in state["message"]
    runs = served.api.runs("full")
    assert wait_until(lambda: served.api.log(runs[-1]).count("line 3001")) == 1
    assert "Task run 'load worker' - Finished in state Failed" in served.printed
    assert not re.search("Traceback|NoneType", served.api.log(runs[-1]) + served.printed.partition(str(tmp_path))[2])
    assert "line 3001" in served.look()
    assert "line 3001" in served.look()
    assert served.api.runs("full") == runs

    (sources / "worker.txt").unlink()
    (sources / "third.parquet").unlink()
    assert "now missing" in served.look_and_merge_here()["message"]
    assert llme_dask.load(out).version == second.version
    status = command("status", out)
    assert status.exit_code == 1
    assert "now missing" in status.output
    served.point_at(tmp_path, allow_removed=True)
    assert served.look_and_merge_here()["type"] == "COMPLETED"
    assert len(llme_dask.load(out).manifest["sources"]) == 2


@pytest.fixture
def unserved(served, tmp_path):
    """A watcher of a deployment that nothing runs, and a way to end its last run in any state."""
    flow = served.api.deployment("full")["flow_id"]
    parameters = {"sources": str(tmp_path / "sources"), "out": str(tmp_path / "out")}
    served.api.call("POST", "/deployments/", {"name": tmp_path.name, "flow_id": flow, "parameters": parameters})
    write_sources(tmp_path / "sources")

    def look():
        with served.client() as client:
            return watch.Watcher(client, f"meta-embed/{tmp_path.name}", 0).look()

    def set_state(**state):
        run = served.api.runs(tmp_path.name)[-1]
        served.api.call("POST", f"/flow_runs/{run}/set_state", {"state": state, "force": True})
        return run

    return look, set_state


def test_a_second_serve_needs_its_own_name_and_leaves_the_first_alone(served, tmp_path):
    write_sources(tmp_path / "sources")
    before = served.api.deployment("full")["parameters"]
    second = ["serve", f"--sources={tmp_path}/sources", f"--out={tmp_path}/out", "--every=0"]
    second += [f"--api-url={served.api.url}", f"--scheduler={served.parameters['scheduler']}"]
    with served.holding_the_key() as variables:
        env = environment(tmp_path / "home", PREFECT_API_AUTH_STRING=served.password, **variables)
    assert "give this one its own --name" in llme(*second, env=env).stderr
    log_file = tmp_path / "serve.log"
    with running([LLME, *second, "--name=b"], log_file, env=env) as process:
        wait_until(lambda: "run meta-embed/full-b" in log_file.read_text() or process.poll() is not None)
        assert served.api.deployment("full-b")["parameters"]["out"] == str(tmp_path / "out")
        assert served.api.deployment("watch-b")["parameters"]["deployment"] == "meta-embed/full-b"
        # In another terminal, which has no password. The run is due only later, so that nothing has to merge.
        line = printed_command(log_file.read_text()).replace("--watch", "--start-in '1 day'")
        subprocess.run(line, shell=True, env=environment(tmp_path / "home"), check=True)
        assert len(served.api.runs("full-b")) == 1
        process.terminate()
        assert process.wait(120) == 0
    kept = [path.read_text() for path in (tmp_path / "home").glob("llme-*/*")]
    assert served.password not in str(kept) + log_file.read_text()
    assert served.api.deployment("full")["parameters"] == before
    assert not served.api.deployment("watch")["paused"]


def test_a_file_that_is_still_growing_is_left_for_the_next_look(served, unserved, tmp_path, monkeypatch):
    look, set_state = unserved
    growing = tmp_path / "sources" / "big.txt"

    class Copying:
        @staticmethod
        def sleep(seconds):
            with growing.open("a") as file:
                file.write("word 1 2 3\n")

    with monkeypatch.context() as patch:
        patch.setattr(watch, "time", Copying)
        assert "big.txt" not in look()
        run = set_state(type="COMPLETED")
        assert len(served.api.call("GET", f"/flow_runs/{run}")["parameters"]["sources"]) == 3
        assert look() == "Nothing has changed."
    assert look().endswith(f"added {growing}.")


def test_interrupted_runs_are_tried_again_with_growing_pauses(unserved):
    look, set_state = unserved
    assert look().startswith("Started")
    assert "has not ended" in look()
    set_state(type="FAILED", name="Interrupted")
    assert look().endswith("trying again.")
    set_state(type="CRASHED")
    assert "will be tried again after" in look()


def test_a_run_that_died_with_its_runner_does_not_block_the_watcher(served, unserved, tmp_path, monkeypatch):
    look, set_state = unserved
    look()
    dead = set_state(type="RUNNING")
    assert "has not ended" in look()
    monkeypatch.setitem(watch._LONGEST_START_SECONDS, "RUNNING", 0)
    with exclusive(Folder(str(tmp_path / f"out/watch/run-{dead}"))):
        assert "has not ended" in look()
    assert look().endswith("trying again.")
    assert served.api.state(dead)["type"] == "CRASHED"
    assert not list(tmp_path.glob("out/watch/run-*"))


def test_two_looks_at_once_or_an_interrupted_one_start_one_run(served, unserved, tmp_path, monkeypatch):
    look, set_state = unserved
    with served.client() as client:
        first, second = (watch.Watcher(client, f"meta-embed/{tmp_path.name}", 0) for _ in range(2))
        assert first.look().startswith("Started")
        assert second.look() == "Another look came first."
        set_state(type="COMPLETED")
        write_source(tmp_path / "sources/more.txt", *make_tables()[0])
        create = client.create_flow_run_from_deployment
        monkeypatch.setattr(client, create.__name__, lambda *given, **named: create(*given, **named) and sys.exit())
        with pytest.raises(SystemExit):
            watch.Watcher(client, f"meta-embed/{tmp_path.name}", 0).look()
    assert "interrupted look" in look()
    assert "has not ended" in look()
    assert len(served.api.runs(tmp_path.name)) == 2


def test_a_folder_that_has_gone_starts_one_run_which_then_reports_it(served, unserved, tmp_path):
    look, set_state = unserved
    out = tmp_path / "out"
    shutil.copytree(ROOT / "tests/result/stored/format-1", out)
    (out / "llme.json").write_text('{"written_by": "llme"}')
    shutil.rmtree(tmp_path / "sources")
    assert look().startswith("Started")
    run = set_state(type="FAILED")
    assert served.api.call("GET", f"/flow_runs/{run}")["parameters"]["sources"] == str(tmp_path / "sources")
    assert look().startswith("Nothing has changed since")


def test_the_alert_in_the_docs_reaches_a_webhook(served, unserved):
    look, set_state = unserved
    failed = {"type": "FAILED", "name": "Interrupted", "message": "the cause"}

    script = (ROOT / "docs/operations.md").read_text().partition("```python\n")[2].partition("```")[0]
    with recording_server() as (address, received):
        (home,) = served.folder.glob("home/llme-*")
        env = environment(served.folder / "home", ALERT_URL=f"{address}/")
        subprocess.run([home / "connect", "python", "-c", script], env=env, check=True)
        try:
            look()
            # The server takes up a new automation within seconds.
            wait_until(lambda: received or (set_state(type="RUNNING") and set_state(**failed) and time.sleep(2)), 90)
        finally:
            (automation,) = served.api.call("POST", "/automations/filter", {})
            served.api.call("DELETE", f"/automations/{automation['id']}")
    assert "the cause" in received[0]


class Private(SimpleHTTPRequestHandler):
    """Gives out files only with their signature. A download waits until the test lets it go on."""

    asked = threading.Event()
    allowed = threading.Event()

    def send_head(self):
        self.asked.set()
        self.allowed.wait(120)
        return super().send_head() if self.path.endswith("?sig=sesame") else self.send_error(403)

    def log_message(self, *arguments):
        pass


def test_a_private_source_is_read_but_never_shown_and_links_are_watched(served, tmp_path, monkeypatch):
    tables = make_tables()
    links = tmp_path / "sources/links.csv"
    write_sources(tmp_path / "sources", tables[:1])
    write_source(tmp_path / "web/far.txt", *tables[1])
    links.write_text("first,second\n{},{}\n".format(*tables[0][0]))
    with web_server(partial(Private, directory=tmp_path / "web")) as address:
        url = f"http://me:sesame@{address}/far.txt?sig=sesame"
        (tmp_path / "llme.toml").write_text(f'sources = ["{url}"]\nlinks = "{links}"\nmethod = "gcca"')
        served.point_at(tmp_path, config=str(tmp_path / "llme.toml"))
        served.look()
        assert Private.asked.wait(180)
        with monkeypatch.context() as patch:
            patch.setitem(watch._LONGEST_START_SECONDS, "RUNNING", 0)
            assert "has not ended" in served.look(), "it lives, though it has yet to lock the output"
        Private.allowed.set()
        run = served.api.runs("full")[-1]
        assert served.api.end(run)["type"] == "COMPLETED"
    assert [source["name"] for source in llme_dask.load(tmp_path / "out").manifest["sources"]] == ["far", "source0"]
    assert served.look() == "Nothing has changed."
    stored = [path.read_text() for path in tmp_path.glob("out/**/*.json")]
    shown = [served.api.call("GET", f"/flow_runs/{run}"), served.api.log(run), served.api.artifacts(run)]
    assert "sesame" not in str([stored, shown, served.printed])

    links.write_text("first,second\n{1},{2}\n".format(*tables[0][0]))
    assert served.look().endswith(f"changed {links}.")
    state = served.api.end(served.api.runs("full")[-1])
    assert (state["name"], "sesame" in state["message"] + served.printed) == ("Interrupted", False)


def test_a_flow_run_fits_the_text_model(served, tmp_path):
    tables = make_tables()
    write_sources(tmp_path / "sources", tables)
    served.point_at(tmp_path, method="gcca", **write_lesson(tmp_path, tables[0][0], 1000))
    assert served.look_and_merge_here()["type"] == "COMPLETED"
    assert llme_dask.load(tmp_path / "out").manifest["text"]["fit"]["used"]


def test_a_run_waits_its_turn_and_a_held_back_version_shows_its_scores(served, exam, tmp_path):  # noqa: F811
    good, noise, tasks, _ = exam
    out = str(tmp_path / "out")
    first = llme_dask.run([good], out, method="conc", scheduler=served.parameters["scheduler"])
    with Output(Folder(out)).locked():
        options = {"method": "conc", "align": False, "gate_benchmarks": str(tasks)}
        run = served.api.start(HERE, sources=[good, noise], out=out, **options)
        running_here = in_background(served.run_here, run)
        wait_until(lambda: "Waiting, as another run" in served.api.log(run))
    state = running_here.result()
    assert state["name"] == "Failed"
    assert "is held back: its mean score" in state["message"]
    assert "| own |" in served.api.artifacts(run)["scores"]
    assert llme_dask.load(out).version == first.version


def test_a_run_outlives_the_prefect_server_and_the_worker(served, tmp_path):
    sources = write_sources(tmp_path / "sources")
    served.point_at(tmp_path, **QUICK)
    worker = max(served.child("llme_dask.engine.worker_process").children(), key=lambda child: child.memory_info().rss)
    worker.kill()
    wait_until(lambda: not worker.is_running())
    with held_up(served) as waiting_tasks:
        run = served.api.start("full")
        wait_until(waiting_tasks)
        server = served.child("server")
        server.kill()
        wait_until(lambda: not served.api.is_up())
    wait_until(served.api.is_up)
    assert served.child("server").pid != server.pid
    assert served.api.end(run)["type"] == "COMPLETED"
    assert served.api.artifacts(run)["progress"] == 100
    result = llme_dask.load(tmp_path / "out")
    calm = llme_dask.run(sources, tmp_path / "calm", scheduler=served.parameters["scheduler"], **QUICK)
    np.testing.assert_allclose(cosines(result, calm.words), cosines(calm, calm.words), atol=1e-4)


@pytest.mark.parametrize("runner_hears", [True, False])
def test_cancelling_stops_the_dask_work(served, tmp_path, runner_hears):
    write_sources(tmp_path / "sources")
    served.point_at(tmp_path)
    with held_up(served) as waiting_tasks:
        served.look()
        run = served.api.runs("full")[-1]
        wait_until(waiting_tasks)
        runner = served.child("llme_dask.flows.deployments")
        try:
            if not runner_hears:
                runner.suspend()
            served.api.call("POST", f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})
            wait_until(lambda: served.api.state(run)["type"] == "CANCELLED", 60)
        finally:
            runner.resume()
        wait_until(lambda: not waiting_tasks(), 60)
    assert "ended as Cancelled" in served.look()
    assert not list(tmp_path.glob("out/work/*/*/*.parquet"))


def test_a_run_that_ends_with_its_runner_is_due_again_and_ctrl_c_leaves_no_process(served, tmp_path):
    write_sources(tmp_path / "sources")
    served.point_at(tmp_path)
    served.look()
    with Output(Folder(str(tmp_path / "out"))).locked():
        run = served.api.runs("full")[-1]
        runner = served.child("llme_dask.flows.deployments")
        wait_until(lambda: served.api.state(run)["type"] == "RUNNING")
        runner.terminate()
        wait_until(lambda: is_gone(runner))
    assert served.look().endswith("trying again.")

    family = psutil.Process(served.process.pid).children(recursive=True)
    os.killpg(served.process.pid, signal.SIGINT)
    assert served.process.wait(120) == 130
    wait_until(lambda: all(is_gone(process) for process in family), 30)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
