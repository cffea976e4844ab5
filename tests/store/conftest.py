from tests.engine.fixtures import processes, sources  # noqa: F401
