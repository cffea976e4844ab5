"""Reads a WordNet database folder, in Princeton's own format, as links between words."""

import re
from collections.abc import Callable, Iterator
from itertools import combinations, product
from typing import NamedTuple, TypeVar

from llme_dask.errors import LlmeError
from llme_dask.formats.containers.lines import read_lines
from llme_dask.formats.containers.transport import exists

Link = tuple[str, str, float]
_Entry = TypeVar("_Entry")
_PARTS_OF_SPEECH = ("noun", "verb", "adj", "adv")
_ANTONYM = "!"
# Hypernym, similar to, derived form, pertainym, see also and verb group. Inverses would only repeat them.
_FOLLOWED = {"@", "&", "+", "\\", "^", "$", _ANTONYM}


class _Synset(NamedTuple):
    words: list[str]
    pointers: list[tuple[str, str, int, int]]  # symbol, synset, and the two words' numbers, or 0 for all


def wordnet_files(folder: str) -> list[str]:
    return _files(folder, "data") + _files(folder, "index")


def read_wordnet(folder: str) -> Iterator[Link]:
    """Yield each link once. One between the m-th sense of a word and the n-th of another has the weight 1 / √(m n).

    Names, which WordNet spells with a capital, are left out: two cities are not interchangeable.
    """
    synsets = dict(_entries(folder, "data", _parse_synset))
    senses = dict(_entries(folder, "index", _parse_senses))

    def rank_of(word: str, key: str) -> int:
        return senses.get(word + key[-1], {}).get(key, 1)

    weights: dict[tuple[str, str, bool], float] = {}
    for key in synsets:
        for symbol, other_key, first, second in _pairs_of(key, synsets):
            if first != second and first.islower() and second.islower():
                is_opposite = symbol == _ANTONYM
                link = (min(first, second), max(first, second), is_opposite)
                rank = rank_of(first, key) * rank_of(second, other_key)
                weights[link] = max(weights.get(link, 0), rank**-0.5)
    for (first, second, is_opposite), weight in weights.items():
        yield first, second, -1.0 if is_opposite else weight


def read_glosses(folder: str) -> Iterator[str]:
    """Yield each synset's definition, and then each of its examples."""
    for gloss in _entries(folder, "data", lambda line: line.partition("|")[2]):
        definition = gloss.partition('"')[0].strip(" ;:,").strip()
        yield from filter(None, [definition, *map(str.strip, re.findall(r'"([^"]+)"', gloss))])


def _pairs_of(key: str, synsets: dict[str, _Synset]) -> Iterator[tuple[str, str, str, str]]:
    """A synset's pairs of words, each after its pointer's symbol and the second word's synset."""
    words, pointers = synsets[key]
    yield from (("", key, first, second) for first, second in combinations(words, 2))
    for symbol, other_key, own, other in pointers:
        others = synsets[other_key].words if other_key in synsets else []
        # The words' numbers count from 1, and 0 stands for all.
        pairs = product(words[own - 1 : own], others[other - 1 : other]) if own else product(words, others)
        yield from ((symbol, other_key, first, second) for first, second in pairs)


def _files(folder: str, kind: str) -> list[str]:
    possible = [f"{folder.rstrip('/')}/{kind}.{part}" for part in _PARTS_OF_SPEECH]
    files = [file for file in possible if exists(file)]
    if kind == "data" and not files:
        raise LlmeError(f"{folder} is a folder without WordNet's data.noun; name a file in it")
    return files


def _entries(folder: str, kind: str, parse: Callable[[str], _Entry]) -> Iterator[_Entry]:
    for file in _files(folder, kind):
        for number, line in read_lines(file):
            if line.strip() and not line.startswith(" "):  # the licence is indented
                try:
                    yield parse(line)
                except (ValueError, IndexError):
                    raise LlmeError(f"{file}, line {number}: this is not WordNet's format") from None


def _parse_synset(line: str) -> tuple[str, _Synset]:
    fields = line.partition("|")[0].split()
    end = 4 + 2 * int(fields[3], 16)
    # An adjective may end in a marker of its position, such as `(a)`.
    synset = _Synset([word.partition("(")[0] for word in fields[4:end:2]], [])
    for start in range(end + 1, end + 1 + 4 * int(fields[end]), 4):
        symbol, offset, kind, words = fields[start : start + 4]
        if symbol in _FOLLOWED:
            synset.pointers.append((symbol, _key(offset, kind), int(words[:2], 16), int(words[2:], 16)))
    return _key(fields[0], fields[2]), synset


def _parse_senses(line: str) -> tuple[str, dict[str, int]]:
    """A word with its part of speech, and the rank of each of its synsets."""
    word, kind, count, *fields = line.split()
    return word + kind, {_key(offset, kind): rank for rank, offset in enumerate(fields[-int(count) :], 1)}


def _key(offset: str, kind: str) -> str:
    return offset + kind.replace("s", "a")
