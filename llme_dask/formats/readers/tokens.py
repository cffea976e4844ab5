"""The whole words in a tokenizer's vocabulary."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from llme_dask.errors import LlmeError

_RESERVED = re.compile(r"\[(unused\d+|PAD|UNK|CLS|SEP|MASK)\]")
# A byte-level tokenizer writes a printable byte as itself, and the others, in order, from U+0100 up.
_PRINTABLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + place): byte for place, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}


def whole_words(tokenizer: dict[str, Any], rows: int) -> list[tuple[int, str]]:
    """Each whole word of a `tokenizer.json` with its token number, without special tokens and bare markers.

    Added tokens are words as they stand. Those past the table's `rows` were added after training, and are left out.
    """
    vocabulary = tokenizer["model"]["vocab"]
    if isinstance(vocabulary, list):
        vocabulary = {token: number for number, (token, _) in enumerate(vocabulary)}
    added = {token["content"]: token for token in tokenizer.get("added_tokens", [])}
    word_of = _word_rule(tokenizer)
    words = [(int(number), word_of(token)) for token, number in vocabulary.items() if token not in added]
    for text, token in added.items():
        if not token["special"] and token["id"] < rows and not text.startswith("##"):
            words.append((int(token["id"]), text.replace("▁", " ").strip()))
    # U+FFFD marks a token that stops inside a character.
    return [(n, word) for n, word in words if word.strip() and "\ufffd" not in word and not _RESERVED.fullmatch(word)]


def wordpiece_tokenizer(content: bytes) -> dict[str, Any]:
    """The `tokenizer.json` that stands for the lines of a `vocab.txt`, which other kinds of tokenizer also write."""
    tokens = re.split(r"\r?\n", content.decode("utf-8-sig").rstrip("\r\n"))
    pieces = sum(token.startswith("##") for token in tokens)
    other_marks = sum(token.startswith(("▁", "Ġ")) or "@@" in token for token in tokens)
    if other_marks > pieces or not (pieces or "[UNK]" in tokens):
        raise LlmeError("its vocab.txt is not WordPiece; save the tokenizer as tokenizer.json, which says what it is")
    return {"model": {"vocab": {token: n for n, token in enumerate(tokens)}, "continuing_subword_prefix": "##"}}


def _word_rule(tokenizer: dict[str, Any]) -> Callable[[str], str]:
    """A function from a token to its word, or to "" for a piece of one."""
    model = tokenizer["model"]
    steps = {step["type"]: step for part in ("decoder", "pre_tokenizer") for step in _steps(tokenizer.get(part))}
    decode: Callable[[str], str] = str
    if "ByteLevel" in steps:
        decode = _from_byte_level
    if suffix := model.get("end_of_word_suffix"):
        return lambda token: decode(token.removesuffix(suffix)) if token.endswith(suffix) else ""
    # model2vec respells a vocabulary as Unigram and leaves the old decoder, so the decoder is the last thing to go by.
    marks_starts = steps.keys() & {"ByteLevel", "Metaspace", "ByteFallback"}
    by_decoder = None if marks_starts else steps.get("WordPiece", {}).get("prefix")
    prefix = model.get("continuing_subword_prefix") or by_decoder
    if prefix:
        return lambda token: "" if token.startswith(prefix) else token
    if "ByteLevel" in steps:
        return lambda token: decode(token[1:]) if token.startswith("Ġ") else ""
    if "Metaspace" in steps or "ByteFallback" in steps:
        marker = steps.get("Metaspace", {}).get("replacement", "▁")
        return lambda token: token[1:].replace(marker, " ") if token.startswith(marker) else ""
    if model.get("type") == "WordLevel":
        return str
    raise LlmeError("the tokenizer does not mark where words start, so its whole words cannot be told from pieces")


def _from_byte_level(token: str) -> str:
    return bytes(_BYTE_OF.get(character, 0xFF) for character in token).decode(errors="replace")


def _steps(part: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    if part:
        yield part
        for inner in part.get("decoders") or part.get("pretokenizers") or []:
            yield from _steps(inner)
