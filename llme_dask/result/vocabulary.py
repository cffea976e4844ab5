"""Words as running text has them: without case, split at punctuation, and some far commoner than others."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain, groupby

import numpy as np

from llme_dask.result.spelling import fold

NEGATIONS = {
    r"\bwon't\b": "will not",
    r"\bcan't\b": "can not",
    r"\bshan't\b": "shall not",
    r"\bain't\b": "is not",
    r"(?<=[a-z])n't\b": " not",
}
_MOST_PIECES = 9


def spelt_out(folded: str) -> str:
    """`won't` as `will not`, which splitting at the apostrophe would make `won`."""
    if "n't" in folded:
        for pattern, words in NEGATIONS.items():
            folded = re.sub(pattern, words, folded)
    return folded


def is_word_character(character: str) -> bool:
    return character == "_" or unicodedata.category(character)[0] in "LMN"


def split_pieces(text: str) -> list[str]:
    """Each run of letters, digits and underscores, and each other character."""
    if text.isalnum():
        return [text]
    return [
        piece for is_word, run in groupby(text, is_word_character) for piece in (["".join(run)] if is_word else run)
    ]


def is_token(word: str) -> bool:
    """Whether a folded word can be a token: one piece, or pieces joined as in `top-up` and `c++`, but not `card.`."""
    if word.isalnum():
        return True
    pieces = split_pieces(word)
    if spelt_out(word).split() != [word] or len(pieces) > _MOST_PIECES:
        return False
    return len(pieces) == 1 or (is_word_character(word[0]) and (is_word_character(word[-1]) or word[-1] in "+#"))


class Vocabulary:
    """A table's words by their folded spellings.

    `take` gives the (n, dim) vectors of some rows. `ranks` gives each row's place by frequency, from 0. Only
    the `rows` count, commonest first; by default, all do.
    """

    def __init__(
        self,
        words: Sequence[str],
        take: Callable[[np.ndarray], np.ndarray],
        ranks: np.ndarray,
        rows: np.ndarray | None = None,
    ) -> None:
        self.words = words
        self.take = take
        self.ranks = ranks
        self.row_of: dict[str, int] = {}  # in order of frequency; the lower-case spelling if there is one
        self._spellings: dict[str, tuple[int, ...]] = {}  # only for the words that have several
        for row in (np.argsort(ranks, kind="stable") if rows is None else rows).tolist():
            word = words[row]
            folded = word if (folded := fold(word)) == word else folded  # one string, not two equal ones
            if (earlier := self.row_of.setdefault(folded, row)) != row:
                self._spellings[folded] = (*self._spellings.get(folded, (earlier,)), row)
                if folded == word:
                    self.row_of[word] = row

    def spellings(self, folded: str) -> tuple[int, ...]:
        """The rows of all the words that fold to this one, commonest first."""
        return self._spellings.get(folded) or (self.row_of[folded],)

    @cached_property
    def commonest_spellings(self) -> np.ndarray:
        """For each row, the row of its word's commonest spelling."""
        rows = np.arange(len(self.words), dtype=np.int32)
        rows[list(chain.from_iterable(self._spellings.values()))] = [
            spellings[0] for spellings in self._spellings.values() for _ in spellings
        ]
        return rows

    def rows_of(self, tokens: Sequence[str]) -> np.ndarray:
        """The row of each known token's commonest spelling."""
        return np.array([self.spellings(token)[0] for token in tokens], np.int64)

    def tokenize(self, text: str) -> list[str]:
        """Folded tokens. Pieces with no space between them stay joined for as long as they spell a known word."""
        tokens = []
        for pieces in map(split_pieces, spelt_out(fold(text)).split()):
            start = 0
            while start < len(pieces):
                stop = min(len(pieces), start + _MOST_PIECES)
                while stop > start + 1 and not self._joins(pieces, start, stop):
                    stop -= 1
                tokens.append("".join(pieces[start:stop]))
                start = stop
        return tokens

    def known_parts(self, folded: str) -> list[str]:
        """The words that a phrase or compound is made of. A plain word has none."""
        parts = [part for chunk in spelt_out(folded).replace("_", " ").split() for part in split_pieces(chunk)]
        return [] if parts == [folded] else [part for part in parts if part in self.row_of]

    def _joins(self, pieces: list[str], start: int, stop: int) -> bool:
        inside_a_word = stop < len(pieces) and is_word_character(pieces[stop][0])
        return (word := "".join(pieces[start:stop])) in self.row_of and is_token(word) and not inside_a_word
