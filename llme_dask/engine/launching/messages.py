"""What a run and its launcher tell each other. The launcher also sends notes as text, and an error if it fails."""

from typing import Any, NamedTuple

from distributed import Security


class Request(NamedTuple):
    cluster_class: str
    options: dict[str, Any]
    workers: int | None
    may_be_open: bool
    shared_folder: str | None  # one that the workers can see, if the run knows any


class Started(NamedTuple):
    address: str
    security: Security | None
    dashboard: str  # without its secret
    worker_wait: float  # how many seconds it is worth waiting for a worker of this kind of cluster
