"""`llme convert`: any source to any export format."""

from collections.abc import Callable
from typing import Any

import click

from llme_dask.cli.flags import takes_sources
from llme_dask.config.source import Source
from llme_dask.errors import log


def writes_vectors(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags that `convert` and `export` share."""
    function = click.option("--float16", is_flag=True, help="Write half-precision values.")(function)
    return click.option(
        "--spaces",
        type=click.Choice(["underscore", "skip", "keep"]),
        default="underscore",
        show_default=True,
        help="What .vec, .txt and .bin do with a word that has a space, which gensim cannot load.",
    )(function)


def write(source: Source, dest: str, *, dim: int | None = None, float16: bool, spaces: str) -> None:
    """Write a source to `dest`, in `dim` dimensions if that is given."""
    from llme_dask.formats import check_writable, files_written, read_batches, refuse_overwriting, write_vectors
    from llme_dask.formats.readers.folders import open_result
    from llme_dask.formats.writers.reduction import reduced_batches
    from llme_dask.formats.writers.serializers import Origin

    check_writable(dest, float16=float16, spaces=spaces)
    refuse_overwriting(files_written(dest), [source])
    origin = None
    result = open_result(source)
    if result is not None:
        (retired_rows,) = result.retired.nonzero()
        origin = Origin(result.version, set(result.words_at(retired_rows)))
    # A result keeps its row numbers, unless respelling may make two words one.
    every_row = origin is not None and not (source.lowercase or source.strip_prefix)
    batches = read_batches(source, every_row=every_row) if dim is None else reduced_batches(source, dim, every_row)
    written = write_vectors(dest, batches, origin=origin, float16=float16, spaces=spaces)
    names = " and ".join(written.files) + (f", from version {origin.version}" if origin else "")
    log.info("Wrote %s words of %d dimensions to %s", f"{written.words:,}", written.dim, names)


@click.command("convert")
@click.argument("sources", metavar="SOURCE")
@click.argument("dest")
@writes_vectors
@takes_sources
def command(sources: tuple[Source, ...], dest: str, config: str | None, **options: Any) -> None:
    """Write a source in another format.

    SOURCE is a vector file, a model folder, a URL, hf://OWNER/MODEL or a result. The name of DEST chooses the
    format: .parquet, .vec, .txt, .bin, .npy, .safetensors, or .tsv for the Embedding Projector.
    """
    write(sources[0], dest, **options)
