import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import llme_dask
from llme_dask.cli import main
from llme_dask.store import Folder
from llme_dask.store.manifest import read_manifest, whole_manifest


@pytest.fixture
def version(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "result/stored/format-1", tmp_path / "out")
    return next(tmp_path.glob("out/versions/*"))


def test_a_sound_manifest_is_the_stored_dict(version):
    stored = json.loads((version / "manifest.json").read_text())
    assert read_manifest(Folder(str(version))) == whole_manifest(Folder(str(version))) == stored
    assert type(llme_dask.load(version).manifest) is dict


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda manifest: {}, "lacks `created`"),
        (lambda manifest: [], "no readable manifest"),
        (lambda manifest: manifest | {"format_version": "1"}, "`format_version` has a wrong value"),
        (lambda manifest: manifest | {"parts": [0]}, "`parts` has a wrong value"),
        (lambda manifest: manifest | {"sources": [{"name": "a"}]}, "`sources` lacks `dim`"),
        (lambda manifest: manifest | {"changes": {}}, "`changes` lacks"),
    ],
)
def test_a_damaged_manifest_gives_a_message(version, damage, cause):
    path = version / "manifest.json"
    path.write_text(json.dumps(damage(json.loads(path.read_text()))))
    outcome = CliRunner().invoke(main, ["inspect", str(version.parents[1])])
    assert outcome.exit_code == 1 and cause in outcome.stderr
    assert whole_manifest(Folder(str(version))) is None
