"""Checks each row that a reader yields, and applies the source's options to it."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.rows import MAX_WORD, Batch, Notices, Rows, shown
from llme_dask.formats.word_lists import read_word_list

_PHRASE = re.compile(r"[^ _][ _]++[^ _]")


def select(blocks: Iterable[Rows], source: Source, notices: Notices) -> Iterator[Batch]:
    """Yield the wanted rows: unique words, with vectors that are finite and not zero."""
    selection = _Selection(source, notices)
    rows_read = 0
    for rows in blocks:
        rows_read += len(rows.words)
        if (batch := selection.take(rows)).words:
            yield batch
        if len(selection.seen) == source.first:
            return
    if not selection.seen:
        raise LlmeError(
            f"none of its {rows_read:,} rows is left: each is all zero, has no word, or is excluded by the options"
            if rows_read
            else "the file holds no vectors"
        )
    if selection.wanted and (absent := selection.wanted - selection.seen):
        notices.add("words of the --keep list that it does not have", shown(min(absent)), count=len(absent))


class _Selection:
    def __init__(self, source: Source, notices: Notices) -> None:
        self.source, self.notices = source, notices
        self.seen: set[str] = set()
        self.wanted: set[str] | None = None
        if source.keep:
            listed = read_word_list(source.keep, "utf-8")
            self.wanted = {word.lower() if source.lowercase else word for word in listed if word}

    def take(self, rows: Rows) -> Batch:
        with np.errstate(over="ignore"):
            vectors = np.ascontiguousarray(rows.vectors, np.float32)
        finite, non_zero = list(np.all(np.isfinite(vectors), axis=1)), list(np.any(vectors, axis=1))
        words, kept = [], []
        for row, spelling in enumerate(rows.words):
            if len(spelling) > MAX_WORD:
                place = f"{rows.unit} {rows.places[row]}"
                raise LlmeError(f"{place}: the word is longer than the limit of {MAX_WORD:,} characters")
            if not finite[row]:
                place = f"{rows.unit} {rows.places[row]}"
                raise LlmeError(f"{place}: a value of {shown(spelling)} is not a finite number in float32")
            if (word := self._respelt(spelling)) is None:
                continue
            if word and non_zero[row] and word not in self.seen:
                self.seen.add(word)
                words.append(word)
                kept.append(row)
                if len(self.seen) == self.source.first:
                    break
            else:
                example = f"{shown(spelling)} at {rows.unit} {rows.places[row]}"
                self.notices.add(self._why_dropped(word, non_zero[row]), example)
        return Batch(words, vectors if len(kept) == len(vectors) else vectors[kept])

    def _respelt(self, word: str) -> str | None:
        """The word as the options spell it, or None if they exclude it."""
        source = self.source
        if source.strip_prefix:
            if not word.startswith(source.strip_prefix):
                self.notices.add(f"words without the prefix {source.strip_prefix!r} stay as they are", shown(word))
            word = word.removeprefix(source.strip_prefix)
        if source.lowercase:
            word = word.lower()
        if (source.drop_phrases and _PHRASE.search(word)) or (self.wanted is not None and word not in self.wanted):
            return None
        return word

    def _why_dropped(self, word: str, non_zero: bool) -> str:
        if not word:
            return "rows with no word were dropped"
        if not non_zero:
            return "all-zero vectors were dropped"
        return f"duplicate words{' in lower case' if self.source.lowercase else ''} were dropped, and the first kept"
