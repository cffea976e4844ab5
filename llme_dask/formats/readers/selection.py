"""Checks each row that a reader yields, and applies the source's options to it."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.rows import MAX_DROPPED_ROWS, MAX_WORD, Notices, Position, Rows, check_filler, composed, shown
from llme_dask.formats.tables.word_lists import read_word_list

_PHRASE = re.compile(r"[^ _][ _]++[^ _]")


def duplicates_warning(source: Source) -> str:
    return f"duplicate words{' in lower case' if source.lowercase else ''} were dropped, and the first kept"


class Selection:
    """Picks the wanted rows: unique words, with vectors that are finite and not zero. See `read_batches` for the flags.

    With `max_seen`, it forgets the words that it has seen each time they pass that number, unless `first` needs them.
    """

    def __init__(
        self, source: Source, notices: Notices, max_seen: int = 0, *, compose: bool = False, every_row: bool = False
    ) -> None:
        self._source = source
        self._notices = notices
        self._max_seen = 0 if source.first else max_seen
        self._compose = compose
        self._every_row = every_row
        self._kept = 0
        self._dropped = 0
        self.seen: set[str] = set()
        self._wanted: set[str] | None = None
        if source.keep:
            # A listed word with spaces around it stands for itself and for the bare word.
            listed = (word.lower() if source.lowercase else word for word in read_word_list(source.keep, "utf-8"))
            self._wanted = {
                spelling for word in map(composed, listed) for spelling in (word, word.strip(" \t")) if spelling
            }

    def of(self, blocks: Iterable[Rows], position: Position) -> Iterator[Rows]:
        """Yield the wanted rows of `blocks` in float32, and count all rows in `position`."""
        for rows in blocks:
            position.rows += len(rows.words)
            if self._max_seen and len(self.seen) > self._max_seen:
                self.seen.clear()
            taken, fault = self._take(rows)
            if taken.words:
                self._kept += len(taken.words)
                yield taken
            if fault:
                raise LlmeError(fault)
            if self._kept == self._source.first:
                return

    def finish(self, rows_read: int, kept: int, words: Iterable[str]) -> None:
        """Refuse a source of which no row was `kept`, and note the words of a `keep` list that its `words` lack."""
        if not kept:
            raise LlmeError(
                f"none of its {rows_read:,} rows is left: each is all zero, has no word, or is excluded by the options"
                if rows_read
                else "the file holds no vectors"
            )
        if self._wanted and kept != self._source.first:
            found = {composed(word).strip(" \t") for word in words}
            absent = {word.strip(" \t") for word in self._wanted} - found - {""}
            if absent:
                kind = "words of the --keep list that it does not have"
                self._notices.add(kind, shown(min(absent)), count=len(absent))

    def _take(self, rows: Rows) -> tuple[Rows, str | None]:
        """The wanted rows above the first fault, and that fault."""
        with np.errstate(over="ignore", invalid="ignore"):
            vectors = np.ascontiguousarray(rows.vectors, np.float32)
            finite = np.all(np.isfinite(vectors), axis=1)
            non_zero = np.any(vectors, axis=1)
        if finite.all() and non_zero.all() and self._accept_all(rows.words):
            return rows._replace(vectors=vectors), None
        words = []
        kept = []
        fault = None
        for row, (spelling, is_finite, has_value) in enumerate(zip(rows.words, finite, non_zero, strict=True)):
            if len(spelling) > MAX_WORD:
                place = f"{rows.unit} {rows.places[row]}"
                fault = f"{place}: the word is longer than the limit of {MAX_WORD:,} characters"
                break
            if not is_finite:
                place = f"{rows.unit} {rows.places[row]}"
                fault = f"{place}: a value of {shown(spelling)} is not a finite number in float32"
                break
            word = self._respelt(spelling)
            if word is None:
                continue
            if self._every_row or (word and has_value and word not in self.seen):
                self.seen.add(word)
                words.append(word)
                kept.append(row)
                if self._kept + len(words) == self._source.first:
                    break
            else:
                self._notices.add(self._why_dropped(word, has_value), shown(spelling), (rows.unit, rows.places[row]))
                self._dropped += 1
                check_filler(self._dropped, self._kept + len(words), MAX_DROPPED_ROWS, "repeated or empty rows")
        return Rows(words, vectors[kept], [rows.places[row] for row in kept], rows.unit), fault

    def _accept_all(self, words: list[str]) -> bool:
        """Take the words as they are, if no option or rule touches any of them. Most blocks end here."""
        source = self._source
        if source.strip_prefix or source.lowercase or source.drop_phrases or source.keep:
            return False
        if source.first and self._kept + len(words) > source.first:
            return False
        new = set(words)
        if len(new) < len(words) or "" in new or max(map(len, new), default=0) > MAX_WORD or self.seen & new:
            return False
        if self._compose and any(not word.isascii() and composed(word) != word for word in words):
            return False
        self.seen |= new
        return True

    def _respelt(self, word: str) -> str | None:
        """The word as the options spell it, or None if they exclude it."""
        source = self._source
        if source.strip_prefix:
            if not word.startswith(source.strip_prefix):
                self._notices.add(f"words without the prefix {source.strip_prefix!r} stay as they are", shown(word))
            word = word.removeprefix(source.strip_prefix)
        if source.lowercase:
            word = word.lower()
        normal = composed(word)
        if (source.drop_phrases and _PHRASE.search(word)) or (self._wanted is not None and normal not in self._wanted):
            return None
        return normal if self._compose else word

    def _why_dropped(self, word: str, non_zero: bool) -> str:
        if not word:
            return "rows with no word were dropped"
        return duplicates_warning(self._source) if non_zero else "all-zero vectors were dropped"
