"""Real processes for the tests: the command, stock Dask clusters, and traps inside their workers."""

import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil
from click.testing import CliRunner
from distributed import Client

from llme_dask.cli import main
from llme_dask.errors import log
from tests.ports import free_port
from tests.support import LLME, cosines, wait_until

# A tolerance that takes the solver several rounds.
OPTIONS = {"dim": 8, "neighbours": 8, "tolerance": 0.00005}
FLAGS = [f"--{name}={value}" for name, value in OPTIONS.items()]
QUICK = {"dim": 8, "method": "gcca"}


def in_background(function, *arguments, **options):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments, **options)
    pool.shutdown(wait=False)
    return future


def command(*arguments):
    """Run `llme` in this process, and leave its log and signals as they were."""
    saved = log.handlers, log.propagate, log.level, signal.getsignal(signal.SIGTERM)
    try:
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    finally:
        log.handlers, log.propagate = saved[:2]
        log.setLevel(saved[2])
        signal.signal(signal.SIGTERM, saved[3])


def assert_same(result, expected):
    assert result.words == expected.words
    np.testing.assert_allclose(cosines(result, result.words), cosines(expected, result.words), atol=1e-4)


def assert_no_noise(text):
    assert not re.search(r"Traceback|distributed\.|asyncio|tornado|Warning:.*\.py", text), text


def python_without_llme(folder):
    """How to start a Python that has every package but ours."""
    folder.mkdir(parents=True)
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "llme" not in entry.name:
            (folder / entry.name).symlink_to(entry)
    return {"python": (sys.executable, "-S"), "env": {"PYTHONPATH": str(folder)}}


class Processes(ExitStack):
    """Starts each process in a group of its own, and ends those groups."""

    def start(self, arguments, env=None, **options):
        process = subprocess.Popen(
            list(map(str, arguments)), env=os.environ | (env or {}), start_new_session=True, text=True, **options
        )
        self.callback(self.end, process)
        return process

    def server(self, arguments, folder, env=None):
        folder.mkdir(parents=True)
        with (folder / "log").open("w") as output:
            return self.start(
                arguments, {"TMPDIR": str(folder)} | (env or {}), cwd=folder, stdout=output, stderr=output
            )

    def llme(self, *arguments, env=None, setup=None):
        """`setup` is Python to run first, such as a line that shortens a wait."""
        start = [sys.executable, "-c", f"{setup}\nfrom llme_dask.cli import main; main()"] if setup else [LLME]
        return self.start([*start, *arguments], env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def respawning(self, *arguments, env):
        """Start respawning.py. Its `stdout` has a line with the exit status of each attempt."""
        script = Path(__file__).with_name("respawning.py")
        one_thread = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        return self.start([sys.executable, "-P", script, *arguments], env | one_thread, stdout=subprocess.PIPE)

    @staticmethod
    def end(process):
        if process.returncode is None or group_of(process):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        if process.stdout:
            process.stdout.close()


def group_of(leader):
    """The living members of a process group."""
    members = []
    for process in psutil.process_iter():
        with suppress(ProcessLookupError, psutil.Error):
            if os.getpgid(process.pid) == leader.pid and process.status() != psutil.STATUS_ZOMBIE:
                members.append(process.pid)
    return members


class StockCluster(Processes):
    """`dask scheduler` and `dask worker`, each with a scratch folder of its own."""

    def __init__(self, folder, protocol="tcp", env=None):
        super().__init__()
        self.folder = folder
        self.env = env or {}
        self.port = free_port()
        self.address = f"{protocol}://127.0.0.1:{self.port}"
        self._protocol = protocol

    def __enter__(self):
        with ExitStack() as undo:
            undo.push(self)
            arguments = ["scheduler", "--host=127.0.0.1", f"--port={self.port}"]
            bare = python_without_llme(self.folder / "packages")
            # Or a call to a worker that a test has just killed would take 30 s to fail.
            impatient = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "8s"}
            self.scheduler = self._dask(arguments, "scheduler", bare["python"], bare["env"] | impatient)
            self.client = self.enter_context(Client(self.address, timeout=120, set_as_default=False))
            undo.pop_all()
        return self

    def add_worker(self, env=None, python=(sys.executable,)):
        name = f"worker-{uuid.uuid4().hex[:8]}"
        arguments = ["worker", self.address, "--host=127.0.0.1", "--nthreads=1", "--memory-limit=8GiB", "--no-nanny"]
        worker = self._dask([*arguments, f"--name={name}"], name, python, env)
        worker.name = name
        worker.scratch = self.folder / name
        return worker

    def address_of(self, worker):
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        return next((address for address, facts in workers.items() if facts["name"] == worker.name), None)

    def joined(self, worker):
        return wait_until(lambda: self.address_of(worker))

    def remove(self, worker):
        self.end(worker)
        wait_until(lambda: not self.address_of(worker))

    def _dask(self, arguments, name, python, env):
        arguments += [f"--protocol={self._protocol}", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        return self.server([*python, "-m", "dask", *arguments], self.folder / name, self.env | (env or {}))


class Traps:
    """The test's side of traps.py."""

    def __init__(self, folder):
        self.folder = folder
        preload = json.dumps([str(Path(__file__).with_name("traps.py"))])
        self.env = {"TRAPS": str(folder), "DASK_DISTRIBUTED__WORKER__PRELOAD": preload}

    def set(self, pattern, action):
        (self.folder / f"{uuid.uuid4().hex}.trap").write_text(json.dumps([pattern, action]))

    def before_receipt(self, stage, part, action):
        self.set(rf"os.rename .*/work/{stage}/\w+/{re.escape(part)}\.receipt", action)

    def pause_in(self, stage):
        """Hold a task when it has read its input, and is about to write."""
        self.set(rf"os.mkdir .*/work/{stage}/", "pause")

    def wait_for_pause(self):
        wait_until((self.folder / "paused").exists)

    def resume(self):
        (self.folder / "paused").unlink(missing_ok=True)

    def unsprung(self):
        return list(self.folder.glob("*.trap"))

    def written(self, out):
        log = self.folder / "written.log"
        return [path for path in (log.read_text().splitlines() if log.exists() else []) if path.startswith(f"{out}/")]

    def finished_parts(self, out):
        """How often each (stage, part) was computed to the end."""
        matches = (re.search(r"/work/([^/]+)/\w+/(.*)\.receipt\.json$", path) for path in self.written(out))
        return Counter(match.groups() for match in matches if match)
