"""llme report"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from llme_dask.cli.evaluate import ListingCommand, evaluator_from, listed, scoring_flags
from llme_dask.config.locations import absolute
from llme_dask.config.source import Source
from llme_dask.errors import LlmeError, log

if TYPE_CHECKING:
    from llme_dask.store import Folder

PAGE = "report.html"
words_flag = click.option(
    "--words", metavar="WORD,...", multiple=True, help="Show these words' neighbours; by default a sample's."
)


def cache_in(folder: "Folder") -> Path | None:
    from llme_dask.store.manifest import MANIFEST

    # Neither a version's own folder nor an object store is a place for many small files.
    return Path(folder.url, "score-cache") if folder.is_local and not folder.path(MANIFEST).exists() else None


@click.command("report", cls=ListingCommand)
@click.argument("result", metavar="DIR")
@click.option(
    "--out", metavar="FILE.html", help="Where to write the page.  [default: in DIR, or here if DIR is read-only]"
)
@click.option("--no-scores", is_flag=True, help="Leave the scores out, and need no task files.")
@words_flag
@scoring_flags
def command(result: str, out: str | None, no_scores: bool, words: tuple[str, ...], **options: Any) -> None:
    """Write a page that shows a finished merge beside its sources."""
    from llme_dask.compare.report import Report
    from llme_dask.compare.sources import source_embeddings
    from llme_dask.evaluation.cache import ScoreCache
    from llme_dask.evaluation.download import OfflineError
    from llme_dask.evaluation.embeddings import Embedding
    from llme_dask.store import Folder

    folder = Folder(absolute(result))
    if out and not out.lower().endswith((".html", ".htm")):
        raise LlmeError(f"--out {out}: give the name of an .html file")
    merge = Embedding(Source(path=folder.url, name="merged"))
    sources, absences = source_embeddings(merge, taken=[merge.name])
    report = Report(sources, [merge], absences)
    cache = ScoreCache(options["cache"] or cache_in(folder))
    if not no_scores:
        try:
            report.score(evaluator_from(options, cache_in(folder)))
        except OfflineError as error:
            report.warnings = [*absences, "There are no scores, as the tasks could not be downloaded."]
            log.warning(f"the report has no scores: {error}")
    html, _ = report.render(listed(words), cache)
    page = absolute(out) if out else (folder / PAGE).url
    try:
        _write(page, html)
    except OSError:
        if out:
            raise
        page = absolute(f"{folder.name}-{PAGE}")
        _write(page, html)
    click.echo(f"The report is {page}")


def _write(page: str, html: str) -> None:
    from llme_dask.store import Folder

    parent, name = os.path.split(page)
    Folder(parent).write_text(name, html)
