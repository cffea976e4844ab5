"""Stages of made-up tasks on a real cluster: how failures arrive, and how many tasks run at once."""

import site
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import dask
import pytest
from distributed.system import MEMORY_LIMIT

from llme_dask.config.job import make_job
from llme_dask.config.resources import Resources
from llme_dask.engine import tasks
from llme_dask.engine.cluster import connect
from llme_dask.engine.context import open_job
from llme_dask.engine.workers import worker_memory
from llme_dask.errors import LlmeError, TransientError
from llme_dask.store import work
from tests.engine import stage_functions
from tests.support import wait_until, write_sources


@pytest.fixture
def context(scheduler, tmp_path):
    with open_job(make_job(write_sources(tmp_path), tmp_path / "out", scheduler=scheduler)) as opened:
        opened.executor.cluster.client.run(site.addsitedir, str(Path(__file__).parents[2]))
        yield opened


def run_stage(executor, function, parts, *shared, name="test"):
    with replace(executor, name=name).stage(function.__name__) as stage:
        return None if stage.done else stage.map(function, {str(part): part for part in range(parts)}, *shared)


def test_a_bug_keeps_its_type_and_the_workers_traceback(context):
    with pytest.raises(ZeroDivisionError) as caught:
        run_stage(context.executor, stage_functions.divide, 3)
    assert "in divide\n    return {" in "".join(traceback.format_exception(caught.value))


def test_discarded_files_are_deleted_beside_the_next_stage_and_before_the_job_ends(scheduler, tmp_path, monkeypatch):
    went_on, discard = threading.Event(), work.Work.discard

    def late(self, prefixes=()):
        if prefixes:
            assert went_on.wait(60)
            time.sleep(0.2)
        discard(self, prefixes)

    monkeypatch.setattr(work.Work, "discard", late)
    with open_job(make_job(write_sources(tmp_path), tmp_path / "out", scheduler=scheduler)) as opened:
        with replace(opened.executor, name="test").stage() as stage:
            stage.files.write_text("step", "")
            stage.discard("step")
        assert stage.files.has("step")
        went_on.set()
    assert not stage.files.has("step")


def test_tasks_start_in_their_order_and_those_that_can_wait_come_last(context, tmp_path):
    """One thread stays busy throughout, and the other until both stages have been submitted."""
    client = context.executor.cluster.client
    log = tmp_path / "started"
    busy = [client.submit(stage_functions.appears, tmp_path / name, priority=1) for name in ("go", "end")]

    def run(name, count, can_wait):
        with replace(context.executor, name=name).stage() as stage:
            parts = {f"{name}-{number}": number for number in range(count)}
            stage.map(stage_functions.note_start, parts, log, can_wait=can_wait)

    def waiting():
        return sum(client.run(lambda dask_worker: len(dask_worker.state.ready)).values())

    with ThreadPoolExecutor(2) as pool:
        try:
            stages = [pool.submit(run, "later", 2, can_wait=True), pool.submit(run, "now", 12, can_wait=False)]
            wait_until(lambda: waiting() == 14)
            (tmp_path / "go").touch()
            wait(stages)
        finally:
            (tmp_path / "end").touch()
            client.gather(busy)
    assert log.read_text().split() == [*(f"now-{number}" for number in range(12)), "later-0", "later-1"]


def test_workers_are_checked_while_the_client_is_still_busy(scheduler, tmp_path, monkeypatch):
    checked = threading.Event()
    monkeypatch.setattr("llme_dask.engine.context.check_workers", lambda *_, **__: checked.set())
    with open_job(make_job(write_sources(tmp_path), tmp_path / "out", scheduler=scheduler)):
        assert checked.wait(30)


def test_a_users_error_keeps_its_type_though_its_cause_cannot_be_pickled(context):
    with pytest.raises(LlmeError) as caught:
        run_stage(context.executor, stage_functions.refuse, 1)
    assert (type(caught.value), str(caught.value)) == (LlmeError, "the file is empty; run again")
    assert "in refuse" in "".join(traceback.format_exception(caught.value))


def test_a_reset_connection_is_tried_again(context, tmp_path):
    assert run_stage(context.executor, stage_functions.reset_once, 1, tmp_path / "tried") == [{"ok": True}]


def test_a_lasting_network_fault_is_transient_and_a_denied_write_is_not(context, monkeypatch):
    monkeypatch.setattr(tasks, "RETRY_PAUSES_SECONDS", (0, 0))
    attempts = []

    def fail(part, error):
        attempts.append(error)
        raise error

    for error, kind, tries in ((ConnectionResetError(), TransientError, 3), (PermissionError(), LlmeError, 1)):
        with pytest.raises(LlmeError) as caught:
            tasks.run_task(tasks.PartTask(fail, context.executor.output.work("test", "key"), "all", (error,)))
        assert (type(caught.value), attempts.count(error)) == (kind, tries)


def test_stages_that_run_side_by_side_share_a_workers_memory(context, tmp_path):
    context.executor.at_once.update(a=1, b=1)
    running = tmp_path / "running"
    running.mkdir()

    def run(name):
        return run_stage(context.executor, stage_functions.count_running, 4, running, name=name)

    assert context.concurrently(run, "ab") == [[{"running": 1}] * 4] * 2


def test_tasks_within_the_limit_run_together(context, tmp_path):
    context.executor.at_once["test"] = 2
    assert run_stage(context.executor, stage_functions.meet, 2, tmp_path) == [{"met": True}] * 2


def test_a_failure_withdraws_the_tasks_of_the_other_threads(context, tmp_path):
    def run(name):
        if name == "fails":
            while not (tmp_path / "0").exists():
                time.sleep(0.01)
            raise KeyError(name)
        run_stage(context.executor, stage_functions.wait_for, 10, tmp_path)

    try:
        with pytest.raises(KeyError):
            context.concurrently(run, ["waits", "fails"])
    finally:
        (tmp_path / "go").touch()
    assert run_stage(context.executor, stage_functions.save, 1) == [{}]
    assert len(list(tmp_path.glob("[0-9]"))) < 10


def test_a_run_checks_a_finished_stage_at_most_once(context, scheduler, tmp_path, monkeypatch):
    job = make_job(write_sources(tmp_path), tmp_path / "other", scheduler=scheduler)
    checks = []
    are_sound = work.are_sound
    monkeypatch.setattr(work, "are_sound", lambda *arguments: checks.append(1) or are_sound(*arguments))
    for expected in (0, 1):
        with open_job(job) as run:
            for _merge in range(3):
                run_stage(run.for_job(job).executor, stage_functions.save, 2)
        assert len(checks) == expected


def test_a_worker_without_a_limit_has_its_machines_memory(context):
    assert worker_memory(context.executor.cluster.client) == [MEMORY_LIMIT]


@contextmanager
def cluster_in_a_thread():
    """Gives a function that closes it."""
    opened, closing = threading.Event(), threading.Event()

    def hold():
        with connect(Resources(workers=1)):
            opened.set()
            closing.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    try:
        assert opened.wait(180)
        yield lambda: closing.set() or thread.join()
    finally:
        closing.set()
        thread.join()


def test_overlapping_runs_leave_the_callers_dask_config_alone():
    before = repr(dask.config.config)
    with cluster_in_a_thread() as close_first, cluster_in_a_thread():
        close_first()
        assert repr(dask.config.config) == before
    assert repr(dask.config.config) == before
