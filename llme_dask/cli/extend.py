"""llme extend"""

from collections.abc import Iterable
from typing import Any

import click

from llme_dask.cli.flags import flags_of, takes_sources
from llme_dask.config.job import read_config
from llme_dask.config.knowledge import EncoderSettings
from llme_dask.config.resources import CLUSTER_OPTIONS, Resources, overriding
from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.extension.settings import MapperSettings


class _SeveralAfterFrom(click.Command):
    """Reads `--from A B` as `--from A --from B`; click has no option that takes any number of values."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelt_out: list[str] = []
        listing = False
        for argument in args:
            if argument.startswith("-"):
                listing = argument.partition("=")[0] == "--from"
            elif listing and spelt_out[-1] != "--from":
                spelt_out.append("--from")
            spelt_out.append(argument)
        return super().parse_args(ctx, spelt_out)


@click.command("extend", cls=_SeveralAfterFrom, options_metavar="")
@click.argument("target", metavar="TARGET --from SOURCE... -o FILE [OPTIONS]", required=False)
@click.option("--from", "sources", multiple=True, metavar="SOURCE...", help="The embeddings to take new words from.")
@click.option("-o", "--out", required=True, metavar="FILE", help="The file to write; its name chooses the format.")
@click.option("--words", metavar="FILE", help="Add only these words, one per line.")
@click.option("--save-mapper", metavar="FILE.npz", help="Save the fitted mapper, for llme_dask.load_mapper.")
@flags_of(MapperSettings, EncoderSettings, Resources, skip=["memory"])
@click.option("--work", metavar="DIR", help="Keep the work here, for a later run or a remote --scheduler.")
@click.option("-t", "--target-option", multiple=True, metavar="KEY=VALUE", help="A reading option for the target.")
@takes_sources
def command(
    target: str | None,
    sources: tuple[Source, ...],
    out: str,
    target_option: Iterable[str],
    config: str | None,
    **options: Any,
) -> None:
    """Add words to an embedding, moving none of its own.

    TARGET is a vector file or a finished result. Its vectors are written unchanged, followed by predicted vectors
    for the words that only the sources have. With --encoder and --words, any word or phrase can be added, and --from
    may be left out. The reading options, from --format on, apply to the sources alone.
    """
    if target is None:
        raise click.UsageError("Give the TARGET first, before --from.")
    own = {"path": target}
    for assignment in target_option:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise LlmeError(f"--target-option {assignment}: give KEY=VALUE, such as encoding=latin-1")
        own[key.replace("-", "_")] = value
    chosen = overriding(read_config(config), {name: value for name, value in options.items() if value is not None})
    for name in (*MapperSettings.model_fields, "encoder_words", *CLUSTER_OPTIONS):
        options[name] = chosen.get(name)

    from llme_dask.engine.progress import terminal_progress
    from llme_dask.extension.extending import RECORD_SUFFIX, extend_with
    from llme_dask.extension.summary import describe

    with terminal_progress() as progress:
        extension = extend_with(progress, own, sources, out, **options)
    click.echo("\n".join(describe(extension)))
    click.echo(f"Added {extension.added:,} words to the target's {extension.kept:,}, in {out}.")
    click.echo(f"{out}{RECORD_SUFFIX} says which sources each new word came from.")
