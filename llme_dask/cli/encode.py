"""`llme encode`: a file of raw texts as vectors."""

import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from llme_dask.config.source import Source, as_source
from llme_dask.errors import LlmeError, log

if TYPE_CHECKING:
    from llme_dask.formats.writers.text_vectors import EncodedBatch

_SECONDS_BETWEEN_LINES = 10


@click.command("encode")
@click.argument("folder", metavar="DIR")
@click.argument("file")
@click.option(
    "-o", "--out", required=True, metavar="FILE", help="A .npy matrix, or .parquet to keep the other columns."
)
@click.option("--column", metavar="NAME", help="The column of texts; a nested one is written as a.b.  [default: text]")
@click.option("--encoding", default="utf-8", show_default=True, help="The text encoding of FILE.")
@click.option("--language", metavar="CODE", help="The language of the texts, if the result has several.")
def command(folder: str, file: str, out: str, column: str | None, encoding: str, language: str | None) -> None:
    """Turn texts into vectors of unit length.

    FILE is CSV, TSV, Parquet or JSON Lines, or has one text on each line. A text that is HTML counts as its visible
    text. The output has a row for each text, in order.
    """
    from llme_dask.formats import refuse_overwriting
    from llme_dask.formats.tables.texts import read_text_rows
    from llme_dask.formats.writers.text_vectors import write_text_vectors
    from llme_dask.result.reader import load

    result = load(folder, language=language)
    texts_in = as_source({"path": file, "encoding": encoding})
    refuse_overwriting([out], [file, Source(path=folder, language=language)])
    rows = read_text_rows(file, column, texts_in.encoding, others=out.lower().endswith(".parquet"))
    batches = ((batch, result.encode(batch.texts)) for batch in rows)
    write_text_vectors(out, _with_progress(batches, file), result.dim, result.version)
    log.info("Wrote %s with version %s", out, result.version)


def _with_progress(batches: Iterable["EncodedBatch"], name: str) -> Iterator["EncodedBatch"]:
    """Count the texts: on one live line at a terminal, and now and then elsewhere."""
    import numpy as np
    from rich.console import Console

    console = Console(stderr=True)
    done = 0
    empty = 0
    logged = time.monotonic()
    with console.status("Preparing the words") as status:
        for texts, vectors in batches:
            yield texts, vectors
            done += len(vectors)
            empty += int(np.count_nonzero(~vectors.any(axis=1)))
            line = f"Encoded {done:,} texts"
            status.update(line)
            if not console.is_terminal and time.monotonic() > logged + _SECONDS_BETWEEN_LINES:
                log.info(line)
                logged = time.monotonic()
    if not done:
        raise LlmeError(f"{name} has no texts")
    log.info(line)
    if empty:
        log.warning("%s of the texts are empty or have no known word, so their rows are zero", f"{empty:,}")
