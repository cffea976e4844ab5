"""Runs that start their own cluster on a real Slurm."""

import json
import os
import re
import signal

import httpx
import psutil
import pytest
from distributed import Client

import llme_dask
from llme_dask import LlmeError
from llme_dask.config.resources import Resources
from llme_dask.engine.cluster import connect
from tests.engine.rig import QUICK, Processes, assert_no_noise, assert_same
from tests.engine.slurm import ON_LOOPBACK, Slurm
from tests.support import wait_until, write_sources

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("slurm")]

SLURM = "dask_jobqueue.SLURMCluster"
JOB = {"cores": 1, "memory": "2GB"} | ON_LOOPBACK


@pytest.fixture(scope="module")
def shared_slurm(tmp_path_factory):
    with Slurm(tmp_path_factory.mktemp("slurm")) as slurm:
        yield slurm


@pytest.fixture
def slurm(shared_slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", shared_slurm.env["SLURM_CONF"])
    yield shared_slurm
    shared_slurm.empty()


def start_run(processes, sources, out, workers, /, **options):
    flags = [f"--{name}={value}" for name, value in QUICK.items()]
    for name, value in (JOB | options).items():
        flags += ["--cluster-option", f"{name}={value if isinstance(value, str) else json.dumps(value)}"]
    return processes.llme("run", *sources, "--out", out, "--workers", workers, "--cluster", SLURM, *flags)


def read_until(run, text):
    """What the run prints, up to the first line with this text."""
    lines = []
    for line in run.stdout:
        lines.append(line)
        if text in line:
            return "".join(lines)
    pytest.fail(f"the run ended without {text!r}:\n{''.join(lines)}")


def test_a_run_waits_in_the_queue_replaces_a_job_and_leaves_nothing(slurm, scheduler, tmp_path):
    sources = write_sources(tmp_path)
    out = tmp_path / "out"
    with Processes() as processes:
        run = start_run(processes, sources, out, 1, queue="closed")
        printed = read_until(run, "Waiting in the queue: 1 of 1 job (Slurm's reason: PartitionDown).")
        assert re.search(r"Dask dashboard: http://127\.0\.0\.1:\d+/[0-9a-f]{32}/status", printed), printed
        keys = list(out.rglob(".dask-jobqueue.worker.key*"))
        assert [key.stat().st_mode & 0o077 for key in keys] == [0]
        (first,) = slurm.jobs()
        slurm.ask("scancel", first)
        printed += read_until(run, f"Job {first} was cancelled, and job")
        (second,) = slurm.jobs()
        slurm.ask("scontrol", "update", f"JobId={second}", "Partition=main")
        printed += run.stdout.read()
        assert run.wait() == 0, printed
    assert slurm.jobs() == []
    assert not list(out.glob(".llme-scratch-*"))
    assert_no_noise(printed)
    assert_same(llme_dask.load(out), llme_dask.run(sources, tmp_path / "local", scheduler=scheduler, **QUICK))

    # With nothing to do, no job is submitted.
    before = slurm.jobs("all")
    llme_dask.run(sources, out, cluster=SLURM, cluster_option=JOB, **QUICK)
    assert slurm.jobs("all") == before


def test_a_working_job_is_closed_to_strangers_and_replaced_when_it_ends(slurm, tmp_path):
    notes = []
    with connect(Resources(cluster=SLURM, cluster_option=JOB), notes.append, str(tmp_path)) as connection:
        client = connection.client
        (worker,) = wait_until(client.nthreads)
        assert worker.startswith("tls://")
        with pytest.raises((OSError, TypeError)):  # Dask raises the second if it has no key at all
            Client(client.scheduler.address, timeout=1, set_as_default=False)
        assert httpx.get(httpx.URL(connection.dashboard_link()).join("/status"), trust_env=False).status_code == 403
        process = psutil.Process(client.run(os.getpid)[worker])
        ports = [each.laddr.port for each in process.net_connections() if each.status == psutil.CONN_LISTEN]
        (pages,) = set(ports) - {int(worker.rpartition(":")[2])}
        assert httpx.get(f"http://127.0.0.1:{pages}/metrics", trust_env=False).status_code == 404

        (job,) = slurm.jobs()
        slurm.ask("scancel", "--full", "--signal=KILL", job)
        wait_until(lambda: client.nthreads().keys() - {worker})
        assert client.submit(abs, -1).result() == 1
    assert any(re.fullmatch(rf"Job {job} .*, and job \d+ replaces it\.", note) for note in notes), notes
    assert slurm.jobs() == []


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_or_killed_run_leaves_no_waiting_job(slurm, tmp_path, ending):
    with Processes() as processes:
        run = start_run(processes, write_sources(tmp_path), tmp_path / "out", 4, queue="closed", cores=2, processes=2)
        read_until(run, "Submitted 2 jobs for 4 workers.")
        assert len(slurm.jobs()) == 2
        os.killpg(run.pid, ending)
        run.wait()
    if ending == signal.SIGTERM:
        assert (run.returncode, slurm.jobs()) == (130, [])
    wait_until(lambda: not slurm.jobs() and not list((tmp_path / "out").glob(".llme-scratch-*")), 30)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ({"queue": "absent"}, "the queue refused a job: .*invalid partition specified: absent"),
        ({"queue": "short"}, r"job \d+ can never start, .* Partition(TimeLimit|Config)"),
        ({"python": "/absent/python"}, r"job \d+ failed before its worker had joined: .*/absent/python: No such file"),
    ],
)
def test_a_job_that_cannot_start_gives_its_cause(slurm, tmp_path, option, cause):
    with pytest.raises(LlmeError, match=cause):
        llme_dask.run(write_sources(tmp_path), tmp_path / "out", cluster=SLURM, cluster_option=JOB | option, **QUICK)
    assert slurm.jobs() == []
