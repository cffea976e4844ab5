"""llme inspect"""

import json

import click

from llme_dask.errors import log


@click.command("inspect")
@click.argument("folder", metavar="DIR")
@click.option("--json", "as_json", is_flag=True, help="Print the whole manifest as JSON.")
@click.option("--verify", is_flag=True, help="First check every file of the version against its checksum.")
def command(folder: str, as_json: bool, verify: bool) -> None:
    """Show how a result was made, and how its sources overlap."""
    from llme_dask.result.parts import verify_files
    from llme_dask.result.reader import version_at
    from llme_dask.result.summary import print_manifest
    from llme_dask.store.manifest import read_manifest

    version = version_at(folder)
    manifest = read_manifest(version)
    if verify:
        verify_files(version, manifest)
    if as_json:
        click.echo(json.dumps({"version": version.name, **manifest}, indent=2))
    else:
        print_manifest(version.name, manifest)
    if verify:
        log.info("All %d files match their checksums.", len(manifest["files"]))
