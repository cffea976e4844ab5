"""llme serve"""

import re
import shlex
import signal
import sys
from typing import Any

import click

from llme_dask.cli.flags import flags_of
from llme_dask.config.job import make_job, read_config
from llme_dask.config.locations import absolute
from llme_dask.config.release import Release
from llme_dask.config.resources import Resources
from llme_dask.config.settings import Settings
from llme_dask.errors import LlmeError, without_secrets

_EVERY_SECONDS = 60


@click.command("serve")
@click.option("--sources", metavar="DIR", help="The folder or s3:// URL of the sources; de/ in it holds German.")
@click.option("--out", metavar="DIR", help="The output folder or s3:// URL.")
@click.option("--config", metavar="FILE.toml", help="Each run reads sources and options from this file; flags win.")
@click.option("--include", multiple=True, metavar="PATTERN", help="Take only names that match, such as '*.vec'.")
@click.option("--allow-removed", is_flag=True, help="Publish even if a source of the latest version is missing.")
@click.option(
    "--every",
    type=click.FloatRange(0, 10**8),
    metavar="SECONDS",
    help=f"Look for changes this often; 0 for never.  [default: {_EVERY_SECONDS}]",
)
@click.option("--cron", metavar="SCHEDULE", help="Look for changes at these times (UTC), such as '0 2 * * *'.")
@click.option(
    "--settle",
    type=click.FloatRange(0, 86400),
    default=10,
    metavar="SECONDS",
    help="How long a source must stand still to count as copied.  [default: 10]",
)
@click.option("--port", type=click.IntRange(1, 65535), default=4200, show_default=True, help="Prefect's port.")
@click.option("--dashboard-port", type=click.IntRange(0, 65535), help="Dask's; by default 8787, or else a free one.")
@click.option("--api-url", metavar="URL", help="The API of a Prefect server to use instead of starting one.")
@click.option("--name", help="Call the deployments full-NAME and watch-NAME, to share a Prefect server.")
@click.option("--align/--no-align", default=None, help=f"{Release.model_fields['align'].description}  [default: on]")
@flags_of(Settings, Release, Resources, skip=["align"])
def command(
    sources: str | None,
    out: str | None,
    config: str | None,
    include: tuple[str, ...],
    allow_removed: bool,
    every: float | None,
    cron: str | None,
    settle: float,
    port: int,
    dashboard_port: int | None,
    api_url: str | None,
    name: str | None,
    **options: Any,
) -> None:
    """Merge under Prefect, on demand and when sources change."""
    watcher = _schedule(every, cron) | {"settle": settle}
    if name is not None and not re.fullmatch(r"[\w.-]+", name):
        raise LlmeError(f"--name {name!r} may hold only letters, digits, dots, dashes and underscores")
    if not sources and not read_config(config).get("sources"):
        raise LlmeError("no sources: give --sources DIR, or [[sources]] in the config file")
    # The folder may still be empty, so it stands in for its sources while the options are checked.
    job = make_job([sources] if sources else [], out, config=config, **options)

    from llme_dask.engine.cluster import check_cluster_class, connect
    from llme_dask.flows.serving import Addresses, deployment_name, serve
    from llme_dask.flows.watching import find_sources
    from llme_dask.store import Folder, Output

    if sources and absolute(sources).rstrip("/") == job.out.rstrip("/"):
        raise LlmeError("--sources and --out must be different folders")
    places = {"sources": sources, "out": job.out, "config": config, "gate_benchmarks": options["gate_benchmarks"]}
    parameters = {option: value for option, value in options.items() if value is not None}
    parameters |= {option: absolute(place) for option, place in places.items() if place}
    parameters |= {"include": list(include) or None, "allow_removed": allow_removed}
    check_cluster_class(job.resources)
    found = find_sources(parameters)
    Output(Folder(job.out)).claim()
    if job.resources.scheduler:
        with connect(job.resources):
            pass

    def announce(addresses: Addresses) -> None:
        full = f"meta-embed/{deployment_name('full', name)}"
        watch = f"meta-embed/{deployment_name('watch', name)}"
        click.echo(f"Serving {full} over {len(found)} {'source' if len(found) == 1 else 'sources'}.")
        if watcher["every"]:
            click.echo(f"Looking for changes every {watcher['every']:g} s, and whenever {watch} is run.")
        elif cron:
            click.echo(f"{watch} looks for changes at '{cron}' (UTC).")
        else:
            click.echo(f"{watch} looks for changes only when it is run.")
        click.echo(f"Prefect: {without_secrets(addresses.api_url).removesuffix('/api')}")
        password = f", with the password in {addresses.password_file}" if addresses.password_file else ""
        click.echo(f"  Sign in there first{password}. Until then, a link to a run's page does not open.")
        if addresses.dashboard:
            click.echo(f"Dask dashboard: {addresses.dashboard}")
        if addresses.dashboard or not api_url:
            click.echo(f"Server logs: {addresses.home}")
        merge_now = f"{shlex.quote(str(addresses.connect_script))} prefect deployment run {full} --watch"
        click.echo(f"Ctrl-C stops it all. To merge now, in another terminal:\n\n  {merge_now}\n")

    # A service manager stops a service by SIGTERM, and takes any other status than 0 for a fault.
    before = signal.signal(signal.SIGTERM, lambda *arguments: sys.exit(0))
    try:
        serve(
            parameters,
            watcher,
            name=name,
            api_url=api_url,
            port=port,
            dashboard_port=dashboard_port,
            own_cluster=job.resources.is_local,
            threads=job.resources.workers,
            announce=announce,
        )
    finally:
        signal.signal(signal.SIGTERM, before)


def _schedule(every: float | None, cron: str | None) -> dict[str, Any]:
    """When the watcher looks by itself: every so many seconds, by a cron schedule, or never."""
    if cron is None:
        seconds = _EVERY_SECONDS if every is None else every
        return {"every": seconds or None, "cron": None}
    if every is not None:
        raise LlmeError("give --every or --cron, not both")
    from llme_dask.flows.serving import check_cron

    check_cron(cron)
    return {"every": None, "cron": cron}
