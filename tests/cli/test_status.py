"""`llme status` beside a living run, and after a choice of version by hand."""

import json

import pytest

import llme_dask
from llme_dask import LlmeError
from llme_dask.release.outcome import recording_run
from llme_dask.store import Folder, Output
from llme_dask.store.output import HeldBackError
from tests.engine.rig import command
from tests.support import make_tables, write_sources


def status(out):
    return json.loads(command("status", out, "--json").stdout)


def test_a_mistyped_run_leaves_the_record_of_a_living_run_alone(tmp_path):
    output = Output(Folder(str(tmp_path)))
    output.claim()
    with output.locked() as held, recording_run(held):
        with pytest.raises(LlmeError, match="no such file"):
            llme_dask.run([tmp_path / "mistyped.txt"], tmp_path)
        assert status(tmp_path)["last_run"]["outcome"] == "running"
        assert command("status", tmp_path).exit_code == 0


def test_a_step_back_is_shown_until_it_is_undone(scheduler, tmp_path):
    sources = write_sources(tmp_path, make_tables(100)[:2])
    out = tmp_path / "out"
    first = llme_dask.run(sources[:1], out, method="conc", scheduler=scheduler).version
    second = llme_dask.run(sources, out, method="conc", scheduler=scheduler).version
    assert "went back" not in command("status", out).stdout

    command("versions", out, "--use", first)
    assert f"went back to it from version {second}" in command("status", out).stdout
    assert status(out)["went_back_from"] == second

    output = Output(Folder(str(out)))
    with pytest.raises(HeldBackError), output.locked() as held, recording_run(held):
        raise HeldBackError("it is held back", output.version(second))
    assert "since been published" not in command("status", out).stdout
    command("versions", out, "--use", second)
    assert status(out)["went_back_from"] is None
    assert "since been published" in command("status", out).stdout
