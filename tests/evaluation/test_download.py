import hashlib
import shutil

import pytest

from llme_dask.evaluation import download
from llme_dask.evaluation.catalogue import STANDARD
from tests.evaluation.toy import refusal, scores


@pytest.fixture
def served(upstream, benchmarks, monkeypatch):
    shutil.copytree(benchmarks, upstream.folder, dirs_exist_ok=True)
    files = [path for path in benchmarks.rglob("*") if path.is_file()]
    sums = {path.relative_to(benchmarks).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    monkeypatch.setattr(download, "checksums", lambda: sums)
    return upstream


def test_the_checksum_list_covers_every_task():
    names = download.checksums()
    assert {name.split("/")[0] for name in names} == {entry for entry, _ in STANDARD.values()}
    assert sum("Phase2Answers/" in name for name in names) == 79


def test_only_the_needed_files_are_downloaded_and_only_once(served, good, benchmarks):
    expected = scores("evaluate", good, "--tasks", "RG,SE", "--benchmarks", benchmarks)
    assert not served.asked
    for _ in range(2):
        assert scores("evaluate", good, "--tasks", "RG,SE") == expected
        assert len(served.asked) == 3


def test_a_damaged_cached_file_is_fetched_again(served, good):
    expected = scores("evaluate", good, "--tasks", "RG")
    next(served.cache.rglob("rg_pairs.txt")).write_text("one1 one2 3\n")
    assert scores("evaluate", good, "--tasks", "RG") == expected


def test_a_changed_upstream_file_is_refused(served, good):
    (served.folder / "rg_pairs.txt").write_text("one1 one2 3\n")
    assert "does not match its checksum" in refusal("evaluate", good, "--tasks", "RG")
    assert not list(served.cache.rglob("rg_pairs.txt"))


def test_a_failed_download_says_how_to_pass_a_folder(good):
    assert "--benchmarks DIR" in refusal("evaluate", good)
