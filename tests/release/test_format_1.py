"""An aligned output folder of format 1, less most of its work.

Its latest version has three retired words, a common word that came late, and a word whose accent is spelt apart.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import llme_dask
from llme_dask import LlmeError
from tests.engine.rig import command

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")

STORED = Path(__file__).with_name("aligned")
SOURCES = [STORED / "a.txt", STORED / "b.txt"]
RETIRED = {"cn", "ocjl", "bpnpfci"}


@pytest.fixture
def out(tmp_path):
    return shutil.copytree(STORED / "out", tmp_path / "out")


def retired(result):
    return set(result.words_at(np.flatnonzero(result.retired)))


def test_it_opens_whole(out):
    result, expected = llme_dask.load(out), json.loads((STORED / "expected.json").read_text())
    assert (result.manifest["format_version"], result.is_latest) == (1, True)
    assert (result.words, result.ranks.tolist(), retired(result)) == (expected["words"], expected["ranks"], RETIRED)
    np.testing.assert_array_equal(result[result.words], np.float32(expected["vectors"]))
    assert {word for word, _ in result.most_similar("ij", 100)} == set(result.words) - RETIRED - {"ij"}
    assert "whose row numbers are kept" in command("inspect", out, "--verify").stdout
    assert (command("status", out).exit_code, command("versions", out).exit_code) == (0, 0)


def test_a_run_follows_it(out, scheduler):
    old = llme_dask.load(out)
    new = llme_dask.run(SOURCES, out, method="gcca", dim=4, align=True, scheduler=scheduler)
    assert (new.manifest["format_version"], new.words, retired(new)) == (2, old.words, RETIRED)
    assert (new[new.words] * old[old.words]).sum(axis=1).min() > 0.999
    assert (old.words_at(old.common_rows)[-1], new.words_at(new.common_rows)[0]) == ("ij", "ij")


def test_going_back_from_it_holds(out, scheduler):
    command("versions", out, "--use", llme_dask.load(out).manifest["changes"]["previous"])
    with pytest.raises(LlmeError, match="you went back"):
        llme_dask.run(SOURCES, out, method="gcca", dim=4, scheduler=scheduler)
