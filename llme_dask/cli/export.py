"""`llme export`: a result, or part of it, as one file for another tool."""

from typing import Any

import click

from llme_dask.cli.convert import write, writes_vectors
from llme_dask.cli.flags import takes_sources
from llme_dask.config.source import Source


@click.command("export")
@click.argument("sources", metavar="DIR")
@click.argument("file")
@click.option(
    "--dim", type=click.IntRange(min=1), metavar="N", help="Reduce to N dimensions, with rows of unit length."
)
@writes_vectors
@takes_sources
def command(sources: tuple[Source, ...], file: str, config: str | None, **options: Any) -> None:
    """Write a result as one file for another tool.

    DIR is a result, one of its versions, or any other source. The name of FILE chooses the format: .parquet, .vec,
    .txt, .bin, .npy, .safetensors, or .tsv for the Embedding Projector.
    """
    write(sources[0], file, **options)
