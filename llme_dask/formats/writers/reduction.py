"""A source in fewer dimensions."""

from collections.abc import Iterator

import numpy as np

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError, log
from llme_dask.formats.containers.transport import errors_prefixed_by, refuse_pipe
from llme_dask.formats.readers.folders import open_result
from llme_dask.formats.readers.reading import read_batches
from llme_dask.formats.rows import Batch
from llme_dask.kernels.axes import principal_axes

_MAX_PCA_WIDTH = 8192


def reduced_batches(source: Source, dim: int, every_row: bool = False) -> Iterator[Batch]:
    """Keep the leading columns of a result whose columns have an order; reduce anything else by PCA.

    Rows come out with unit length. A source that has `dim` dimensions already is left as it is.
    """
    with errors_prefixed_by(source.path):
        refuse_pipe(source.path)
        result = open_result(source)
    # The axes come from all the words of the first language, so that exports of other lists and languages agree.
    whole = source.model_copy(update={"first": None, "keep": None, "language": None})
    width = next(read_batches(source)).vectors.shape[1]
    if dim > width:
        raise LlmeError(f"{source.path}: it has {width} dimensions, so --dim cannot be {dim}")
    if dim == width:
        yield from read_batches(source, every_row=every_row)
        return
    if result is not None and result.manifest.get("ordered_columns"):
        centre = np.zeros(width)
        axes = (np.eye(width) if result.rotation is None else result.rotation.T)[:, :dim]
    else:
        centre, axes = _principal_axes(read_batches(whole, lambda _: None), width, dim)
    for words, vectors in read_batches(source, every_row=every_row):
        reduced = (vectors - centre.astype(np.float32)) @ axes.astype(np.float32)
        lengths = np.linalg.norm(reduced, axis=1, keepdims=True)
        yield Batch(words, reduced / np.where(lengths > 0, lengths, 1))
    if result is not None:
        log.warning(f"in {dim} dimensions the alignment is gone: do not compare these vectors with another version's")


def _principal_axes(batches: Iterator[Batch], width: int, dim: int) -> tuple[np.ndarray, np.ndarray]:
    if width > _MAX_PCA_WIDTH:
        raise LlmeError(f"PCA takes at most {_MAX_PCA_WIDTH:,} dimensions, and the source has {width:,}")
    count = 0
    total = np.zeros(width)
    gram = np.zeros((width, width))
    for batch in batches:
        vectors = batch.vectors.astype(np.float64)
        count += len(vectors)
        total += vectors.sum(axis=0)
        gram += vectors.T @ vectors
    if count <= dim:
        raise LlmeError(f"PCA to {dim} dimensions needs more than {dim} words, and the source has {count}")
    centre = total / count
    _, axes = principal_axes(gram / count - np.outer(centre, centre), dim)
    return centre, axes
