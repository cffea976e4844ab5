"""How many dimensions a method can give from the sources."""

from collections.abc import Sequence
from contextlib import closing

from llme_dask import formats
from llme_dask.config.job import Job
from llme_dask.config.settings import Settings
from llme_dask.config.source import Source
from llme_dask.encoders.model import Model
from llme_dask.engine.context import JobContext
from llme_dask.errors import LlmeError, log
from llme_dask.methods.method import method_of


def check_given_dim(context: JobContext, job: Job, models: Sequence[Model]) -> None:
    """Refuse a `dim` that is too large before any source is loaded."""
    if job.settings.dim_is_given:
        dims = context.concurrently(_peek_dim, job.sources)
        fit_dim(job.settings, dims + [model.dim for model in models])


def fit_dim(settings: Settings, dims: Sequence[int], words: int | None = None) -> Settings:
    """Hold `dim` to what sources of these `dims` and this many `words` can give.

    A `dim` that the user left out is lowered, and one that they gave is refused.
    """
    method = method_of(settings)
    dim = settings.dim
    if method.fixed_dim:
        return settings
    by_dims = sum(dims) if method.linear else dim
    by_words = dim if words is None else words - 1
    most = min(by_dims, by_words)
    if dim <= most:
        return settings
    if settings.dim_is_given and dim > by_dims:
        raise LlmeError(f"--dim {dim} is more than the sources' {by_dims} dimensions together; lower it")
    if settings.dim_is_given or by_words < 1:
        which = "share only" if method.shared_words_only else "have only"
        raise LlmeError(f"--dim {dim} needs more words than that, and the sources {which} {words}")
    reason = f"they have {by_dims:,} together" if by_dims < by_words else f"they have only {words:,} words to merge"
    log.info(f"The sources give {most} dimensions, not the usual {dim}, as {reason}.")
    return settings.model_copy(update={"dim": most})


def merged_dim(settings: Settings, dims: Sequence[int]) -> int:
    """The dimension of a merge of sources with these `dims`."""
    fixed_dim = method_of(settings).fixed_dim
    return fixed_dim(dims) if fixed_dim else settings.dim


def _peek_dim(source: Source) -> int:
    with closing(formats.read_batches(source, lambda warning: None)) as batches:  # type: ignore[type-var]
        return next(batches).vectors.shape[1]
