"""llme inspect"""

import json

import click


@click.command("inspect")
@click.argument("folder", metavar="DIR")
@click.option("--json", "as_json", is_flag=True, help="Print the whole manifest as JSON.")
def command(folder: str, as_json: bool) -> None:
    """Show how a result was made, and how its sources overlap."""
    from llme_dask.result.reader import load
    from llme_dask.result.summary import print_manifest

    result = load(folder)
    if as_json:
        click.echo(json.dumps({"version": result.version} | result.manifest, indent=2))
    else:
        print_manifest(result.version, result.manifest)
