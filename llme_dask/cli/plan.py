"""llme plan"""

import json
from contextlib import nullcontext
from typing import Any

import click

from llme_dask.cli.flags import flags_of, takes_sources
from llme_dask.config.job import make_job, read_config
from llme_dask.config.release import Release
from llme_dask.config.resources import Resources
from llme_dask.config.settings import Settings
from llme_dask.config.source import Source

_COLUMNS = ("at_once", "memory", "disk", "seconds")


@click.command("plan")
@click.argument("sources", nargs=-1, metavar="SOURCE...")
@click.option("--out", metavar="DIR", help="The folder whose latest version the run would follow; nothing is written.")
@flags_of(Settings, Release, Resources)
@click.option("--json", "as_json", is_flag=True, help="Print the estimates as JSON, in bytes and seconds.")
@takes_sources
def command(sources: tuple[Source, ...], out: str | None, as_json: bool, **options: Any) -> None:
    """Estimate a run's memory, disk and time."""
    job = make_job(sources, out or read_config(options["config"]).get("out") or ".", **options)

    from llme_dask.engine.cluster import connect
    from llme_dask.engine.plan import capacity_of
    from llme_dask.merge.pipeline import plan_job
    from llme_dask.result.summary import print_table, size_text

    with connect(job.resources) if job.resources.scheduler else nullcontext() as connection:
        capacity = capacity_of(job.resources, connection.client if connection else None)
    planned = plan_job(job, capacity)
    if planned is None:
        nothing = json.dumps({"all": dict.fromkeys(_COLUMNS, 0)}, indent=2)
        click.echo(nothing if as_json else "Nothing has changed since an earlier run, so no stage would run.")
        return
    plan, words = planned
    rows = {
        stage: (capacity.at_once(cost), capacity.peak_memory(cost), cost.disk, capacity.seconds(cost))
        for stage, cost in plan.costs.items()
    }
    at_once, memory, disk, seconds = zip(*rows.values(), strict=True)
    rows["all"] = (max(at_once), max(memory), sum(disk), sum(seconds))
    if as_json:
        click.echo(json.dumps({stage: dict(zip(_COLUMNS, row, strict=True)) for stage, row in rows.items()}, indent=2))
        return
    click.echo(f"{words:,} words from {len(job.sources) + len(job.settings.encoder)} sources. Estimates:")
    print_table(
        ["stage", "tasks at once", "memory", "disk", "seconds"],
        ([stage, str(n), size_text(m), size_text(d), f"{s:,.0f}"] for stage, (n, m, d, s) in rows.items()),
    )
    click.echo("Times are for cores like the one in docs/performance.md, and leave out start-up and compiling.")
