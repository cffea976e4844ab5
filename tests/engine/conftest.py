from tests.engine.fixtures import _stock, cluster, processes, sources, tls, undisturbed  # noqa: F401
