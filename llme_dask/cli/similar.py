"""llme similar"""

import click

from llme_dask.errors import LlmeError, log


@click.command("similar")
@click.argument("folder", metavar="DIR")
@click.argument("word")
@click.option("-n", type=click.IntRange(1), default=10, show_default=True, help="How many words to list.")
@click.option("--language", help="Which of the result's languages; by default its first.")
def command(folder: str, language: str | None, word: str, n: int) -> None:
    """List a word's nearest neighbours in a result.

    The vector of an unknown word or phrase is guessed from the words that it resembles, with a warning.
    """
    from llme_dask.result.reader import load
    from llme_dask.result.summary import printable

    result = load(folder, language=language)
    if word in result:
        if not result[word].any():
            raise LlmeError(f"the vector of {word!r} is zero, so it has no neighbours")
        neighbours = result.most_similar(word, n)
    elif result.manifest.get("ids"):  # an id's spelling says nothing about it
        raise LlmeError(f"the id {word!r} is not in the result")
    else:
        near = ", ".join(f"{printable(other)} ({share:.0%})" for other, share in result.resembling(word))
        if not near:
            raise LlmeError(f"{word!r} is not in the result, and no word resembles it")
        log.warning("%r is not in the result, so its vector is guessed from near spellings: %s", word, near)
        neighbours = result.most_similar(result.vector(word), n)
    for other, cosine in neighbours:
        click.echo(f"{cosine:.3f}  {printable(other)}")
