"""Finds fields in nested records, as JSON and Parquet have them, and takes the text out of one."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from llme_dask.errors import LlmeError
from llme_dask.formats.cells import plain_name

# The keys that lead to a field. A list on the way is taken whole, unless the next step is an item's number.
FieldPath = tuple[str, ...]
# Each field that has no fields inside it, with the values that some records hold there.
Fields = dict[FieldPath, list[Any]]
_SURROGATE = re.compile("[\ud800-\udfff]")


def fields_of(records: Iterable[Any]) -> Fields:
    """The fields of these records, the outermost first."""
    fields: Fields = defaultdict(list)
    for record in records:
        for path, value in _leaves(record, ()):
            fields[path].append(value)
    parents = {path[:length] for path in fields for length in range(len(path))}
    # A field that is null in one record may have fields inside it in the next.
    paths = [path for path in fields if path not in parents or any(value is not None for value in fields[path])]
    return {path: fields[path] for path in sorted(paths, key=len)}


def name_of(path: FieldPath) -> str:
    return ".".join(path)


def paths_in(fields: Fields) -> list[FieldPath]:
    """The path of every field, and of every field that holds others."""
    paths = dict.fromkeys(path[:length] for path in fields for length in range(1, len(path) + 1))
    return sorted(paths, key=len)


def find_paths(fields: Fields, wanted: str) -> list[FieldPath]:
    """The fields that a name such as `reply.body`, or just `body`, may mean. Letter case matters only to choose."""
    paths = paths_in(fields)
    plain = plain_name(wanted) or wanted
    return (
        [path for path in paths if name_of(path) == wanted]
        or [path for path in paths if plain_name(name_of(path)) == plain]
        or [path for path in paths if plain_name(path[-1]) == plain]
    )


def split_items(wanted: str) -> tuple[str, dict[int, str]]:
    """`turns.0.text` or `turns[0].text` as `turns.text`, and each item's number by its place in the path."""
    steps = re.sub(r"\[(\d+)\]", r".\1", wanted).split(".")
    items = {place: step for place, step in enumerate(steps) if step.isdecimal()}
    return ".".join(step for step in steps if not step.isdecimal()), items


def text_at(record: Any, path: FieldPath) -> str | None:
    """The text in a field, or None if the record has none there. The items of a list get a line each."""
    if len(path) == 1 and isinstance(record, dict) and isinstance(record.get(path[0]), str):
        return valid_unicode(record[path[0]])
    texts = [_as_text(value) for value in _values_at(record, path)]
    return "\n".join(texts) if texts else None


def valid_unicode(text: str) -> str:
    """JSON can hold half of an emoji, where a text was cut. That half becomes U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)


def _leaves(value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    if isinstance(value, tuple):  # an entry of a Parquet map
        yield from _leaves(value[1], (*path, str(value[0])))
    elif isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _leaves(inner, (*path, key))
    elif isinstance(value, list) and value:
        for item in value:
            yield from _leaves(item, path)
    else:
        yield path, None if isinstance(value, dict | list) else value


def _values_at(value: Any, path: FieldPath) -> list[Any]:
    if isinstance(value, tuple):
        value = {str(value[0]): value[1]}
    if isinstance(value, list):
        if path and path[0].isdecimal():
            item = int(path[0])
            return _values_at(value[item], path[1:]) if item < len(value) else []
        return [inner for item in value for inner in _values_at(item, path)]
    if path:
        return _values_at(value.get(path[0]), path[1:]) if isinstance(value, dict) else []
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))
    return [] if is_missing else [value]


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        raise LlmeError("the field holds further fields here, where a text is expected")
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise LlmeError("the field holds bytes that are not UTF-8 text") from None
    return valid_unicode(str(value))
