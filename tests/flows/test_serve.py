"""One real `llme serve`, shared by the tests here, and started again for a test if another has stopped it."""

import os
import shlex
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from distributed import Client, Event
from llme_dask.flows import watch
from prefect.client.orchestration import SyncPrefectClient

import llme_dask
from llme_dask.store import Folder, Output
from tests.engine.rig import command
from tests.flows.servers import Api, environment, running
from tests.ports import free_port
from tests.store.test_versions import exam  # noqa: F401 - a fixture
from tests.support import LLME, built_stages, cosines, make_tables, wait_until, write_source, write_sources

pytestmark = pytest.mark.xdist_group("serve")
SMALL = {"dim": 8, "neighbours": 8}


@dataclass
class Served:
    folder: Path
    process: subprocess.Popen
    api: Api
    parameters: dict

    @property
    def printed(self):
        return (self.folder / "serve.log").read_text()

    def child(self, word):
        children = psutil.Process(self.process.pid).children()
        return next(child for child in children if word in child.cmdline())

    def point_at(self, folder, **more):
        """Change the deployment's parameters, as its page in Prefect does."""
        parameters = self.parameters | {"sources": str(folder / "sources"), "out": str(folder / "out")} | more
        self.api.call("PATCH", f"/deployments/{self.api.deployment('full')['id']}", {"parameters": parameters})

    def look(self, settle=0):
        """What a run of meta-embed/watch does, without the cost of its process."""
        with SyncPrefectClient(self.api.url) as client:
            return watch.Watcher(client, "meta-embed/full", settle).look()

    def look_and_merge(self):
        assert self.look().startswith("Started")
        return self.api.end(self.api.runs("full")[-1])


@contextmanager
def serving(folder):
    port = free_port()
    write_sources(folder / "sources")
    (folder / "llme.toml").write_text("neighbours = 8\ndim = 99\n")
    arguments = [LLME, "serve", "--sources=sources", "--out=out", "--config=llme.toml", "--dim=8", "--workers=1"]
    arguments += [f"--port={port}", "--dashboard-port=0", "--cron=0 2 29 2 *", "--settle=0.5"]
    log_file, api = folder / "serve.log", Api(f"http://127.0.0.1:{port}/api")
    with running(arguments, log_file, cwd=folder, env=environment(folder / "home")) as process:
        wait_until(lambda: "deployment run" in log_file.read_text() or process.poll() is not None, 500)
        yield Served(folder, process, api, api.deployment("full")["parameters"])


@pytest.fixture(scope="module")
def _started():
    with ExitStack() as stack:
        yield stack, []


@pytest.fixture
def served(_started, tmp_path_factory):
    stack, all_served = _started
    if not all_served or all_served[-1].process.poll() is not None:
        all_served.append(stack.enter_context(serving(tmp_path_factory.mktemp("serve"))))
    return all_served[-1]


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


def test_the_printed_command_runs_the_job_as_tasks_and_leaves_artifacts(served, tmp_path):
    served.point_at(served.folder)
    printed = next(line for line in served.printed.splitlines() if "PREFECT_API_URL" in line)
    assert printed.endswith("prefect deployment run meta-embed/full --watch")
    done = subprocess.run(["env", *shlex.split(printed)], env=environment(tmp_path), cwd=tmp_path, timeout=400)
    assert done.returncode == 0

    result, run = llme_dask.load(served.folder / "out"), served.api.runs("full")[-1]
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
    assert httpx.get(dashboard, timeout=120, trust_env=False).status_code == 200


def test_only_this_machine_and_prefects_own_page_are_served(served):
    family = psutil.Process(served.process.pid).children(recursive=True)
    listening = [link.laddr for process in family for link in process.net_connections() if link.status == "LISTEN"]
    assert len(listening) >= 4
    assert {address.ip for address in listening} == {"127.0.0.1"}
    answer = httpx.get(f"{served.api.url}/health", headers={"Origin": "https://example.org"}, trust_env=False)
    assert "access-control-allow-origin" not in answer.headers


def test_the_schedule_and_the_limits_of_parameters_reach_prefect(served):
    assert served.api.deployment("watch")["schedules"][0]["schedule"]["cron"] == "0 2 29 2 *"
    for wrong in ({"dim": 0}, {"method": "magic"}):
        with pytest.raises(httpx.HTTPStatusError, match="409"):
            served.api.start("full", **wrong)


def test_the_watcher_follows_a_folder_through_a_third_a_corrupt_and_a_lost_source(served, tmp_path):
    tables, sources, out = make_tables(), tmp_path / "sources", tmp_path / "out"
    write_sources(sources, tables[:2])
    served.point_at(tmp_path)
    assert served.look_and_merge()["type"] == "COMPLETED"
    first = llme_dask.load(out)
    (sources / "README.md").write_text("Our embeddings")
    assert served.look() == "Nothing has changed."

    write_source(sources / "third.parquet", *tables[2])
    assert "added" in served.api.end(served.api.start("watch"))["message"]
    run = served.api.runs("full")[-1]
    assert served.api.end(run)["type"] == "COMPLETED"
    second = llme_dask.load(out)
    assert second.version != first.version
    assert {source for stage, source in built_stages(second) if stage in ("load", "prepare", "index")} == {"third"}
    assert {("load", "third"), ("index", "third"), ("neighbours", "third")} <= built_stages(second)
    assert second.words[: len(first)] == first.words, "the deployment aligns by default"
    assert "changes" in served.api.artifacts(run)

    (sources / "worker.txt").write_text("<!DOCTYPE html><html><body>Sign in</body></html>")
    state = served.look_and_merge()
    assert state["name"] == "Failed"
    assert "worker.txt: this is an HTML page" in state["message"]
    runs = served.api.runs("full")
    assert wait_until(lambda: served.api.log(runs[-1]).count("HTML page")) == 1
    assert "Traceback" not in served.api.log(runs[-1]) + served.printed.partition(str(tmp_path))[2]
    assert "HTML page" in served.look()
    assert "HTML page" in served.look()
    assert served.api.runs("full") == runs

    (sources / "worker.txt").unlink()
    (sources / "third.parquet").unlink()
    assert "now missing" in served.look_and_merge()["message"]
    assert llme_dask.load(out).version == second.version
    served.point_at(tmp_path, allow_removed=True)
    assert served.look_and_merge()["type"] == "COMPLETED"
    assert len(llme_dask.load(out).manifest["sources"]) == 2


@pytest.fixture
def unserved(served, tmp_path):
    """A watcher of a deployment that nothing runs, and a way to end its last run in any state."""
    flow = served.api.deployment("full")["flow_id"]
    parameters = {"sources": str(tmp_path / "sources"), "out": str(tmp_path / "out")}
    served.api.call("POST", "/deployments/", {"name": tmp_path.name, "flow_id": flow, "parameters": parameters})
    write_sources(tmp_path / "sources")

    def look():
        with SyncPrefectClient(served.api.url) as client:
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
    assert "give this one its own --name" in command(*second).output
    log_file = tmp_path / "serve.log"
    with running([LLME, *second, "--name=b"], log_file, env=environment(tmp_path / "home")) as process:
        wait_until(lambda: "run meta-embed/full-b" in log_file.read_text() or process.poll() is not None)
        assert served.api.deployment("full-b")["parameters"]["out"] == str(tmp_path / "out")
        assert served.api.deployment("watch-b")["parameters"]["deployment"] == "meta-embed/full-b"
        process.terminate()
        assert process.wait(120) == 0
    assert served.api.deployment("full")["parameters"] == before
    assert not served.api.deployment("watch")["paused"]


def test_a_file_that_is_still_growing_is_left_for_the_next_look(served, unserved, tmp_path, monkeypatch):
    (look, set_state), growing = unserved, tmp_path / "sources" / "big.txt"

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
    with Output(Folder(str(tmp_path / "out"))).locked():
        assert "has not ended" in look()
    assert look().endswith("trying again.")
    assert served.api.state(dead)["type"] == "CRASHED"


def test_a_run_waits_its_turn_and_a_held_back_version_shows_its_scores(served, exam, tmp_path):  # noqa: F811
    (good, noise, tasks, _), out = exam, str(tmp_path / "out")
    first = llme_dask.run([good], out, method="conc", scheduler=served.parameters["scheduler"])
    with Output(Folder(out)).locked():
        run = served.api.start("full", sources=[good, noise], out=out, method="conc", gate_benchmarks=str(tasks))
        wait_until(lambda: "Waiting, as another run" in served.api.log(run))
    state = served.api.end(run)
    assert state["name"] == "Failed"
    assert "is held back: its mean score" in state["message"]
    assert "| own |" in served.api.artifacts(run)["scores"]
    assert llme_dask.load(out).version == first.version


def test_a_run_outlives_the_prefect_server_and_the_worker(served, tmp_path):
    sources = write_sources(tmp_path / "sources")
    served.point_at(tmp_path)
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
    calm = llme_dask.run(sources, tmp_path / "calm", scheduler=served.parameters["scheduler"], **SMALL)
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
        run, runner = served.api.runs("full")[-1], served.child("llme_dask.flows.deployments")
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
