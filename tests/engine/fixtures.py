from types import SimpleNamespace

import pytest

import llme_dask
from tests.engine.rig import OPTIONS, Processes, StockCluster, Traps
from tests.support import make_tables, write_sources


@pytest.fixture
def processes():
    with Processes() as started:
        yield started


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """Enough words for several partitions in a stage."""
    return write_sources(tmp_path_factory.mktemp("sources"), make_tables(700, dims=(12, 9), share=0.8))


@pytest.fixture(scope="package")
def tls(local_cluster):
    """Dask's own TLS settings, as the environment of a scheduler or a worker. Clients here already hold the key."""
    names = [f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT" for role in ("SCHEDULER", "WORKER")]
    return dict.fromkeys(names, str(local_cluster.key)) | {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}


@pytest.fixture(scope="package")
def _stock(tmp_path_factory, tls):
    traps = Traps(tmp_path_factory.mktemp("traps"))
    with StockCluster(tmp_path_factory.mktemp("cluster"), "tls", tls | traps.env) as cluster:
        cluster.traps = traps
        cluster.worker = cluster.add_worker()
        yield cluster


@pytest.fixture
def cluster(_stock):
    """A stock cluster with TLS and one trapped worker, which is replaced if a test has ended it."""
    if _stock.worker.poll() is not None:
        _stock.worker = _stock.add_worker()
    _stock.joined(_stock.worker)
    yield _stock
    for trap in _stock.traps.unsprung():
        trap.unlink()
    _stock.traps.resume()


@pytest.fixture
def undisturbed(cluster, sources, tmp_path_factory):
    """The result of a run without faults, and the partitions that it took."""
    if not hasattr(cluster, "undisturbed"):
        out = tmp_path_factory.mktemp("undisturbed")
        result = llme_dask.run(sources, out, scheduler=cluster.address, **OPTIONS)
        cluster.undisturbed = SimpleNamespace(result=result, out=out, parts=cluster.traps.finished_parts(out))
    return cluster.undisturbed
