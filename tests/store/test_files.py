import subprocess
import sys

from llme_dask.store.files import writing_file

KILLED_WRITER = """
import os, sys
from llme_dask.store.files import writing_file
with writing_file(sys.argv[1]) as path:
    path.write_text("half")
    os._exit(1)
"""


def test_what_a_killed_writer_left_is_removed_and_a_living_writer_is_spared(tmp_path):
    dest = tmp_path / "vectors[1].txt"
    subprocess.run([sys.executable, "-c", KILLED_WRITER, dest])
    (left,) = tmp_path.iterdir()
    with writing_file(dest) as slow:
        slow.write_text("slow")
        assert not left.exists()
        with writing_file(dest) as quick:
            quick.write_text("quick")
        assert dest.read_text() == "quick"
    assert [path.read_text() for path in tmp_path.iterdir()] == ["slow"]
