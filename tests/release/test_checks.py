"""A bad version is held back, and `llme status` tells how the last run ended."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import llme_dask
from llme_dask import LlmeError
from llme_dask.kernels.influence import unresolved_conflicts
from llme_dask.release import checks
from llme_dask.release.outcome import record_failure, recording_run
from llme_dask.store import Folder, Output
from llme_dask.store.output import HeldBackError
from tests.engine.rig import QUICK, command
from tests.support import make_tables, write_source, write_sources

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def merge(scheduler, out):
    return lambda sources, **options: llme_dask.run(sources, out, scheduler=scheduler, **QUICK | options)


def status(out):
    outcome = command("status", out, "--json")
    facts = json.loads(outcome.stdout)
    return outcome.exit_code, facts["latest"], facts["last_run"]["outcome"]


def test_a_solver_that_does_not_converge(merge, tmp_path, monkeypatch):
    sources = write_sources(tmp_path)
    options = {"method": "anchored", "neighbours": 6, "dim": 4, "tolerance": 1e-30, "max_rounds": 1}
    with monkeypatch.context() as patched:
        patched.setattr(checks, "_DEFAULT_ROUNDS", 1)
        with pytest.raises(HeldBackError, match="did not converge"):
            merge(sources, **options)
    assert merge(sources, **options).is_latest  # fewer rounds than the default were asked for


def test_a_source_that_shares_too_few_words(merge, out, tmp_path):
    (words, first), (_, second), _ = make_tables(1500, share=1)
    apart = words[:12] + [f"x{word}" for word in words[12:]]
    sources = [write_source(tmp_path / "a.txt", words, first), write_source(tmp_path / "b.txt", apart, second)]
    with pytest.raises(HeldBackError, match=r"b shares too few words with a .* --use \w{20}$"):
        merge(sources)
    assert status(out) == (1, None, "held back")
    assert merge([sources[0], write_source(tmp_path / "glossary.txt", apart[:40], second[:40])]).is_latest


@pytest.mark.parametrize("method", ["anchored", "lle", "gcca"])
def test_a_scrambled_source_that_no_other_outvotes(merge, out, tmp_path, method):
    first, (words, vectors), third = make_tables()
    scrambled = words, np.random.default_rng(0).permutation(vectors)
    sources = write_sources(tmp_path, [first, scrambled, third])
    with pytest.raises(HeldBackError, match="source0 and source1 do not agree on which words are similar"):
        merge(sources[:2], method=method, neighbours=6)
    assert status(out) == (1, None, "held back")
    if method == "lle":  # it gives every source the same vote
        with pytest.raises(HeldBackError, match="source1 does not agree with any other source"):
            merge(sources, method=method, neighbours=6)
    else:
        assert merge(sources, method=method, neighbours=6).is_latest


@pytest.mark.parametrize(
    ("pairs", "conflicts"),
    [
        ({}, []),
        ({(0, 1): 0.09}, []),
        ({(0, 1): 0.0002}, [(0, 1)]),
        ({(0, 1): 0, (0, 2): 0, (1, 2): 0}, [(0, 1), (0, 2), (1, 2)]),
        ({(0, 1): 0.6, (0, 2): 0, (1, 2): 0, (2, 3): 0, (0, 3): 0}, []),  # two are outvoted
        ({(0, 1): 0.6, (1, 2): 0.6, (0, 2): 0.01}, []),  # a chain of agreement
        ({(0, 1): 1, (0, 2): 0, (1, 2): 0}, [(0, 2), (1, 2)]),  # a copy is no support
        ({(0, 1): 0.6, (2, 3): 0.6, (1, 2): 0}, [(1, 2)]),  # two camps
        ({(0, 1): 0.6, (2, 3): 0}, [(2, 3)]),  # the others were not compared with these
    ],
)
def test_which_conflicts_no_other_source_resolves(pairs, conflicts):
    agreements = np.full((4, 4), np.nan)
    for (first, second), value in pairs.items():
        agreements[first, second] = agreements[second, first] = value
    assert unresolved_conflicts(agreements) == conflicts


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda tables: [(words[:100], rows[:100]) for words, rows in tables], "it lost 200 of the 300 words"),
        (lambda tables: [tables[0], (tables[1][0][:120], tables[1][1][:120])], "source1 has 120 words, and had 300"),
        (lambda tables: [(words[::-1], rows) for words, rows in tables], r"lost \d+% of the neighbours"),
    ],
)
def test_a_loss_is_held_back_only_under_align(merge, tmp_path, damage, cause):
    tables = make_tables(share=1)[:2]
    first = merge(write_sources(tmp_path, tables), align=True)
    sources = write_sources(tmp_path, damage(tables))
    with pytest.raises(HeldBackError, match=cause):
        merge(sources, align=True)
    assert first.is_latest
    assert merge(sources).is_latest


def test_status_follows_the_runs(merge, out, tmp_path):
    sources = write_sources(tmp_path)
    version = merge(sources).version
    assert status(out) == (0, version, "published")
    assert 0 <= json.loads(command("status", out, "--json").stdout)["age_seconds"] < 600
    with pytest.raises(LlmeError):
        merge([*sources, tmp_path / "missing.txt"])
    assert status(out) == (1, version, "failed")
    shown = command("status", out).stdout
    assert f"Latest version: {version}, made " in shown
    assert "missing.txt" in shown.partition("Cause: ")[2]
    merge(sources)
    assert status(out) == (0, version, "unchanged")

    with Output(Folder(str(out))).locked() as output, recording_run(output):
        with pytest.raises(LlmeError, match="another run"):
            merge(sources)
        assert status(out) == (0, version, "running")


def test_status_sees_a_killed_run(out):
    program = f"""
import os
from llme_dask.release.outcome import recording_run
from llme_dask.store import Folder, Output
output = Output(Folder({str(out)!r}))
output.claim()
with output.locked(), recording_run(output):
    os._exit(0)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert status(out) == (1, None, "failed")
    assert "killed" in command("status", out).stdout


def test_a_failure_is_recorded_without_secrets_and_only_in_an_output_folder(out):
    error = OSError("https://ann:secret@example.org/a.vec?token=secret is gone")
    record_failure(str(out), error)
    assert not out.exists()
    Output(Folder(str(out))).claim()
    record_failure(str(out), error)
    assert "https://example.org/a.vec is gone" in command("status", out).stdout
    assert "secret" not in Path(out, "last-run.json").read_text()


@pytest.mark.parametrize("flags", [[], ["--align"], ["--no-align"]])
def test_the_plan_lists_the_stages_of_each_run(scheduler, out, tmp_path, flags):
    sources = write_sources(tmp_path)
    for given in (sources[:2], sources):
        arguments = [*given, "--out", out, "--method=gcca", "--dim=8", f"--scheduler={scheduler}", *flags]
        planned = json.loads(command("plan", *arguments, "--json").stdout)
        command("run", *arguments)
        ran = [stage["stage"] for stage in llme_dask.load(out).manifest["stages"]]
        assert set(planned) == {*ran, "all"}
    assert ("align" in ran) == (flags != ["--no-align"])
    assert list(json.loads(command("plan", *arguments, "--json").stdout)) == ["all"]
    assert "Nothing has changed" in command("plan", *arguments).stdout
