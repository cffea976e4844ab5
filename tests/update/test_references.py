"""On an object store, an update refers to earlier versions' files. `stored/` is such a folder, copied to a disk."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import llme_dask
from llme_dask.config.resources import Resources
from llme_dask.engine.cluster import connect
from llme_dask.stages.publish import version as publish
from tests.engine.rig import command
from tests.store.test_s3 import out, store  # noqa: F401 - fixtures
from tests.update.shop import OPTIONS, is_update

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def update(store, out, shop):  # noqa: F811
    """Merges on a new cluster, which has the store's address."""
    with connect(Resources(workers=2)) as connection:
        yield lambda **options: llme_dask.run(
            shop.write(), out, align=True, cluster=connection.client, **OPTIONS | options
        )


@pytest.mark.slow
@pytest.mark.xdist_group("s3")
def test_updates_on_s3_share_files_and_clean_spares_them(store, out, shop, update, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(publish, "PUBLISHED_PART_ROWS", 200)
    results = []
    for _ in range(3):
        results.append(update())
        shop.add("a", 1)
    first, _, last = results
    assert is_update(last)
    assert (first.manifest["format_version"], last.manifest["format_version"]) == (2, 3)
    assert store.du(last.folder.url) < 0.7 * store.du(first.folder.url)
    vectors = last[last.words]

    before = store.du(f"{out}/versions")
    assert command("clean", out, "--keep=1").exit_code == 0
    assert store.du(f"{out}/versions") < before
    assert [version["version"] for version in json.loads(command("versions", out, "--json").stdout)] == [last.version]
    assert "Nothing to remove" in command("clean", out, "--keep=1").stdout
    store.get(out, str(tmp_path / "copy"), recursive=True)
    copy = llme_dask.load(tmp_path / "copy")
    np.testing.assert_array_equal(copy[copy.words], vectors)

    assert is_update(update())
    fresh = update(fresh=True)
    command("clean", out, "--keep=1")
    assert {key.split("/")[-2] for key in store.find(f"{out}/versions")} == {fresh.version}


def test_a_stored_folder_of_format_3_opens_whole_is_cleaned_and_goes_on(in_process, tmp_path):
    folder = shutil.copytree(STORED / "out", tmp_path / "out")
    expected = json.loads((STORED / "expected.json").read_text())
    for _ in range(2):
        result = llme_dask.load(folder)
        assert (result.manifest["format_version"], result.words) == (3, expected["words"])
        np.testing.assert_array_equal(result[result.words], np.float32(expected["vectors"]))
        np.testing.assert_allclose(result.encode(expected["texts"]), expected["encoded"], atol=1e-5)
        assert command("inspect", folder, "--verify").exit_code == 0
        assert command("clean", folder, "--keep=1").exit_code == 0
    assert len(json.loads(command("versions", folder, "--json").stdout)) == 1
    new = llme_dask.run([STORED / "a.txt"], folder, align=True, dim=3, neighbours=5, seed=1)
    assert new.words == result.words
    assert np.vecdot(new[new.words], result[new.words]).mean() > 0.95
