"""`llme inspect`: how a result was made."""

import json

import click

from llme_dask.errors import log


@click.command("inspect")
@click.argument("folder", metavar="DIR")
@click.option("--json", "as_json", is_flag=True, help="Print the whole manifest as JSON.")
@click.option("--verify", is_flag=True, help="First check every file of the version against its checksum.")
@click.option("--language", help="Which of the result's languages; by default its first.")
def command(folder: str, language: str | None, as_json: bool, verify: bool) -> None:
    """Show how a result was made, and how its sources overlap."""
    from llme_dask.result.parts import verify_files
    from llme_dask.result.reader import load, version_at
    from llme_dask.result.summary import print_manifest
    from llme_dask.store.manifest import by_language, language_folders, read_manifest, version_of

    version = load(folder, language=language).folder if language else version_at(folder)
    manifest = read_manifest(version)
    name = version_of(version).name
    manifests = by_language(manifest)
    if verify:
        for code, language_folder in language_folders(version, manifest).items():
            verify_files(language_folder, manifests[code])
    if as_json:
        click.echo(json.dumps({"version": name, **manifest}, indent=2))
    else:
        print_manifest(name, manifest)
    if verify:
        log.info("All %d files match their checksums.", sum(len(own["files"]) for own in manifests.values()))
