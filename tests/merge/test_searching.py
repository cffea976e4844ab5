"""What `llme neighbours` leaves on the disk."""

from tests.engine.rig import Processes, command
from tests.support import wait_until, write_sources


def test_the_next_search_removes_the_scratch_of_a_killed_one(tmp_path, scheduler):
    source, folder = write_sources(tmp_path / "sources")[0], tmp_path / "results"
    stall = "import time, llme_dask.merge.searching as s; s.load_sources_alone = lambda *_: time.sleep(600)"
    search = ["neighbours", source, "-k5", f"--scheduler={scheduler}", "-o"]
    with Processes() as processes:
        processes.llme(*search, folder / "a.parquet", setup=stall)
        (marker,) = wait_until(lambda: list(folder.glob(".llme-*/**/llme.json")))
        assert command(*search, folder / "b.parquet").exit_code == 0
        assert marker.exists(), "a living search keeps its own"
    assert command(*search, folder / "a.parquet").exit_code == 0
    assert sorted(path.name for path in folder.iterdir()) == ["a.parquet", "b.parquet"]


def test_a_kept_index_has_no_shard_files(tmp_path, scheduler):
    source, work = write_sources(tmp_path / "sources")[0], tmp_path / "work"
    done = command("neighbours", source, "-o", tmp_path / "a.parquet", f"--work={work}", f"--scheduler={scheduler}")
    assert done.exit_code == 0
    assert list(work.glob("work/index/*/*"))
    assert list(work.glob("work/shard/*"))
    assert not list(work.glob("work/shard/*/*"))
