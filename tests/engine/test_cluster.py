"""Stock clusters: workers that come and go, unfit ones, and schedulers that cannot be reached."""

import os
import re
import shutil
import socket
from pathlib import Path
from types import SimpleNamespace

import dask
import pytest
from distributed import LocalCluster
from distributed.comm import CommClosedError

import llme_dask
from llme_dask import LlmeError
from llme_dask.engine.preflight import check_workers
from tests.engine.rig import (
    FLAGS,
    OPTIONS,
    QUICK,
    StockCluster,
    assert_no_noise,
    assert_same,
    command,
    in_background,
    python_without_llme,
    wait_until,
)
from tests.ports import free_port

pytestmark = pytest.mark.xdist_group("stock-cluster")
needs_proc = pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs /proc to give workers another view")


@pytest.mark.slow
def test_workers_join_and_leave(cluster, sources, undisturbed, tmp_path):
    cluster.traps.pause_in("weights")
    run = in_background(llme_dask.run, sources, tmp_path, scheduler=cluster.address, **OPTIONS)
    cluster.traps.wait_for_pause()
    leaving = cluster.worker
    cluster.worker = cluster.add_worker()
    cluster.client.retire_workers([cluster.address_of(leaving)], close_workers=True)
    assert_same(run.result(), undisturbed.result)
    cluster.remove(leaving)
    assert cluster.traps.finished_parts(tmp_path) == undisturbed.parts


@pytest.mark.slow
def test_a_worker_that_joins_midway_takes_the_waiting_tasks(cluster, sources, undisturbed, tmp_path):
    """The first worker stays stuck in one task, with the rest of the stage assigned to it."""
    cluster.traps.pause_in("weights")
    run = in_background(llme_dask.run, sources, tmp_path, scheduler=cluster.address, **OPTIONS)
    cluster.traps.wait_for_pause()
    joining = cluster.add_worker()
    try:
        wait_until(lambda: any(stage == "weights" for stage, _ in cluster.traps.finished_parts(tmp_path)))
        cluster.traps.resume()
        assert_same(run.result(), undisturbed.result)
    finally:
        cluster.remove(joining)


@pytest.mark.slow
def test_an_adaptive_cluster_is_asked_for_its_first_worker(sources, tmp_path):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=0, threads_per_worker=1, local_directory=tmp_path, **local) as adaptive:
        adaptive.adapt(minimum=0, maximum=1, interval="100ms", wait_count=600)
        result = llme_dask.run(sources, tmp_path / "out", scheduler=adaptive.scheduler_address, method="avg")
    assert result.dim == 12


def worker_without_llme(cluster, folder):
    return cluster.add_worker(**python_without_llme(folder))


def worker_with_another_version(cluster, folder):
    record = folder / "llme_dask-99.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: llme-dask\nVersion: 99.0\n")
    return cluster.add_worker(env={"PYTHONPATH": str(folder)})


@pytest.mark.slow
def test_unfit_workers_are_named_before_any_work(cluster, sources, tmp_path):
    bare = worker_without_llme(cluster, tmp_path / "bare")
    other = worker_with_another_version(cluster, tmp_path / "99")
    try:
        addresses = [cluster.joined(worker) for worker in (bare, other)]
        with pytest.raises(LlmeError) as error:
            llme_dask.run(sources, tmp_path / "out", scheduler=cluster.address, **QUICK)
    finally:
        cluster.remove(bare)
        cluster.remove(other)
    assert f"{addresses[0]} does not have llme-dask installed" in str(error.value)
    assert f"{addresses[1]} has llme-dask 99.0, and this machine has" in str(error.value)
    assert cluster.address_of(cluster.worker) not in str(error.value)
    assert not (tmp_path / "out/work").exists()


@pytest.mark.slow
def test_an_unfit_worker_that_joins_late_is_named(cluster, sources, tmp_path):
    cluster.traps.pause_in("weights")
    run = in_background(llme_dask.run, sources, tmp_path / "out", scheduler=cluster.address, **OPTIONS)
    cluster.traps.wait_for_pause()
    bare = worker_without_llme(cluster, tmp_path / "bare")
    try:
        address = cluster.joined(bare)
        with pytest.raises(LlmeError, match=f"{address} does not have llme-dask installed"):
            run.result()
    finally:
        cluster.remove(bare)


@needs_proc
@pytest.mark.slow
def test_a_worker_that_cannot_see_the_files_is_named(cluster, sources, tmp_path, monkeypatch):
    """Under /proc/self/cwd each process sees its own folder, as separate machines would."""
    monkeypatch.chdir(tmp_path)
    worker = re.escape(cluster.address_of(cluster.worker))
    own = Path("/proc/self/cwd")
    with pytest.raises(LlmeError, match=f"{worker} does not see {own}/out; give --out a shared folder"):
        llme_dask.run(sources, own / "out", scheduler=cluster.address, **QUICK)
    with pytest.raises(LlmeError, match=f"{worker} cannot read a source .{own}/source0.txt: no such file"):
        llme_dask.run([shutil.copy(sources[0], own)], tmp_path / "out", scheduler=cluster.address, **QUICK)
    assert not (tmp_path / "out/work").exists()


@pytest.mark.slow
def test_tls_without_certificates(cluster, sources, tmp_path):
    cleared = {"ca-file": None, "client.cert": None, "client.key": None}
    with (
        dask.config.set({f"distributed.comm.tls.{key}": value for key, value in cleared.items()}),
        pytest.raises(LlmeError, match=r"tls:// needs Dask's distributed\.comm\.tls settings"),
    ):
        llme_dask.run(sources, tmp_path, scheduler=cluster.address, **QUICK)


@pytest.mark.parametrize("seconds", [0.5, 1e-9], ids=["several attempts", "no time for an attempt"])
def test_an_unreachable_scheduler_is_one_message(sources, tmp_path, monkeypatch, capfd, seconds):
    address = f"tcp://127.0.0.1:{free_port()}"
    monkeypatch.setattr("llme_dask.engine.cluster._CONNECT_SECONDS", seconds)
    run = command("run", *sources, "--out", tmp_path, "--scheduler", address, *FLAGS)
    assert run.exit_code == 1
    assert run.output == f"Error: cannot reach the Dask scheduler at {address}: Connection refused\n"
    assert capfd.readouterr() == ("", "")


def test_a_worker_that_dies_during_its_check_is_not_unfit(monkeypatch):
    """The scheduler still lists it for a moment."""
    listings = iter([{"dying": 1}, {"dying": 1}])
    client = SimpleNamespace(
        run=lambda *arguments, **options: {"dying": CommClosedError("closed")}, nthreads=lambda: next(listings, {})
    )
    check_workers(client, ["dying"], None, [])

    client.nthreads = lambda: {"dying": 1}
    monkeypatch.setattr("llme_dask.engine.preflight._LEAVING_SECONDS", 0)
    with pytest.raises(LlmeError, match="dying cannot be asked for its version"):
        check_workers(client, ["dying"], None, [])


def test_another_programs_port_is_not_waited_on_for_ever(sources, tmp_path, monkeypatch):
    monkeypatch.setattr("llme_dask.engine.cluster._CONNECT_SECONDS", 0.2)
    monkeypatch.setattr("llme_dask.engine.cluster._PROBE_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(LlmeError, match="is it the scheduler's port"):
        llme_dask.run(sources, tmp_path, scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}", **QUICK)


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:port", "nonsense://127.0.0.1:1"])
def test_a_malformed_address(sources, tmp_path, address):
    with pytest.raises(LlmeError, match="cannot reach the Dask scheduler"):
        llme_dask.run(sources, tmp_path, scheduler=address, **QUICK)


@pytest.mark.slow
def test_a_cluster_without_workers_and_then_without_its_scheduler(processes, sources, tmp_path):
    with StockCluster(tmp_path / "cluster") as empty:
        with pytest.raises(LlmeError, match="has no workers; start some"):
            llme_dask.run(sources, tmp_path / "out", scheduler=empty.address, worker_wait=0.5, **QUICK)
        empty.client.close()
        setup = "import llme_dask.engine.cluster; llme_dask.engine.cluster._CONNECT_SECONDS = 3"
        run = processes.llme(
            "run", *sources, "--out", tmp_path / "out", f"--scheduler={empty.address}", *FLAGS, setup=setup
        )
        wait_until(lambda: "waiting" in run.stdout.readline() or run.poll())
        empty.end(empty.scheduler)
        output = run.stdout.read()
    assert run.wait() == 1
    assert output == "Error: lost the Dask scheduler, or it cancelled the work; run again to resume\n"
    assert_no_noise(output)


def test_bad_output_folders_are_refused_before_a_cluster_starts(sources, tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/llme.json").write_text('{"their": "own"}')
    (tmp_path / "file").write_text("theirs")
    refusals = {
        tmp_path / "theirs": "holds other files, such as llme.json",
        tmp_path / "file": "is a file",
        tmp_path / "file/below": "cannot write to .*: Not a directory",
        "memory://out": "must be a folder, or an s3:// URL",
    }
    if os.geteuid():
        (tmp_path / "locked").mkdir(0o555)
        refusals[tmp_path / "locked"] = "cannot write to .*: Permission denied"
    before = {path: path.is_file() and path.read_text() for path in tmp_path.rglob("*")}
    for out, message in refusals.items():
        with pytest.raises(LlmeError, match=message):
            llme_dask.run(sources, out, scheduler=f"tcp://127.0.0.1:{free_port()}", **QUICK)
    assert {path: path.is_file() and path.read_text() for path in tmp_path.rglob("*")} == before
