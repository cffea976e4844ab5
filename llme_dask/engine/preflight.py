"""Checks that a cluster can do a run's work, before it is given any."""

import time
import uuid
from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import version

from distributed import Client

from llme_dask import formats
from llme_dask.config.source import Source
from llme_dask.engine.tasks import build_name
from llme_dask.errors import LlmeError, TransientError
from llme_dask.store import Output

_PACKAGE = "llme-dask"
_LEAVING_SECONDS = 5  # how long the scheduler may take to notice that a worker has died


def check_workers(client: Client, workers: list[str], output: Output, sources: Sequence[Source]) -> None:
    """Raise one error that names every unfit worker. One that has left meanwhile is no fault."""
    # A function of the standard library first, since a worker may be unable to import ours.
    answers = client.run(version, _PACKAGE, workers=workers, on_error="return")
    faults = {worker: _package_fault(answer) for worker, answer in answers.items()}
    with_package = [worker for worker, fault in faults.items() if not fault]
    if with_package:
        answers |= client.run(_own_fault, build_name(), output, sources, workers=with_package, on_error="return")
    for worker in with_package:
        answer = answers[worker]
        faults[worker] = f"cannot run llme ({answer})" if isinstance(answer, Exception) else answer
    disconnected = {worker for worker, answer in answers.items() if isinstance(answer, OSError)}
    present = _workers_after_leaving(client, disconnected)
    unfit = defaultdict(list)
    for worker, fault in sorted(faults.items()):
        if fault and worker in present:
            unfit[fault].append(worker)
    if unfit:
        # Transient, since the job itself is sound: it succeeds once these workers are mended or gone.
        sentences = (f"the Dask worker at {' and at '.join(addresses)} {fault}" for fault, addresses in unfit.items())
        raise TransientError("; ".join(sentences))


def _workers_after_leaving(client: Client, disconnected: set[str]) -> set[str]:
    """The scheduler's workers, once it has had the time to drop those that broke off their connection."""
    deadline = time.monotonic() + _LEAVING_SECONDS
    while True:
        present = set(client.nthreads())
        if present.isdisjoint(disconnected) or time.monotonic() > deadline:
            return present
        time.sleep(0.05)


def _package_fault(found: str | Exception) -> str | None:
    if isinstance(found, ImportError):
        return f"does not have {_PACKAGE} installed"
    if isinstance(found, Exception):
        return f"cannot be asked for its version ({found})"
    return None if found == version(_PACKAGE) else f"has {_PACKAGE} {found}, and this machine has {version(_PACKAGE)}"


def _own_fault(build: str, output: Output, sources: Sequence[Source]) -> str | None:
    """Runs on a worker."""
    if build != build_name():
        return f"has {_PACKAGE} {build_name()}, and this machine has {build}"
    try:
        if output.permit and not output.root.has(output.permit.name):
            return f"does not see {output.root.url}; give --out a shared folder or an s3:// URL"
        probe = f".probe.{uuid.uuid4().hex}.partial"
        output.root.write_text(probe, "")
        output.root.remove(probe)
    except (OSError, LlmeError) as error:
        return f"cannot write to {output.root.url} ({getattr(error, 'strerror', None) or error})"
    try:
        for source in sources:
            formats.check_readable(source)
    except LlmeError as error:
        return f"cannot read a source ({error})"
    return None
