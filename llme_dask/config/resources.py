"""The options that say where a job runs."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import ByteSize, Field, field_validator, model_validator

from llme_dask.config.options import Options
from llme_dask.errors import LlmeError


class Resources(Options):
    """Where the work runs. None of it changes the result."""

    workers: int | None = Field(
        None, ge=1, description="Threads of the local cluster, by default one per core; or the workers of --cluster."
    )
    memory: ByteSize | None = Field(None, gt=0, description="Memory to stay within, such as 8GiB.")
    scheduler: str | None = Field(None, description="The address of a running Dask scheduler to use instead.")
    # From Python it may also be the class itself, or a running cluster or client.
    cluster: Any = Field(
        None,
        description="A Dask cluster class to start for the run, such as dask_jobqueue.SLURMCluster.",
        json_schema_extra={"type": "string"},
    )
    cluster_option: dict[str, Any] = Field({}, description="An argument of that class, such as cores=4.")
    open_cluster: bool = Field(False, description="Allow a class that takes no keys. Whoever reaches it can run code.")
    worker_wait: float | None = Field(
        None, ge=0, description="Seconds to wait while the cluster has no worker; 120 for --scheduler."
    )

    @field_validator("cluster")
    @classmethod
    def _name_or_running(cls, cluster: Any) -> Any:
        if callable(cluster):
            return f"{cluster.__module__}.{cluster.__qualname__}"
        if isinstance(cluster, str) or hasattr(cluster, "scheduler_info") or hasattr(cluster, "scheduler_address"):
            return cluster
        raise LlmeError(f"cluster must be a Dask cluster class or its name, or a cluster or client, not {cluster!r}")

    @field_validator("cluster_option", mode="before")
    @classmethod
    def _as_table(cls, given: Any) -> dict[str, Any]:
        return cluster_options(given)

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.scheduler and self.cluster is not None:
            raise LlmeError("give --scheduler for a cluster that is running, or --cluster to start one, not both")
        if self.cluster_option and not self.cluster_class and not self.scheduler:
            raise LlmeError("--cluster-option needs --cluster with a class, such as dask_jobqueue.SLURMCluster")
        return self

    @property
    def cluster_class(self) -> str | None:
        """The name of the class whose cluster the run starts."""
        return self.cluster if isinstance(self.cluster, str) else None

    @property
    def is_local(self) -> bool:
        """Whether the work runs on llme's own cluster on this machine."""
        return not self.scheduler and self.cluster is None


CLUSTER_OPTIONS = tuple(name for name in Resources.model_fields if name != "memory")


def overriding(configured: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The configured options, overridden by the given ones.

    A given scheduler or cluster replaces either, and cluster options are overridden one by one.
    """
    kept = dict(configured)
    if "scheduler" in given or "cluster" in given:
        kept.pop("scheduler", None)
        if kept.pop("cluster", None) and not isinstance(given.get("cluster"), str | type):
            kept.pop("cluster_option", None)
    options = kept | dict(given)
    if "cluster_option" in kept and "cluster_option" in given:
        options["cluster_option"] = cluster_options(kept["cluster_option"]) | cluster_options(given["cluster_option"])
    return options


def cluster_options(given: Any) -> dict[str, Any]:
    """A table of arguments, from a table or from KEY=VALUE texts."""
    if isinstance(given, Mapping):
        pairs: Iterable[tuple[Any, Any]] = given.items()
    else:
        pairs = map(_assignment, given if isinstance(given, list | tuple) else [given])
    return {str(key).replace("-", "_"): value for key, value in pairs}


def _assignment(text: Any) -> tuple[str, Any]:
    """The value is read as JSON if it is a number, a truth value, a list or a table. Otherwise it is text."""
    key, equals, value = (part.strip() for part in str(text).partition("="))
    if not key or not equals:
        raise LlmeError(f"--cluster-option {text}: give KEY=VALUE, such as cores=4")
    constants = {"true": True, "false": False, "none": None, "null": None}
    if value.lower() in constants:
        return key, constants[value.lower()]
    try:
        return key, json.loads(value)
    except ValueError:
        if value.startswith(("[", "{")):
            raise LlmeError(f"--cluster-option {key}: write a list or table as JSON, with double quotes") from None
        return key, value
