"""llme translate"""

from typing import TYPE_CHECKING

import click

from llme_dask.errors import LlmeError, log

if TYPE_CHECKING:
    from llme_dask.result.reader import Result

_SHOWN = 3


@click.command("translate")
@click.argument("folder", metavar="DIR")
@click.argument("word", required=False)
@click.option("--from", "source", metavar="LANGUAGE", help="The word's language; by default the result's first.")
@click.option("--to", "target", metavar="LANGUAGE", help="The language to translate into, if there is a choice.")
@click.option("-n", type=click.IntRange(1), default=5, show_default=True, help="How many candidates to list.")
@click.option("--words", metavar="FILE", help="Translate each line of this file, and print tab-separated rows.")
@click.option("--encoding", default="utf-8", show_default=True, help="The text encoding of that file.")
def command(
    folder: str, word: str | None, source: str | None, target: str | None, n: int, words: str | None, encoding: str
) -> None:
    """List a word's likeliest translations, best first.

    The vector of an unknown word is guessed from the words that it resembles, with a warning.
    """
    from llme_dask.result.summary import printable
    from llme_dask.result.translation import Translator

    if (word is None) == (words is None):
        raise click.UsageError("give a word, or a file of them as --words FILE")
    given, wanted = _open_languages(folder, source, target)
    lines = _read_lines(words, encoding) if words else [str(word)]
    asked = [line.strip() for line in lines if line.strip()]
    found = [candidates.best(n) for candidates in Translator(given, wanted).candidates(asked, n)]
    if not words and not any(found):
        raise LlmeError(f"{word!r} has no vector in {given.language}, and no word resembles it")
    _warn_of_unknown(asked, given)
    for each, candidates in zip(asked, found, strict=True):
        first_cell = f"{printable(each)}\t" if words else ""
        for other, score in candidates:
            click.echo(f"{first_cell}{printable(other)}\t{score:.3f}")
        if not candidates:
            click.echo(f"{first_cell}\t")


def _open_languages(folder: str, source: str | None, target: str | None) -> tuple["Result", "Result"]:
    from llme_dask.result.reader import load

    first = load(folder)
    if len(first.languages) < 2:
        raise LlmeError(f"{folder} has only one language; docs/languages.md says how to add another")
    given = load(first.folder.url, language=source, case_fallback=True)
    others = [code for code in first.languages if code != given.language]
    if not target and len(others) > 1:
        raise LlmeError(f"give --to, with one of {', '.join(others)}")
    wanted = first.in_language(target or others[0])
    if wanted.language == given.language:
        raise LlmeError(f"--from and --to are both {given.language}; `llme similar` lists a word's neighbours")
    return given, wanted


def _read_lines(location: str, encoding: str) -> list[str]:
    from llme_dask.config.source import as_source
    from llme_dask.formats.tables.word_lists import read_word_list

    checked = as_source({"path": location, "encoding": encoding})
    return read_word_list(location, checked.encoding)


def _warn_of_unknown(asked: list[str], given: "Result") -> None:
    unknown = [word for word in asked if word not in given]
    if not unknown:
        return
    shown = ", ".join(map(repr, unknown[:_SHOWN]))
    if len(unknown) > _SHOWN:
        shown += f" and {len(unknown) - _SHOWN:,} more"
    log.warning(f"{given.language} lacks {shown}; any candidates are guessed from near spellings")
