"""Finds a cluster class by its name, and chooses the arguments that keep strangers out of its cluster."""

import inspect
import shlex
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import dask
import distributed

from llme_dask.engine import dashboard
from llme_dask.engine.local import DASHBOARD_PORT, LOOPBACK
from llme_dask.errors import LlmeError

_PACKAGES = {"dask_jobqueue": "llme-dask[jobqueue]"}
_SCHEDULER_ARGUMENTS = ("scheduler_options", "scheduler_kwargs")
# dask-jobqueue would take a single text for a list of its letters.
_QUEUE_LISTS = ("job_extra_directives", "job_directives_skip", "job_script_prologue", "worker_extra_args")
_NO_WORKER_PAGES = ["--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]


class ClusterClass:
    """A class, or a function such as `SSHCluster`, with the options that the user gave for it."""

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        self.name = name
        self.factory = _imported(name)
        self.options = dict(options)
        self.parameters = _parameters(self.factory)
        self._scheduler_argument = next((name for name in _SCHEDULER_ARGUMENTS if name in self.parameters), None)

    @property
    def is_batch_queue(self) -> bool:
        jobqueue = sys.modules.get("dask_jobqueue")
        return jobqueue is not None and self._derives_from(jobqueue.JobQueueCluster)

    @property
    def _gets_keys(self) -> bool:
        return "security" in self.parameters and bool(self.options.get("security", True))

    def refuse_if_open(self) -> None:
        if not self._gets_keys:
            risk = "would have no keys, so whoever reaches it could run code on it"
        elif not self._scheduler_argument:
            risk = "takes no options for its scheduler, so whoever reaches its dashboard could read the run's logs"
        else:
            return
        raise LlmeError(f"{self.name} {risk}; give --open-cluster if only people that you trust can reach it")

    def setting(self, name: str) -> Any:
        """An option of a batch queue: the user's, or else the one in Dask's configuration."""
        if self.options.get(name) is not None:
            return self.options[name]
        section = self.options.get("config_name") or self._job_class.config_name
        return dask.config.get(f"jobqueue.{section}.{name}", None)

    def worker_size(self) -> tuple[float, int] | None:
        """The memory and threads of each worker, if they can be known before the cluster starts."""
        if not self.is_batch_queue:
            return None
        try:
            job = self._job_class(**{name: self.setting(name) for name in ("cores", "memory", "processes")})
        except (TypeError, ValueError) as error:
            raise self.cannot_start(error) from error
        return job.worker_memory / job.worker_processes, job.worker_process_threads

    def arguments(self) -> dict[str, Any]:
        """The user's options, with new keys and a secret dashboard where the class takes them."""
        arguments = {name: value for name, value in self.options.items() if name != "security"}
        if not self._gets_keys:
            return arguments
        own_keys = self.options.get("security")
        is_given = isinstance(own_keys, distributed.Security)
        arguments["security"] = own_keys if is_given else distributed.Security.temporary()
        if self._scheduler_argument:
            arguments[self._scheduler_argument] = self._scheduler_options(self._scheduler_argument)
        return arguments

    def queue_arguments(self, private_folder: Path) -> dict[str, Any]:
        """As `arguments`, for a batch queue. The jobs' keys and logs go to a folder that they can all see."""
        arguments = self.arguments()
        arguments.pop("n_workers", None)  # `QueuedJobs` submits the jobs
        for name in _QUEUE_LISTS:
            if isinstance(arguments.get(name), str):
                arguments[name] = [arguments[name]]
        arguments["worker_extra_args"] = [
            *_NO_WORKER_PAGES,
            *(arguments.get("worker_extra_args") or self.setting("worker_extra_args") or ()),
        ]
        arguments["shared_temp_directory"] = str(private_folder)
        arguments["log_directory"] = self.setting("log_directory") or str(private_folder)
        return arguments

    def folder_for_jobs(self, shared_folder: str | None) -> Path:
        """Where the jobs' private folder is made. dask-jobqueue does not quote paths in a job's script."""
        if chosen := self.setting("shared_temp_directory"):
            return Path(dask.config.expand_environment_variables(str(chosen))).expanduser()
        if shared_folder and shlex.quote(shared_folder) == shared_folder:
            return Path(shared_folder)
        return Path.home()

    def cannot_start(self, error: Exception) -> LlmeError:
        """The class's own words, without dask-jobqueue's list of every argument."""
        cause = str(error).partition(". Very likely")[0]
        return LlmeError(f"{self.name} did not start: {' '.join(cause.split()) or type(error).__name__}")

    @property
    def _job_class(self) -> Any:
        return self.options.get("job_cls") or self.factory.job_cls

    def _scheduler_options(self, argument: str) -> dict[str, Any]:
        given = self.setting(argument) if self.is_batch_queue else self.options.get(argument)
        options = dict(given or {})
        if self.is_batch_queue or self._derives_from(distributed.LocalCluster):  # the scheduler is on this machine
            address = self.options.get("dashboard_address") or f"{LOOPBACK}:{DASHBOARD_PORT}"
            options.setdefault("dashboard_address", address)
        preload = options.get("preload") or dask.config.get("distributed.scheduler.preload")
        preloads = [preload] if isinstance(preload, str) else preload
        return options | {"dashboard": False, "preload": [*preloads, dashboard.__name__]}

    def _derives_from(self, base: type) -> bool:
        return isinstance(self.factory, type) and issubclass(self.factory, base)


def _imported(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    if not all(part.isidentifier() for part in (*module.split("."), attribute)):
        raise LlmeError(
            f"--cluster {name}: give a class with its module, such as dask_jobqueue.SLURMCluster, "
            "or give --scheduler for the address of a cluster that is running"
        )
    try:
        factory = getattr(import_module(module), attribute, None)
    except ImportError as error:
        advice = f"; install {_PACKAGES[error.name]}" if error.name in _PACKAGES else ""
        raise LlmeError(f"--cluster {name}: {error}{advice}") from error
    if not callable(factory) or not (hasattr(factory, "scale") or attribute.endswith("Cluster")):
        raise LlmeError(f"--cluster {name}: {module} has no Dask cluster class of that name")
    return factory


def _parameters(factory: Any) -> set[str]:
    """The arguments that a class names, with those of its bases as far as it hands on `**kwargs`."""
    if isinstance(factory, type):
        functions = [vars(base)["__init__"] for base in factory.__mro__ if "__init__" in vars(base)]
    else:
        functions = [factory]
    names: set[str] = set()
    for function in functions:
        parameters = inspect.signature(function).parameters
        names.update(parameters)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    return names
