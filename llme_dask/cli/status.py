"""llme status"""

import json
from datetime import UTC, datetime

import click

_UNITS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}


@click.command("status")
@click.argument("folder", metavar="DIR")
@click.option("--json", "as_json", is_flag=True, help="Print the status as JSON.")
def command(folder: str, as_json: bool) -> None:
    """Show the latest version and how the last run ended.

    The exit status is 1 if that run failed or was held back.
    """
    from llme_dask.release.outcome import last_run
    from llme_dask.result.summary import printable
    from llme_dask.store.manifest import read_manifest
    from llme_dask.store.versions import existing_output, went_back_from

    output = existing_output(folder)
    latest = output.latest()
    created = read_manifest(latest)["created"] if latest else None
    left = went_back_from(output)
    run = last_run(output)
    if as_json:
        facts = {
            "latest": latest.name if latest else None,
            "created": created,
            "age_seconds": _age(created) if created else None,
            "went_back_from": left,
            "last_run": run,
        }
        click.echo(json.dumps(facts, indent=2))
    else:
        click.echo(f"Latest version: {latest.name}, made {_ago(created)}" if latest and created else "No version yet")
        if left:
            click.echo(f"You went back to it from version {left}, whose inputs will not be published again.")
        click.echo(f"Last run: {run['outcome']}, {_ago(run['time'])}" if run else "Last run: none on record")
        if run and run["cause"]:
            click.echo(f"Cause: {printable(run['cause'])}")
        if run and latest and run["outcome"] == "held back" and run["version"] == latest.name:
            click.echo("That version has since been published with `llme versions --use`.")
    if run and run["outcome"] in ("failed", "held back"):
        raise click.exceptions.Exit(1)


def _age(time: str) -> int:
    return max(0, round((datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()))


def _ago(time: str) -> str:
    age = _age(time)
    unit = next((unit for unit, seconds in _UNITS.items() if age >= seconds), "second")
    count = age // _UNITS[unit]
    return f"1 {unit} ago" if count == 1 else f"{count} {unit}s ago"
