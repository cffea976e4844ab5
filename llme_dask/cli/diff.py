"""llme diff"""

import json

import click

from llme_dask.errors import LlmeError


@click.command("diff")
@click.argument("folder", metavar="DIR")
@click.argument("old_id", metavar="[OLD", required=False)
@click.argument("new_id", metavar="[NEW]]", required=False)
@click.option("--language", metavar="CODE", help="Compare this language, and not the first.")
@click.option(
    "--most-moved",
    type=click.IntRange(0),
    default=100,
    show_default=True,
    help="How many of the moved words to print. --json has them all.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the lists as JSON.")
def command(
    folder: str, old_id: str | None, new_id: str | None, language: str | None, most_moved: int, as_json: bool
) -> None:
    """List the words that came, went and moved between two versions.

    NEW is the latest version by default, and OLD the one before it. The start of an id is enough.
    """
    from llme_dask.release.differences import differences
    from llme_dask.result.reader import load
    from llme_dask.result.summary import printable
    from llme_dask.store.versions import existing_output

    output = existing_output(folder)
    new = load(folder, version=new_id, language=language)
    if old_id is None:
        changes = new.manifest.get("changes")
        earlier = [changes["previous"]] if changes else output.history()[1:]
        if not earlier:
            raise LlmeError(f"no version comes before {new.version}, so there is nothing to compare it with")
        old_id = earlier[0]
    old = load(folder, version=old_id, language=language)
    found = differences(old, new)

    if as_json:
        moved = [{"word": word, "cosine": cosine} for word, cosine in found.moved]
        click.echo(json.dumps({"old": old.version, "new": new.version, **found._asdict(), "moved": moved}, indent=2))
        return
    lines = [f"came\t{printable(word)}" for word in found.came]
    lines += [f"went\t{printable(word)}" for word in found.went]
    lines += [f"moved\t{printable(word)}\t{cosine:.3f}" for word, cosine in found.moved[:most_moved]]
    if lines:
        click.echo("\n".join(lines))
    summary = (
        f"From version {old.version} to {new.version}: {len(found.came):,} came, {len(found.went):,} went, "
        f"{len(found.moved):,} moved and {found.unchanged:,} stayed exactly as they were."
    )
    if len(found.moved) > most_moved:
        summary += f" The {most_moved:,} that moved most are listed."
    if found.rotated:
        summary += " The two versions have different axes, so the new vectors were rotated onto the old ones first."
    click.echo(summary, err=True)
