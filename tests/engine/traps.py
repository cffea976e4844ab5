"""A Dask preload that logs each receipt that a worker commits, and springs the traps that a test has set.

A trap fires just before a chosen file operation, so a fault lands at the same point of a stage every time.
"""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path


def dask_setup(worker):
    folder = Path(os.environ["TRAPS"])

    def watch(event, arguments):
        if event not in ("os.rename", "os.mkdir"):
            return
        path = str(arguments[1 if event == "os.rename" else 0])
        if "/work/" not in path and "/versions/" not in path:
            return
        for trap in sorted(folder.glob("*.trap")):
            pattern, action = json.loads(trap.read_text())
            if re.search(pattern, f"{event} {path}"):
                trap.unlink()
                spring(action, folder)
        if event == "os.rename":
            with (folder / "written.log").open("a") as log:
                print(path, file=log)

    sys.addaudithook(watch)


def spring(action, folder):
    if action == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    (folder / "paused").touch()
    while (folder / "paused").exists():
        time.sleep(0.02)
