"""Undoes what a program did to every word that it wrote."""

import base64
import re
from collections.abc import Callable

from llme_dask.errors import LlmeError
from llme_dask.formats.readers.fields import Spaced, Style, is_float_id

_BASE64 = re.compile(r"B64:((?:[A-Za-z\d+/]{4})*(?:[A-Za-z\d+/]{2}==|[A-Za-z\d+/]{3}=)?)", re.ASCII)
_SINGLE_QUOTED = re.compile("'.+'")
_R_QUOTED = re.compile(r'"((?:[^"\\]|\\.)+)"')


def find_unescape(style: Style, rows: list[str], has_count: bool) -> Callable[[str], str] | None:
    """How to undo Deeplearning4j's Base64, R's or Python's quotes, or the `.0` of a float, if every word has them."""
    try:
        words = [style.split(line)[0] for line in rows]
    except LlmeError:
        return None
    if not words:
        return None
    if not has_count and len(words) > 1 and all(map(_SINGLE_QUOTED.fullmatch, words)):
        return _from_single_quotes
    if not isinstance(style, Spaced):
        return _from_float if all(is_float_id(word) for word in words if word) else None
    if all(map(_BASE64.fullmatch, words)):
        return _from_base64
    if not has_count and all(map(_R_QUOTED.fullmatch, words)):
        return _from_r_quotes
    return None


def _from_single_quotes(word: str) -> str:
    return word[1:-1] if _SINGLE_QUOTED.fullmatch(word) else word


def _from_base64(word: str) -> str:
    match = _BASE64.fullmatch(word)
    return base64.b64decode(match[1]).decode(errors="replace") if match else word


def _from_float(word: str) -> str:
    return word.strip().rstrip("0")[:-1] if is_float_id(word) else word


def _from_r_quotes(word: str) -> str:
    return word[1:-1].replace('\\"', '"') if len(word) > 1 and word[0] == word[-1] == '"' else word
