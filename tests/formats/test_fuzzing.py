import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_bombs_are_refused_and_damaged_files_end_in_no_traceback_or_hang():
    command = [sys.executable, "-m", "tests.formats.fuzzing", "800"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
