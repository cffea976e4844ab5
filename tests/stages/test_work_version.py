"""Old work is reused by its fingerprint alone, so a change to what a stage writes must raise its version.

After raising one, record the new files with `python -m tests.stages.test_work_version`.
"""

import json
import pkgutil
import tempfile
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import llme_dask
from llme_dask.engine.calls import StageFunction
from llme_dask.engine.tasks import STAGE_VERSIONS
from llme_dask.engine.workers import Cluster
from llme_dask.store import Work
from tests.knowledge.miniature import write_lesson
from tests.support import make_tables, run_in_this_process, write_source, write_sources

RECORD = Path(__file__).with_name("work.json")
WRITING_NO_FILES = {"gate"}


def run_jobs(folder):
    """Between them, these take every stage. Yields each one's name once it has run."""
    tables = make_tables(250, (12, 9), share=0.8)
    sources = write_sources(folder, tables)
    small = {"dim": 6, "neighbours": 10}
    llme_dask.run(sources, folder / "out", **small)
    yield "anchored"
    first_words, first_vectors = tables[0]
    fewer = write_source(folder / "later" / Path(sources[0]).name, first_words[3:], first_vectors[3:])
    llme_dask.run([fewer, sources[1]], folder / "out", **small)
    yield "an update"
    llme_dask.run(sources, folder / "lle", method="lle", landmarks=120, tolerance=1e-3, **small)
    yield "lle"
    llme_dask.run(sources, folder / "all", method="lle", landmarks="all", tolerance=1e-3, **small)
    yield "lle on all words"
    (folder / "links.csv").write_text("".join(f"w{row},w{row + 1}\n" for row in range(20)))
    lesson = write_lesson(folder, tables[0][0], 150)
    llme_dask.run(sources, folder / "out", method="svd", dim=6, links=folder / "links.csv", **lesson)
    yield "svd with knowledge"
    words, vectors = tables[0]
    other = write_source(folder / "other.txt", [f"x{word}" for word in words], vectors[:, ::-1])
    (folder / "pairs.tsv").write_text("".join(f"{word}\tx{word}\n" for word in words))
    both = [{"path": sources[0], "language": "en"}, {"path": other, "language": "de"}]
    pairs = ["en", "de", folder / "pairs.tsv"]
    llme_dask.run(both, folder / "both", method="conc", dictionary=pairs, parallel=pairs)
    yield "languages"
    llme_dask.extend(sources[0], sources[1:], folder / "extended.parquet", work=folder / "extend")
    yield "extend"


def described(path):
    """A file's name, type and shape, and a sum that notices moved values, but neither rounding nor flipped signs."""
    if path.suffix != ".npy":
        return path.name, 0
    array = np.load(path)
    name = f"{path.name} {array.dtype} {array.shape}"
    # Hashes and encrypted vectors change with the last bit of what they are made from.
    if array.dtype.kind not in "fib" or path.parts[-3] == "embed":
        return name, 0
    sizes = np.abs(array.astype(float)).reshape(-1)
    return name, float(f"{sizes @ np.random.default_rng(0).random(len(sizes)):.5g}")


def written_by_each_stage(folder):
    """For each job and stage: its version, and the sum over all its sources for each file."""
    finished = []
    finish = Work.finish

    def noting_files(work, record):
        stage = Path(work.receipts.url).parent.name
        finished.append((stage, [described(work.files.path(name)) for name in record["files"]]))
        finish(work, record)

    written = {}
    with (
        patch.object(Work, "finish", noting_files),
        patch.object(Cluster, "run", run_in_this_process),
        patch("llme_dask.stages.index.groups.FEWEST_SAMPLED", 10),  # so that some placed words are not sampled
    ):
        for job in run_jobs(folder):
            for stage, files in sorted(finished):
                entry = written.setdefault(f"{stage}, in {job}", {"version": STAGE_VERSIONS[stage], "files": {}})
                for name, total in files:
                    entry["files"][name] = entry["files"].get(name, 0) + total
            finished.clear()
    return written


def declared_stages():
    modules = (import_module(each.name) for each in pkgutil.walk_packages(llme_dask.__path__, "llme_dask."))
    return {value.name for module in modules for value in vars(module).values() if isinstance(value, StageFunction)}


def test_a_stage_that_writes_other_files_has_another_version(tmp_path):
    written = written_by_each_stage(tmp_path)
    recorded = json.loads(RECORD.read_text())
    assert {title.split(",")[0] for title in written} == declared_stages() - WRITING_NO_FILES, "add a job to run_jobs"
    versions = [{title: entry["version"] for title, entry in each.items()} for each in (written, recorded)]
    assert versions[0] == versions[1], "run `python -m tests.stages.test_work_version`, and commit work.json"
    for title, entry in written.items():
        expected = pytest.approx(recorded[title]["files"], rel=1e-2, abs=1e-3)
        assert entry["files"] == expected, f"{title} has changed: raise its version"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        entries = written_by_each_stage(Path(scratch))
    lines = (f"{json.dumps(title)}: {json.dumps(entries[title], sort_keys=True)}" for title in sorted(entries))
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
