"""llme versions"""

import json

import click


@click.command("versions")
@click.argument("folder", metavar="DIR")
@click.option(
    "--use",
    "wanted",
    metavar="ID",
    help="Make this version the latest. The start of its id is enough.",
)
@click.option("--pin", metavar="ID", help="Keep this version from `llme clean`.")
@click.option("--unpin", metavar="ID", help="Let `llme clean` remove this version again.")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def command(folder: str, wanted: str | None, pin: str | None, unpin: str | None, as_json: bool) -> None:
    """List a folder's versions, switch to one, or pin one."""
    from llme_dask.result.summary import print_versions, version_facts
    from llme_dask.store.versions import existing_output, list_versions, pin_version, use_version

    output = existing_output(folder)
    if wanted is not None:
        click.echo(f"Version {use_version(output, wanted).name} is now the latest.", err=True)
    if pin is not None:
        click.echo(f"Version {pin_version(output, pin, True).name} is pinned.", err=True)
    if unpin is not None:
        click.echo(f"Version {pin_version(output, unpin, False).name} is no longer pinned.", err=True)
    versions = [version_facts(version) for version in list_versions(output)]
    if as_json:
        click.echo(json.dumps(versions, indent=2))
    elif versions:
        print_versions(versions)
    else:
        click.echo(f"{folder} has no finished version yet.")
