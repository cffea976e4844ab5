"""Splits running text into the tokens of a table's words."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, groupby, pairwise

import numpy as np

from llme_dask.result.spelling import DOTLESS_I, closest_spellings, fold, has_dotless_i, is_unspaced, key_of_folded

# An exported model's tokenizer applies these patterns too, so they keep to what both kinds of regex read.
NEGATIONS = {
    r"\bwon't\b": "will not",
    r"\bcan't\b": "can not",
    r"\bshan't\b": "shall not",
    r"\bain't\b": "is not",
    r"(?<=[a-z])n't\b": " not",
}
ZERO_WIDTH_SPACE = "\u200b"
_MOST_PIECES = 9
_WORD = re.compile(r"[\w\u0300-\u036f]+")
_DOTLESS_CAPITAL = re.compile("I(?!\u0307)")


def spelt_out(folded: str) -> str:
    """`won't` as `will not`, which splitting at the apostrophe would make `won`."""
    if "n't" in folded:
        for pattern, words in NEGATIONS.items():
            folded = re.sub(pattern, words, folded)
    return folded


def is_word_character(character: str) -> bool:
    return character == "_" or unicodedata.category(character)[0] in "LMN"


def has_unspaced_script(text: str) -> bool:
    return not text.isascii() and any(map(is_unspaced, text))


def split_pieces(text: str) -> list[str]:
    """Each run of letters, digits and underscores, and each other character."""
    if text.isalnum():
        return [text]
    pieces = []
    for is_word, run in groupby(text, is_word_character):
        if is_word:
            pieces.append("".join(run))
        else:
            pieces.extend(run)
    return pieces


def split_units(piece: str) -> list[str]:
    """Cut a piece wherever a word may end: around each letter of an unspaced script, which keeps its marks."""
    starts = []
    after_unspaced = False
    for place, character in enumerate(piece):
        if place > 0 and unicodedata.category(character)[0] == "M":
            continue
        if place == 0 or after_unspaced or is_unspaced(character):
            starts.append(place)
        after_unspaced = is_unspaced(character)
    return [piece[start:stop] for start, stop in pairwise([*starts, len(piece)])]


def is_token(word: str) -> bool:
    """Whether a folded word can be a token: one piece, or pieces joined as in `top-up` and `c++`, but not `card.`."""
    if word.isalnum():
        return True
    pieces = split_pieces(word)
    if spelt_out(word).split() != [word] or len(pieces) > _MOST_PIECES:
        return False
    ends_as_a_word = is_word_character(word[-1]) or word[-1] in "+#"
    return len(pieces) == 1 or (is_word_character(word[0]) and ends_as_a_word)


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
        language: str | None = None,
    ) -> None:
        self.words = words
        self.take = take
        self.ranks = ranks
        self.has_dotless_i = has_dotless_i(language)
        self.row_of: dict[str, int] = {}  # in order of frequency; the lower-case spelling if there is one
        self._spellings: dict[str, tuple[int, ...]] = {}  # only for the words that have several
        if rows is None:
            rows = np.argsort(ranks, kind="stable")
        for row in rows.tolist():
            word = words[row]
            folded = fold(word)
            if folded == word:
                folded = word  # keep one string in memory, not two equal ones
            earlier = self.row_of.setdefault(folded, row)
            if earlier != row:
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
        groups = self._spellings.values()
        rows[list(chain.from_iterable(groups))] = [group[0] for group in groups for _ in group]
        return rows

    def rows_of(self, tokens: Sequence[str]) -> np.ndarray:
        """The row of each known token's commonest spelling."""
        return np.array([self.spellings(token)[0] for token in tokens], np.int64)

    def fold(self, text: str) -> str:
        """Fold a text by the case rules of the vocabulary's language."""
        if self.has_dotless_i and "I" in text:
            text = _WORD.sub(self._with_dotless_i, text)
        return fold(text)

    def find(self, folded: str) -> str | None:
        """The known word with this spelling, or else the closest that has its key. The commonest wins a draw."""
        if folded in self.row_of:
            return folded
        key = key_of_folded(folded)
        others = self._words_by_key.get(key, ())
        if not others:
            return key if key in self.row_of else None
        closest = closest_spellings(folded, [key, *others] if key in self.row_of else others)
        return min(closest, key=lambda word: self.ranks[self.spellings(word)[0]])

    def tokenize(self, text: str) -> list[str]:
        """A text's tokens. A known one is spelt as in `row_of`, and an unknown one is only folded."""
        if ZERO_WIDTH_SPACE in text:
            return list(chain.from_iterable(map(self._tokenize_at_zero_width_spaces, text.split())))
        tokens = []
        for chunk in spelt_out(self.fold(text)).split():
            if chunk.isalnum() and chunk in self.row_of:
                tokens.append(chunk)
            else:
                tokens += self._join_compounds(self.split_words(chunk))
        return tokens

    def split_words(self, folded: str) -> list[str]:
        """A chunk's words and signs. A run of an unspaced script is split into the longest known words."""
        words: list[str] = []
        for piece in split_pieces(folded):
            if has_unspaced_script(piece) and self.find(piece) is None:
                words += self._longest_words(piece)
            else:
                words.append(piece)
        return words

    def known_parts(self, folded: str) -> list[str]:
        """The words that a phrase or compound is made of. A plain word has none."""
        chunks = spelt_out(folded).replace("_", " ").split()
        parts = [part for chunk in chunks for part in split_pieces(chunk)]
        if parts == [folded]:
            return []
        return [part for part in parts if part in self.row_of]

    @cached_property
    def _words_by_key(self) -> dict[str, tuple[str, ...]]:
        """Only the words that differ from their key, since `row_of` finds the others."""
        words: dict[str, tuple[str, ...]] = {}
        for word in self.row_of:
            if not word.isascii():
                key = key_of_folded(word)
                if key != word:
                    words[key] = (*words.get(key, ()), word)
        return words

    @cached_property
    def _longest_lengths(self) -> dict[str, int]:
        """For two characters, the length of the longest word of an unspaced script that starts with them."""
        lengths: dict[str, int] = {}
        for word in filter(has_unspaced_script, self.row_of):
            lengths[word[:2]] = max(len(word), lengths.get(word[:2], 0))
        return lengths

    def _with_dotless_i(self, match: re.Match[str]) -> str:
        """A word that is known just as it is written, such as a foreign name, keeps its `I`."""
        word = match[0]
        folded = fold(word)
        if folded in self.row_of and any(self.words[row] == word for row in self.spellings(folded)):
            return word
        return _DOTLESS_CAPITAL.sub(DOTLESS_I, word)

    def _tokenize_at_zero_width_spaces(self, chunk: str) -> list[str]:
        """Unspaced scripts put one between words. In others it may only allow a line to break inside a word."""
        apart = self.tokenize(chunk.replace(ZERO_WIDTH_SPACE, " "))
        if has_unspaced_script(chunk):
            return apart
        joined = self.tokenize(chunk.replace(ZERO_WIDTH_SPACE, ""))
        return min(joined, apart, key=lambda tokens: sum(token not in self.row_of for token in tokens))

    def _longest_words(self, piece: str) -> Iterator[str]:
        """From left to right, the longest known word at each place, or one unit where no word starts."""
        bounds = list(accumulate(map(len, split_units(piece)), initial=0))
        next_bound = dict(pairwise(bounds))
        start = 0
        while start < len(piece):
            shortest = next_bound[start]
            stop = min(len(piece), start + self._longest_lengths.get(piece[start : start + 2], 0))
            while stop > shortest:
                is_bound = stop == len(piece) or stop in next_bound
                if is_bound and piece[start:stop] in self.row_of:
                    break
                stop -= 1
            stop = max(stop, shortest)
            yield piece[start:stop]
            start = stop

    def _join_compounds(self, pieces: list[str]) -> Iterator[str]:
        """Look each piece up, joined to those after it for as long as they spell a known compound."""
        start = 0
        while start < len(pieces):
            token, start = self._longest_compound(pieces, start)
            yield token

    def _longest_compound(self, pieces: list[str], start: int) -> tuple[str, int]:
        """The token that starts at this piece, and the place of the piece after it."""
        sign_follows = start + 1 < len(pieces) and not is_word_character(pieces[start + 1][0])
        if sign_follows:
            for stop in range(min(len(pieces), start + _MOST_PIECES), start + 1, -1):
                compound = self.find("".join(pieces[start:stop]))
                if compound and is_token(compound) and not _ends_inside_a_word(pieces, stop):
                    return compound, stop
        return self.find(pieces[start]) or pieces[start], start + 1


def _ends_inside_a_word(pieces: list[str], stop: int) -> bool:
    """Whether a compound that ends before this piece would be followed by more letters, as `c#` is in `c#m`."""
    if stop == len(pieces):
        return False
    following = pieces[stop][0]
    return is_word_character(following) and not is_unspaced(following) and not is_unspaced(pieces[stop - 1][-1])
