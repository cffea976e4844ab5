"""An output folder of format 2, from the release that let a token move by only 15% in one version.

Its first version came from a source that was off by one row. The latest came from the mended `a.txt`, but its text
model stayed near the first. A third run, with --texts, was held back. Of the work, only that run's texts are kept.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import llme_dask
from tests.engine.rig import command
from tests.text.traces import files_with

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")

STORED = Path(__file__).with_name("limited")
SECRET = b"zq4417secret"


@pytest.fixture
def out(tmp_path):
    return shutil.copytree(STORED / "out", tmp_path / "out")


@pytest.fixture
def merge(scheduler):
    return lambda out, **options: llme_dask.run([STORED / "a.txt"], out, method="avg", scheduler=scheduler, **options)


def text_cosines(result):
    vectors = result.encode(result.words)
    return vectors @ vectors.T


def test_it_opens_whole(out):
    result = llme_dask.load(out)
    expected = json.loads((STORED / "expected.json").read_text())
    assert (result.manifest["format_version"], result.words) == (2, expected["words"])
    np.testing.assert_array_equal(result[result.words], np.float32(expected["vectors"]))
    np.testing.assert_allclose(result.encode(expected["texts"]), expected["encoded"], atol=1e-5)
    versions = json.loads(command("versions", out, "--json").stdout)
    assert [version["status"] for version in versions] == ["latest", "earlier", "held back"]
    for version in versions:
        assert command("inspect", out / "versions" / version["version"], "--verify").exit_code == 0
    assert "held back" in command("status", out).stdout


def test_the_next_run_mends_the_text_model_though_no_input_has_changed(out, merge, tmp_path):
    bent = llme_dask.load(out)
    expected = text_cosines(merge(tmp_path / "fresh"))
    assert np.abs(text_cosines(bent) - expected).max() > 0.5
    mended = merge(out)
    assert mended.is_latest
    np.testing.assert_allclose(text_cosines(mended), expected, atol=1e-4)
    assert merge(out).version == mended.version


@pytest.mark.parametrize("way", ["run", "clean", "clean with a damaged version"])
def test_the_texts_that_it_left_are_removed(out, merge, way):
    assert "--texts" in command("clean", out, "--dry-run").stdout
    assert files_with(out, SECRET)
    if "damaged" in way:
        Path(llme_dask.load(out).folder.url, "ranks.npy").unlink()
    if way == "run":
        merge(out)
    else:
        command("clean", out, "--keep", 3)
    assert not files_with(out, SECRET)
    assert not [stage for stage in ("texts", "teach", "tokens") if (out / "work" / stage).exists()]
