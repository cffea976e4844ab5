"""Checks a job against its data before any heavy work."""

from collections.abc import Sequence

from llme_dask.errors import LlmeError
from llme_dask.settings import Settings


def check_dim(settings: Settings, dims: Sequence[int], words: int | None = None) -> None:
    """Refuse a `dim` that the data cannot give. `words` is the size of the union, once that is known."""
    if settings.method in ("conc", "avg"):
        return
    if settings.method != "lle" and settings.dim > sum(dims):
        raise LlmeError(f"--dim {settings.dim} is more than the sources' {sum(dims)} dimensions together; lower it")
    if words is not None and settings.dim >= words:
        which = "share only" if settings.method == "1ton" else "have only"
        raise LlmeError(f"--dim {settings.dim} needs more words than that, and the sources {which} {words}")
