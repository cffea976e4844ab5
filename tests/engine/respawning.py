"""Runs a worker, or a whole `llme run`, again each time that it is killed, and prints each exit status.

    python respawning.py worker ADDRESS
    python respawning.py run ARGUMENTS...

Each attempt is a fork of this process, since loading the libraries afresh would take most of its time.
"""

import gc
import os
import signal
import sys
import traceback

import numba
from distributed import LocalCluster
from distributed.cli import dask_worker

import llme_dask.merge.pipeline  # noqa: F401
from llme_dask.cli import main


def worker(address):
    options = ["--host=127.0.0.1", "--nthreads=1", "--memory-limit=8GiB", "--no-nanny"]
    dask_worker.main([address, *options, "--no-dashboard", "--dashboard-address=127.0.0.1:0"], standalone_mode=False)


def run(*arguments):
    """The scheduler and the worker are in this process, so they die with the run."""
    places = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    size = {"n_workers": 1, "threads_per_worker": 1, "memory_limit": "8GiB"}
    cluster = LocalCluster(processes=False, scheduler_kwargs={"dashboard": False}, **places, **size)
    main(["run", *arguments, f"--scheduler={cluster.scheduler_address}"], standalone_mode=False)


def attempt(function, arguments):
    """Call the function in a fork, whose output goes to standard error. Returns its exit status."""
    child = os.fork()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.dup2(2, 1)
    try:
        function(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    numba.njit(lambda: 0)()  # loads the compiler, which even a cached kernel needs
    gc.freeze()
    status = -signal.SIGKILL
    while status == -signal.SIGKILL:
        status = attempt({"worker": worker, "run": run}[sys.argv[1]], sys.argv[2:])
        print(status, flush=True)
