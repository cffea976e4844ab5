"""Reads a WordNet database folder, in Princeton's own format, as links between words."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

from llme_dask.config.locations import without_secrets
from llme_dask.errors import LlmeError
from llme_dask.formats.containers.transport import exists
from llme_dask.formats.tables import read_lines

Link = tuple[str, str, float]
_FILES = ("data.noun", "data.verb", "data.adj", "data.adv")
# Hypernym, similar to, antonym. Each has an inverse pointer, and links hold both ways.
_WEIGHTS = {"@": 1.0, "&": 1.0, "!": -1.0}


class _Synset(NamedTuple):
    words: list[str]
    pointers: list[tuple[str, str, int, int]]  # symbol, synset, and the two words' numbers, or 0 for all


def wordnet_files(folder: str) -> list[str]:
    if files := [file for name in _FILES if exists(file := f"{folder.rstrip('/')}/{name}")]:
        return files
    raise LlmeError(f"{without_secrets(folder)} is a folder without WordNet's {_FILES[0]}; name a table of links in it")


def read_wordnet(folder: str) -> Iterator[Link]:
    """Yield each link once. Names, which WordNet spells with a capital, are left out: they are not interchangeable."""
    synsets = {key: synset for file in wordnet_files(folder) for key, synset in _read_synsets(file)}
    seen = set()
    for synset in synsets.values():
        for first, second, weight in _links_of(synset, synsets):
            link = min(first, second), max(first, second), weight
            if first != second and first.islower() and second.islower() and link not in seen:
                seen.add(link)
                yield link


def _links_of(synset: _Synset, synsets: dict[str, _Synset]) -> Iterator[Link]:
    yield from ((*pair, 1.0) for pair in combinations(synset.words, 2))
    for symbol, key, own, other in synset.pointers:
        others = synsets[key].words if key in synsets else []
        pairs = (
            product(synset.words[own - 1 : own], others[other - 1 : other]) if own else product(synset.words, others)
        )
        yield from ((*pair, _WEIGHTS[symbol]) for pair in pairs)


def _read_synsets(file: str) -> Iterator[tuple[str, _Synset]]:
    for number, line in read_lines(file):
        if line.strip() and not line.startswith(" "):  # the licence is indented
            try:
                yield _parse(line.partition("|")[0].split())
            except (ValueError, IndexError):
                raise LlmeError(f"{without_secrets(file)}, line {number}: this is not a WordNet synset") from None


def _parse(fields: list[str]) -> tuple[str, _Synset]:
    end = 4 + 2 * int(fields[3], 16)
    # An adjective may end in a marker of its position, such as `(a)`.
    synset = _Synset([word.partition("(")[0] for word in fields[4:end:2]], [])
    for start in range(end + 1, end + 1 + 4 * int(fields[end]), 4):
        symbol, offset, kind, words = fields[start : start + 4]
        if symbol in _WEIGHTS:
            synset.pointers.append((symbol, _key(offset, kind), int(words[:2], 16), int(words[2:], 16)))
    return _key(fields[0], fields[2]), synset


def _key(offset: str, kind: str) -> str:
    return offset + kind.replace("s", "a")
