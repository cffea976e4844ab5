"""No library that llme loads reports on its user."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.knowledge.miniature import write_encoder

# It ends the process before a library could load with its telemetry on, so a failing test sends nothing either.
SENTRY = """
import os, sys

class Sentry:
    def find_spec(self, name, *rest):
        switch = {"onnxruntime": "ORT_DISABLE_TELEMETRY", "prefect": "DO_NOT_TRACK"}.get(name)
        # Python calls this from its own frozen code for an import, and from importlib.util for a mere look-up.
        if switch and sys._getframe(2).f_code.co_name != "find_spec" and os.environ.get(switch) != "1":
            sys.exit(f"{name} would load with its telemetry on")

sys.meta_path.insert(0, Sentry())
sys.stdout.isatty = sys.stderr.isatty = lambda: True  # Prefect reports only from a terminal
"""
# As a remote worker does: it imports a task's module, and has none of the command's environment.
ENCODING = """
import numpy as np
from llme_dask.config.knowledge import Encoder
from llme_dask.encoders.model import find_model
from llme_dask.encoders.runtimes import load_runtime
load_runtime(find_model(Encoder(model="encoder"))).states(np.array([[1, 3, 2]]))
assert "onnxruntime" in sys.modules
"""
SERVING = """
from llme_dask.cli import main
try:
    main(["serve", "--cron=0 2 * * *"], standalone_mode=False)
except Exception as error:
    assert "no sources" in str(error)
assert "prefect" in sys.modules
"""


@pytest.mark.parametrize("program", [ENCODING, SERVING], ids=["an encoder", "llme serve --cron"])
def test_an_empty_home_folder_gets_no_device_id_and_no_events(tmp_path, program):
    write_encoder(tmp_path / "encoder", ["word"], np.ones((1, 4)))
    home = tmp_path / "home"
    home.mkdir()
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    subprocess.run([sys.executable, "-c", SENTRY + program], cwd=tmp_path, env=environment, check=True)
    assert [path for path in home.rglob("*") if path.is_file()] == []
