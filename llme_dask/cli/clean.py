"""llme clean"""

import click


@click.command("clean")
@click.argument("folder", metavar="DIR")
@click.option(
    "--keep",
    type=click.IntRange(1),
    default=2,
    show_default=True,
    help="How many published or held-back versions to keep, from the top of `llme versions`. Pinned ones stay too.",
)
@click.option("--unpublished", is_flag=True, help="Also remove the versions that `llme compare` made.")
@click.option("--dry-run", is_flag=True, help="List what would be removed, and remove nothing.")
def command(folder: str, keep: int, unpublished: bool, dry_run: bool) -> None:
    """Remove old versions and unused work."""
    from llme_dask.result.summary import size_text
    from llme_dask.store.versions import existing_output, find_leftovers

    verb = "Would remove" if dry_run else "Removed"
    with existing_output(folder).locked() as output:
        # This comes first, so that the texts go even if a damaged version stops the rest.
        private_work = output.private_work()
        if private_work:
            if not dry_run:
                output.remove_private_work()
            click.echo(f"{verb} what an earlier run left of its --texts.")
        leftovers = find_leftovers(output, keep, unpublished=unpublished)
        total = 0
        for leftover in leftovers:
            if not dry_run:
                output.check_permit()
                leftover.delete()
            place = leftover.folder.url.removeprefix(output.root.url).strip("/") or "."
            what = f"half-written files in {place}" if leftover.kind == "partial files" else place
            size = sum(leftover.sizes.values())
            total += size
            click.echo(f"{verb} {what} ({size_text(size)})")
    if leftovers:
        click.echo(f"{verb} {size_text(total)} in all.")
    elif not private_work:
        click.echo("Nothing to remove.")
