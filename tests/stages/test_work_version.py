"""Old work is reused by its fingerprint alone, so a change to what a stage writes must raise WORK_VERSION."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import llme_dask
from llme_dask.engine.tasks import WORK_VERSION
from tests.support import make_tables, write_sources

RECORD = Path(__file__).with_name("work.json")


def described(path):
    """An array's type, shape and a sum that notices moved values, but neither rounding nor flipped signs."""
    if path.suffix != ".npy" or (array := np.load(path)).dtype.names:
        return [path.name, 0]
    sizes = np.abs(array.astype(float)).reshape(-1)
    return [f"{path.name} {array.dtype} {array.shape}", float(sizes @ np.random.default_rng(0).random(len(sizes)))]


def test_a_stage_that_writes_other_files_has_another_version(tmp_path, scheduler):
    sources, stages = write_sources(tmp_path, make_tables(250)), defaultdict(list)
    result = llme_dask.run(sources, tmp_path / "out", dim=8, neighbours=10, scheduler=scheduler)
    for record in result.manifest["stages"]:
        folder = tmp_path / "out" / "work" / record["stage"] / record["key"]
        files = [path for path in sorted(folder.iterdir()) if path.suffix != ".json"]
        stages[f"{record['stage']} {record['source'] or ''}".strip()] += map(described, files)
    recorded = json.loads(RECORD.read_text())
    if recorded["version"] != WORK_VERSION:
        RECORD.write_text(json.dumps({"version": WORK_VERSION, "stages": stages}, sort_keys=True) + "\n")
        pytest.fail(f"{RECORD.name} has been rewritten for the new WORK_VERSION; commit it")
    assert stages.keys() == recorded["stages"].keys(), "raise WORK_VERSION"
    for stage, files in stages.items():
        expected = dict(recorded["stages"][stage])
        assert dict(files) == pytest.approx(expected, rel=1e-3), f"{stage} has changed: raise WORK_VERSION"
