"""Finds the rows of the word pairs that tie a language to others: a dictionary's, or those that are spelt alike."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llme_dask.config.languages import Dictionary
from llme_dask.errors import LlmeError, TransientError
from llme_dask.formats.tables.links import links_fingerprint, read_links
from llme_dask.partitions.union import Union, word_ranges
from llme_dask.partitions.vectors import Vectors
from llme_dask.store import key_of

MAX_LISTED = 500_000  # pairs in one dictionary
_SEARCHED_WORDS = 100_000  # of the first language, for spellings that the other has too
Pair = tuple[int, int]  # a row of the language that is tied already, and a row of the new one


class Space(NamedTuple):
    """A language's words and vectors."""

    language: str
    union: Union
    vectors: Vectors

    @property
    def key(self) -> str:
        return key_of(self.language, self.union.key, self.vectors.key)

    @property
    def is_ranked(self) -> bool:
        return any(self.union.overlap["frequency_order"])


class DictionaryTo(NamedTuple):
    """A dictionary between the new language and a `known` one, which is in the shared space already."""

    known: Space
    given: Dictionary
    encoding: str
    fingerprint: str

    @property
    def key(self) -> str:
        return key_of(self.known.key, self.fingerprint, self.given.source)


def listed_pairs(bridge: DictionaryTo, new: Space) -> tuple[list[Pair], int]:
    """The dictionary's pairs that both languages have, and how many it lists. Opposites are not translations."""
    listed = [
        pair[:2] for pair in islice(read_links(bridge.given.path, bridge.encoding), MAX_LISTED + 1) if pair[2] > 0
    ]
    if len(listed) > MAX_LISTED:
        raise LlmeError(f"{bridge.given.path} has more than {MAX_LISTED:,} pairs; keep those of the commonest words")
    if links_fingerprint(bridge.given.path, bridge.encoding) != bridge.fingerprint:
        raise TransientError(f"{bridge.given.path} changed while it was being read; run again")
    pairs = listed if bridge.given.source == bridge.known.language else [(second, first) for first, second in listed]
    old, own = (_rows_of({pair[side] for pair in pairs}, space) for side, space in enumerate([bridge.known, new]))
    return [(row, other) for word, meaning in pairs for row in old[word] for other in own[meaning]], len(pairs)


def _rows_of(words: set[str], space: Space) -> dict[str, list[int]]:
    """The rows that each word of a dictionary's column stands for.

    A column all in lower case says nothing about case, and a table's `haus` is only a rare slip for `Haus`. So it
    means the commonest spelling, or the first two if the table's order does not tell.
    """
    is_cased = any(word != word.lower() for word in words)
    spellings = defaultdict[str, dict[str, int]](dict)
    plain = dict(zip(words, _plain(pa.array(words, pa.string())).to_pylist(), strict=True))
    wanted = pa.array(set(plain.values()), pa.string())
    for span in word_ranges(space.union.count).values():
        offered = space.union.words(span).cast(pa.string())
        keys = _plain(offered)
        places = np.flatnonzero(pc.is_in(keys, wanted).to_numpy())
        for place, key, word in zip(
            places, keys.take(places).to_pylist(), offered.take(places).to_pylist(), strict=True
        ):
            spellings[key][word] = span.start + int(place)
    return {
        word: [found[word]] if is_cased and word in found else list(found.values())[: 1 if space.is_ranked else 2]
        for word, found in zip(plain, map(spellings.__getitem__, plain.values()), strict=True)
    }


def _plain(words: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.replace_substring(words, "_", " "))


def same_spellings(first: Space, new: Space) -> list[Pair]:
    """The first language's common words that the new one has too."""
    leading = first.union.words(slice(0, _SEARCHED_WORDS)).combine_chunks()
    pairs = list[Pair]()
    for span in word_ranges(new.union.count).values():
        rows = pc.index_in(new.union.words(span), leading).fill_null(-1).to_numpy()
        places = np.flatnonzero(rows >= 0)
        pairs += zip(rows[places].tolist(), (span.start + places).tolist(), strict=True)
    return pairs


def commonest(found: Iterable[tuple[Space, Sequence[Pair]]], new: Space, count: int) -> np.ndarray:
    """Up to `count` distinct rows of (number in `found`, tied row, new row), ordered by their rarer word."""
    rarity: dict[tuple[int, int, int], int] = {}
    for number, (tied, pairs) in enumerate(found):
        for row, other in pairs:
            rarity.setdefault((number, row, other), max(row * tied.is_ranked, other * new.is_ranked))
    return np.array(sorted(rarity, key=rarity.__getitem__)[:count], np.int64).reshape(-1, 3)
