import logging
from types import SimpleNamespace

from llme_dask.engine import progress


def test_a_long_step_prints_a_line_now_and_then(monkeypatch, caplog):
    clock, shown = SimpleNamespace(now=100), progress.Progress()
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with caplog.at_level(logging.INFO, "llme"):
        for done in range(7):
            shown.update("weights", done, 6)
            clock.now += 8
    assert caplog.messages == ["weights: 2 of 6 tasks", "weights: 4 of 6 tasks"]


def test_a_long_task_does_not_leave_the_log_silent(monkeypatch, caplog):
    clock, shown = SimpleNamespace(now=100), progress.Progress()
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with caplog.at_level(logging.INFO, "llme"):
        shown.update("solve", 0, 6, "round 2")
        for clock.now in range(100, 220):
            shown.still_running()
    assert caplog.messages == ["solve: round 2", *["solve: 0 of 6 tasks, round 2"] * 2]
