import pytest

from llme_dask.cluster import connect
from llme_dask.settings import Resources


@pytest.fixture(scope="session")
def scheduler():
    """The address of one real local cluster, which spares each test its own start-up."""
    with connect(Resources(workers=2)) as client:
        yield client.scheduler.address
