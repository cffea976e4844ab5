"""llme similar"""

import click

from llme_dask.errors import LlmeError


@click.command("similar")
@click.argument("folder", metavar="DIR")
@click.argument("word")
@click.option("-n", type=click.IntRange(1), default=10, show_default=True, help="How many words to list.")
def command(folder: str, word: str, n: int) -> None:
    """List a word's nearest neighbours in a result."""
    from llme_dask.result.reader import load
    from llme_dask.result.summary import near_spellings, printable

    result = load(folder)
    if word not in result:
        near = ", ".join(map(printable, near_spellings(word, result.words)))
        raise LlmeError(f"{word!r} is not in the result" + (f"; near spellings: {near}" if near else ""))
    for other, cosine in result.most_similar(word, n):
        click.echo(f"{cosine:.3f}  {printable(other)}")
