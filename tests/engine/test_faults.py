"""After each fault the result is the undisturbed one, and no finished partition is computed twice."""

import os
import shlex
import shutil
import signal
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

import llme_dask
from llme_dask import LlmeError
from tests.engine.rig import (
    FLAGS,
    OPTIONS,
    QUICK,
    Traps,
    assert_no_noise,
    assert_same,
    command,
    group_of,
    in_background,
)
from tests.support import LLME, built_stages, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("stock-cluster")]


@pytest.fixture
def traps(tmp_path_factory):
    """For the worker that `llme run` starts itself."""
    return Traps(tmp_path_factory.mktemp("traps"))


def trap_every_stage(traps, undisturbed):
    """Kill the worker midway through each stage, with a partition's files written but its receipt not."""
    by_stage = defaultdict(list)
    for stage, part in undisturbed.parts:
        by_stage[stage].append(part)
    assert {"load", "neighbours", "weights", "solve", "publish"} <= by_stage.keys()
    assert any(part.startswith("round-002") for part in by_stage["solve"])
    for stage, parts in by_stage.items():
        traps.before_receipt(stage, parts[len(parts) // 2], "kill")
    return len(by_stage)


def test_a_worker_killed_in_every_stage_does_not_stop_the_run(processes, cluster, sources, undisturbed, tmp_path):
    stages = trap_every_stage(cluster.traps, undisturbed)
    out = tmp_path / "out"
    cluster.remove(cluster.worker)
    workers = processes.respawning("worker", cluster.address, env=cluster.env | {"TMPDIR": str(tmp_path)})
    try:
        result = llme_dask.run(sources, out, scheduler=cluster.address, **OPTIONS)
    finally:
        os.killpg(workers.pid, signal.SIGKILL)
        wait_until(lambda: not cluster.client.nthreads())
    assert_same(result, undisturbed.result)
    assert list(map(int, workers.stdout)) == [-signal.SIGKILL] * stages
    assert cluster.traps.finished_parts(out) == undisturbed.parts


def test_a_run_killed_with_its_cluster_in_every_stage_resumes(processes, traps, sources, undisturbed, tmp_path):
    stages = trap_every_stage(traps, undisturbed)
    out = tmp_path / "out"
    runs = processes.respawning("run", *sources, "--out", out, *FLAGS, env=traps.env | {"TMPDIR": str(tmp_path)})
    for _ in range(stages):
        assert int(runs.stdout.readline()) == -signal.SIGKILL
        assert not (out / "LATEST").exists()
    assert int(runs.stdout.readline()) == 0
    assert_same(llme_dask.load(out), undisturbed.result)
    assert traps.finished_parts(out) == undisturbed.parts
    assert not list(out.rglob("*.partial")) + list(out.glob(".writer-*"))


def test_signals_leave_no_process_and_the_run_resumes(processes, cluster, traps, sources, undisturbed, tmp_path):
    out = tmp_path / "out"
    env = traps.env | {"TMPDIR": str(tmp_path)}
    faults = [
        ("prepare", lambda run: os.killpg(run.pid, signal.SIGINT), 130, "Stopped. Run again to resume."),
        ("weights", lambda run: run.terminate(), 130, "Stopped. Run again to resume."),
        ("solve", lambda run: os.kill(max(set(group_of(run)) - {run.pid}), signal.SIGKILL), 1, "worker died"),
    ]
    for stage, fault, status, message in faults:
        traps.pause_in(stage)
        run = processes.llme("run", *sources, "--out", out, "--workers=1", *FLAGS, env=env)
        traps.wait_for_pause()
        fault(run)
        output = run.communicate()[0]
        assert (run.returncode, group_of(run)) == (status, []), output
        assert message in output.splitlines()[-1]
        assert_no_noise(output)
        traps.resume()
    assert not list(tmp_path.glob("*llme-*"))
    assert_same(llme_dask.run(sources, out, scheduler=cluster.address, **OPTIONS), undisturbed.result)
    assert traps.finished_parts(out) + cluster.traps.finished_parts(out) == undisturbed.parts


def test_the_worker_ends_when_its_run_is_killed(processes, traps, sources, tmp_path):
    traps.pause_in("load")
    run = processes.llme("run", *sources, "--out", tmp_path / "out", *FLAGS, env=traps.env | {"TMPDIR": str(tmp_path)})
    traps.wait_for_pause()
    run.kill()
    run.wait()
    wait_until(lambda: not group_of(run), 60)


def test_a_stopped_run_writes_nothing_after_its_lock(processes, cluster, tls, sources, tmp_path):
    cluster.traps.pause_in("weights")
    run = processes.llme("run", *sources, "--out", tmp_path, "--scheduler", cluster.address, *FLAGS, env=tls)
    cluster.traps.wait_for_pause()
    run.terminate()
    assert_no_noise(run.communicate()[0])
    before = cluster.traps.written(tmp_path)
    cluster.traps.resume()
    cluster.client.submit(int, pure=False).result()  # the worker's one thread is free again
    assert cluster.traps.written(tmp_path) == before
    assert not list(tmp_path.glob("work/weights/*/*"))


def test_a_second_writer_is_refused(cluster, sources, undisturbed, tmp_path):
    cluster.traps.pause_in("weights")
    run = in_background(llme_dask.run, sources, tmp_path, scheduler=cluster.address, **OPTIONS)
    cluster.traps.wait_for_pause()
    for arguments in (["run", *sources, "--out", tmp_path], ["clean", tmp_path], ["versions", tmp_path, "--use=a"]):
        refused = command(*arguments)
        assert (refused.exit_code, refused.output) == (1, f"Error: another run is writing to {tmp_path}\n")
    cluster.traps.resume()
    assert_same(run.result(), undisturbed.result)


def test_a_source_that_changes_while_it_is_read(cluster, sources, tmp_path):
    source = Path(shutil.copy(sources[0], tmp_path))
    cluster.traps.pause_in("load")
    run = in_background(llme_dask.run, [source], tmp_path / "out", scheduler=cluster.address, **QUICK)
    cluster.traps.wait_for_pause()
    source.write_text(source.read_text() + "late" + " 1" * 12 + "\n")
    cluster.traps.resume()
    with pytest.raises(LlmeError, match="changed while it was being read"):
        run.result()
    assert "late" in llme_dask.run([source], tmp_path / "out", scheduler=cluster.address, **QUICK)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [truncate, flip_a_bit, Path.unlink])
def test_only_damaged_partitions_are_redone(cluster, sources, undisturbed, tmp_path, damage):
    out = Path(shutil.copytree(undisturbed.out, tmp_path / "out"))
    for pattern in ("work/neighbours/*/part-00001.npy", "work/weights/*/part-00001.*.npy", "versions/*/*.parquet"):
        damage(min(out.glob(pattern)))
    result = llme_dask.run(sources, out, scheduler=cluster.address, **OPTIONS)
    assert_same(result, undisturbed.result)
    redone = {("neighbours", "part-00001"): 1, ("weights", "part-00001"): 1, ("publish", "part-00000"): 1}
    # Neither source's shards outlive a run.
    redone |= {("shard", "sorted-part-00000"): 2, ("shard", "part-00000"): 2}
    assert cluster.traps.finished_parts(out) == redone
    assert (result.version, result.manifest) == (undisturbed.result.version, undisturbed.result.manifest)


def test_a_partition_damaged_during_the_run(processes, cluster, tls, sources, undisturbed, tmp_path):
    cluster.traps.pause_in("layout")
    run = processes.llme("run", *sources, "--out", tmp_path, "--scheduler", cluster.address, *FLAGS, env=tls)
    cluster.traps.wait_for_pause()
    damaged = min(tmp_path.glob("work/prepare/*/part-00000.npy"))
    truncate(damaged)
    cluster.traps.resume()
    output = run.communicate()[0]
    assert run.returncode == 1
    assert output.splitlines()[-1] == f"Error: {damaged} is cut short or damaged; run again to resume"
    assert_no_noise(output)
    assert_same(llme_dask.run(sources, tmp_path, scheduler=cluster.address, **OPTIONS), undisturbed.result)
    assert cluster.traps.finished_parts(tmp_path) - undisturbed.parts == {("prepare", "part-00000"): 1}


def test_a_damaged_solver_round_restarts_the_solver_alone(cluster, sources, undisturbed, tmp_path):
    cluster.traps.set(r"os.rename .*/round-001\.columns", "pause")
    run = in_background(llme_dask.run, sources, tmp_path, scheduler=cluster.address, **OPTIONS)
    cluster.traps.wait_for_pause()
    min(tmp_path.glob("work/weights/*/part-00000.values.npy")).unlink()
    cluster.traps.resume()
    with pytest.raises(LlmeError, match="run again to resume"):
        run.result()
    for path in tmp_path.glob("work/solve/*/round-*.columns*.npy"):
        truncate(path)
    result = llme_dask.run(sources, tmp_path, scheduler=cluster.address, **OPTIONS)
    assert_same(result, undisturbed.result)
    built = {stage for stage, _ in built_stages(result)}
    built.discard("placing-weights")  # it runs beside the solver, so it may have ended
    assert built == {"weights", "solve", "sharpen", "place", "ranks", "whitening", "publish", "text"}
    assert not list(tmp_path.glob("work/solve/*/round-*"))


def test_a_full_disk(processes, traps, sources, undisturbed, tmp_path):
    """On a small tmpfs that only this test's processes can see, which then grows."""
    disk = tmp_path / "disk"
    private = ["unshare", "--map-root-user", "--mount"]
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "tmpfs", str(disk)]
    if not shutil.which("unshare") or subprocess.run([*private, *mount], capture_output=True).returncode:
        pytest.skip("a full disk needs `unshare --map-root-user --mount`, which this machine does not allow")
    pages = sum(-(-path.stat().st_size // 4096) for path in undisturbed.out.rglob("*") if path.is_file())
    run = shlex.join([LLME, "run", *sources, "--out", str(disk), "--workers=1", *FLAGS])
    script = f"""
        {shlex.join(mount)} -o size={pages * 4 // 2}k
        {run} 2> full.log; echo $? > status
        mount -o remount,size=64m disk && {run} && cp -r disk copy
    """
    assert processes.start([*private, "sh", "-c", script], traps.env, cwd=tmp_path).wait() == 0
    output = (tmp_path / "full.log").read_text()
    assert (tmp_path / "status").read_text() == "1\n"
    assert output.splitlines()[-1].startswith(f"Error: the disk is full at {disk}")
    assert_no_noise(output)
    assert_same(llme_dask.load(tmp_path / "copy"), undisturbed.result)
    assert traps.finished_parts(disk) == undisturbed.parts
