"""llme run"""

import time
from typing import Any

import click

from llme_dask.cli.flags import flags_of, takes_sources
from llme_dask.config.job import make_job
from llme_dask.config.release import Release
from llme_dask.config.resources import Resources
from llme_dask.config.settings import Settings
from llme_dask.config.source import Source

_INTERRUPTED = 130


@click.command("run")
@click.argument("sources", nargs=-1, metavar="SOURCE...")
@click.option("--out", metavar="DIR", help="The output folder or s3:// URL. Running again resumes.")
@flags_of(Settings, Release, Resources)
@takes_sources
def command(sources: tuple[Source, ...], out: str | None, **options: Any) -> None:
    """Merge embeddings into one."""
    started = time.perf_counter()
    job = make_job(sources, out, **options)

    try:
        from llme_dask.engine.progress import terminal_progress
        from llme_dask.merge.pipeline import run_job
        from llme_dask.result.summary import headline, next_commands, release_lines
        from llme_dask.store.manifest import read_manifest

        with terminal_progress() as progress:
            version = run_job(job, progress)
    except KeyboardInterrupt:
        click.echo("Stopped. Run again to resume.", err=True)
        raise click.exceptions.Exit(_INTERRUPTED) from None
    manifest = read_manifest(version)
    click.echo("\n".join([headline(manifest), *release_lines(manifest)]))
    folder = out or job.out
    seconds = time.perf_counter() - started
    click.echo(f"Version {version.name} is in {folder}, after {seconds:.1f} s.")
    click.echo(next_commands(folder, manifest), err=True)
