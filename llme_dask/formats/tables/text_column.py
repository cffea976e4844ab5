"""Chooses the column of a table, or the field of a record, that holds the texts."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from llme_dask.errors import LlmeError
from llme_dask.formats.cells import finite_number, plain_name
from llme_dask.formats.columns import names_an_id
from llme_dask.formats.rows import shown
from llme_dask.formats.tables.nested import FieldPath, Fields, find_paths, name_of, paths_in, split_items
from llme_dask.formats.tables.reader import Table, headed

_TEXT_NAMES = ("text", "texts", "sentence", "content", "body", "message", "comment")


class TextColumn(NamedTuple):
    """What the user asked for."""

    name: str | None  # None stands for any of the usual names
    private: bool  # The texts are the `--texts` of a run, whose messages are logged and so must quote no cell.

    def places(self, names: list[str]) -> list[int]:
        """The column's place, if these cells are a header that has it."""
        if not self.name:
            return headed(_TEXT_NAMES)(names)
        if self.name in names:
            return [names.index(self.name)]
        return headed(re.escape(plain_name(self.name) or self.name))(names)

    def place_in(self, table: Table) -> int:
        """The column's place in a table that was opened with `places` as its shape's columns."""
        if table.header is None:
            if not table.sample:
                raise LlmeError(f"{table.name} has no texts")
            raise self._missing(table.name, table.sample[0].cells, "header with a column")
        line, names = table.header
        (place,) = self.places(names)
        if not self.name and _may_be_data(names, place, [row.cells for row in table.sample]):
            cause = "this line holds a number and looks like the rows below it, so the file may have no header"
            raise table.fault(line, f"{cause}; if the line is the header, name the column of texts with {self._flag}")
        if names.count(names[place]) > 1:
            raise table.fault(line, f"two columns are called {shown(names[place])}; rename the one that is not wanted")
        return place

    def path_in(self, file: str, fields: Fields) -> FieldPath:
        """The field's path in the records of a file."""
        path = _named_path(fields, self.name) if self.name else _likely_path(fields)
        if path is None:
            with_text = [name_of(path) for path, values in fields.items() if path and _has_strings(values)]
            raise self._missing(file, with_text, "single field of texts called")
        return path

    @property
    def _flag(self) -> str:
        return "--texts-column" if self.private else "--column"

    def _missing(self, file: str, names: list[str], what: str) -> LlmeError:
        message = f"{file}: it has no {what} {self.name or 'text'!r}; name one with {self._flag}"
        if self.private:
            return LlmeError(message)
        listed = ", ".join(map(shown, names[:12])) or "none with text"
        return LlmeError(f"{message}. Its columns are: {listed}")


def _may_be_data(names: list[str], place: int, rows: list[list[str]]) -> bool:
    """Whether a row such as `2,text,thanks` may be data in which a cell happens to be `text`. `text,2023` is not."""
    if all(finite_number(name) is None for name in names):
        return False
    columns = [[cells[column] for cells in rows if column < len(cells)] for column in range(len(names))]
    words = [_count_words(cells) for cells in columns]
    for name, cells, count in zip(names, columns, words, strict=True):
        is_name_above_numbers = finite_number(name) is None and any(cells) and count == 0
        if is_name_above_numbers:
            return False
    return any(count >= words[place] for column, count in enumerate(words) if column != place and count)


def _named_path(fields: Fields, name: str) -> FieldPath | None:
    paths = find_paths(fields, name)
    items: dict[int, str] = {}
    if not paths:
        name, items = split_items(name)
        paths = find_paths(fields, name)
    inner = _text_inside(fields, paths[0]) if len(paths) == 1 else None
    if inner is None:
        return None
    steps = list(inner)
    for place, item in items.items():
        steps.insert(place, item)
    return tuple(steps)


def _likely_path(fields: Fields) -> FieldPath | None:
    """The outermost field with one of the usual names, or else the only field of strings."""
    named = [path for path in paths_in(fields) if plain_name(path[-1]) in _TEXT_NAMES]
    usable = [path for path in named if not _holds_only_numbers(fields, path)]
    if not usable:
        with_strings = [path for path, values in fields.items() if _has_strings(values)]
        has_other_text = any(plain_name(name_of(path)) == "text" for path in named)
        is_clear = len(with_strings) == 1 and not has_other_text and not names_an_id(name_of(with_strings[0]))
        return with_strings[0] if is_clear else None
    best = min(map(_preference, usable))
    chosen = [path for path in usable if _preference(path) == best]
    path = _text_inside(fields, chosen[0]) if len(chosen) == 1 else None
    if path is None or len(chosen[0]) == 1:
        return path
    # A nested `text` may be a mere detail, as in a tweet's `hashtags.text`.
    words = {other: _count_words(values) for other, values in fields.items()}
    return path if words[path] == max(words.values()) else None


def _preference(path: FieldPath) -> tuple[int, int]:
    return len(path), _TEXT_NAMES.index(plain_name(path[-1]))


def _text_inside(fields: Fields, path: FieldPath) -> FieldPath | None:
    """The path itself if the field holds no others, or else the one among them that holds the text."""
    inside = {other[len(path) :]: values for other, values in fields.items() if other[: len(path)] == path}
    if () in inside:
        return path
    inner = _likely_path(inside)
    return None if inner is None else path + inner


def _holds_only_numbers(fields: Fields, path: FieldPath) -> bool:
    values = [value for other in fields if other[: len(path)] == path for value in fields[other] if value is not None]
    return bool(values) and all(isinstance(value, int | float) for value in values)


def _has_strings(values: list[Any]) -> bool:
    return any(isinstance(value, str) for value in values)


def _count_words(values: Iterable[Any]) -> int:
    return sum(len(value.split()) for value in values if isinstance(value, str) and finite_number(value) is None)
