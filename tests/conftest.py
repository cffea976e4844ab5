import gc
import signal

import dask
import pytest

from llme_dask.engine.cluster import dask_silenced
from llme_dask.engine.keys import client_environment
from llme_dask.engine.local import LocalCluster
from llme_dask.engine.workers import Cluster
from llme_dask.errors import log
from tests.support import run_in_this_process

# A shell's background job ignores SIGINT, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """The test modules import many large libraries, which every full collection of garbage would walk again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _plain_log(monkeypatch):
    """A command that a test runs in this process points the log at its own output."""
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)


@pytest.fixture(scope="module")
def tasks_in_this_process():
    """For the modules that test what stages compute. On tiny inputs, Dask's own work would take most of their time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Cluster, "run", run_in_this_process)
        yield


@pytest.fixture
def without_dask(monkeypatch):
    """As `tasks_in_this_process`, for one test."""
    monkeypatch.setattr(Cluster, "run", run_in_this_process)


@pytest.fixture(scope="session")
def local_cluster():
    """One real local cluster, which spares each test its own start-up. This process and its children hold its key."""
    with dask_silenced(), LocalCluster(2) as cluster, pytest.MonkeyPatch.context() as patch:
        variables = client_environment(cluster.key)
        for name, value in variables.items():
            patch.setenv(name, value)
        with dask.config.set({name[5:].lower().replace("__", "."): value for name, value in variables.items()}):
            yield cluster


@pytest.fixture(scope="session")
def scheduler(local_cluster):
    return local_cluster.dask.scheduler_address
