from tests.evaluation.conftest import benchmarks, good, partial_source, upstream  # noqa: F401
