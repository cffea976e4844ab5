"""States `Vocabulary.tokenize` as a `tokenizer.json` of Hugging Face's tokenizers, as far as such a file can.

The file cannot look a token up twice. So its normaliser reduces every word to its key, and the words that share a key
with another are listed as added tokens, which are matched before the text is normalised.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llme_dask.result.spelling import (
    DOTLESS_I,
    INVISIBLE,
    SAME_CHARACTERS,
    TYPED_ALIKE,
    base_character,
    fold,
    is_optional_mark,
    is_unspaced,
)
from llme_dask.result.vocabulary import (
    NEGATIONS,
    ZERO_WIDTH_SPACE,
    Vocabulary,
    has_unspaced_script,
    split_pieces,
    split_units,
)

_UNKNOWN = "[UNK]"
_FEW_WORDS = 200  # so many words with case may each take a row for every way to write them
_LAST_LETTER = 0x33FFF  # no letter, mark or digit has a higher code point


class _Normaliser:
    """Reduces a text to its words' keys, but leaves the `kept` letters and accents as they are."""

    def __init__(self, alphabet: set[str], kept: set[str], has_dotless_i: bool) -> None:
        self._kept = kept
        self._has_dotless_i = has_dotless_i
        # Each replacement is a pass over every text, so there are none for scripts that the model lacks.
        letters = {_without_accents(letter, set()) for letter in alphabet} - {""}
        letters |= {letter for letter in (*TYPED_ALIKE, "ß", DOTLESS_I) if set(base_character(letter)) <= alphabet}
        letters = {letter for letter in letters - kept if not is_unspaced(letter)} | _digits_of_scripts(alphabet)
        bases = {letter: base_character(letter) for letter in sorted(letters)}
        self._letters = {letter: base for letter, base in bases.items() if base != letter}

    def __call__(self, text: str) -> str:
        """What the steps of `as_json` make of one word."""
        if self._has_dotless_i:
            text = text.replace("I", DOTLESS_I)
        return self.of_folded(fold(text))

    def of_folded(self, folded: str) -> str:
        if folded.isascii():
            return folded
        letters = "".join(_without_accents(each, self._kept) for each in folded if not is_optional_mark(each))
        return "".join(self._letters.get(letter, letter) for letter in letters)

    def as_json(self, unspaced: str) -> dict[str, Any]:
        """`unspaced` is a regex for one letter of an unspaced script."""
        steps = [
            _replace(f"{ZERO_WIDTH_SPACE}(?:(?={unspaced})|(?<={unspaced}.))", " "),
            _replace(INVISIBLE, ""),
            {"type": "NFKC"},
        ]
        if self._has_dotless_i:
            steps.append(_replace("I", DOTLESS_I))
        steps += [
            {"type": "Lowercase"},
            # Marks that are no part of a letter go first, and then the accents of letters.
            _replace(_character_class(is_optional_mark), ""),
            {"type": "NFD"},
            _replace(_character_class(lambda mark: is_optional_mark(mark) and mark not in self._kept), ""),
            {"type": "NFC"},
        ]
        replaced = defaultdict[str, str](str)
        for character, replacement in (SAME_CHARACTERS | self._letters).items():
            replaced[replacement] += character
        steps += [_replace(f"[{characters}]", replacement) for replacement, characters in replaced.items()]
        steps += [_replace(pattern, words) for pattern, words in NEGATIONS.items()]
        return {"type": "Sequence", "normalizers": steps}


def tokenizer_of(vocabulary: Vocabulary, tokens: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The content of `tokenizer.json`, and the token for each of its ids from 1. A token may have several ids."""
    alphabet = set("".join(tokens))
    normalise = _Normaliser(alphabet, set(), vocabulary.has_dotless_i)
    token_of = _tokens_by_key(tokens, normalise)
    ambiguous = [token for token in tokens if token_of.get(normalise.of_folded(token)) != token and token.islower()]
    few_are_ambiguous = len(ambiguous) <= _FEW_WORDS
    if not few_are_ambiguous:
        # Accents tell many of this language's words apart, and listing them in every case would swell the model.
        kept = set(unicodedata.normalize("NFD", "".join(ambiguous)))
        normalise = _Normaliser(alphabet, kept, vocabulary.has_dotless_i)
        token_of = _tokens_by_key(tokens, normalise)
    exceptions = _exceptions(vocabulary, tokens, token_of, normalise, in_every_case=few_are_ambiguous)

    ids = {spelling: number for number, spelling in enumerate([_UNKNOWN, *token_of, *exceptions])}
    added = [_added_token(key, ids[key], normalized=True) for key in token_of if _has_parts(key)]
    added += [_added_token(spelling, ids[spelling], normalized=False) for spelling in exceptions]
    unspaced = _character_class(is_unspaced)
    pieces = rf"{unspaced}\p{{M}}*|(?:(?!{unspaced})[\p{{L}}\p{{M}}\p{{N}}_])+|\S"
    content = {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": normalise.as_json(unspaced),
        "pre_tokenizer": {"type": "Split", "pattern": {"Regex": pieces}, "behavior": "Removed", "invert": True},
        "model": {"type": "WordLevel", "vocab": ids, "unk_token": _UNKNOWN},
    }
    return content, [*token_of.values(), *exceptions.values()]


def _tokens_by_key(tokens: Sequence[str], normalise: _Normaliser) -> dict[str, str]:
    """The token that each key stands for: the one that is spelt as the key, or else the commonest."""
    token_of: dict[str, str] = {}
    for token in tokens:
        key = normalise.of_folded(token)
        if key and (key == token or key not in token_of):
            token_of[key] = token
    return token_of


def _exceptions(
    vocabulary: Vocabulary, tokens: Sequence[str], token_of: dict[str, str], normalise: _Normaliser, in_every_case: bool
) -> dict[str, str]:
    """The spellings that the normaliser would take for another token, each with its own."""
    exceptions: dict[str, str] = {}
    doubtful = [token for token in tokens if not token.isascii() or (vocabulary.has_dotless_i and "i" in token)]
    # Compounds come last, because one that holds an exception would be cut there unless it is an exception too.
    for token in sorted(doubtful, key=_has_parts):
        spellings = [vocabulary.words[row] for row in vocabulary.spellings(token)]
        if in_every_case and not token.isascii():
            cases = (token, token.capitalize(), token.upper())
            spellings += [unicodedata.normalize(form, case) for case in cases for form in ("NFC", "NFD")]
        for spelling in spellings:
            is_mistaken = token_of.get(normalise(spelling)) != token
            is_cut = any(piece in exceptions for piece in split_pieces(spelling))
            if (is_mistaken or is_cut) and spelling not in token_of and vocabulary.tokenize(spelling) == [token]:
                exceptions[spelling] = token
    return exceptions


def _has_parts(token: str) -> bool:
    """Whether the pre-tokenizer would cut this token. One that starts with a mark would take it from its letter."""
    if unicodedata.category(token[0])[0] == "M":
        return False
    return len(split_pieces(token)) > 1 or (has_unspaced_script(token) and len(split_units(token)) > 1)


def _added_token(content: str, number: int, *, normalized: bool) -> dict[str, Any]:
    """Added tokens match leftmost and longest first, which is how an unspaced script is split into words."""
    flags = {"lstrip": False, "rstrip": False, "normalized": normalized, "special": False}
    return {"id": number, "content": content, "single_word": not has_unspaced_script(content), **flags}


def _replace(pattern: str, content: str) -> dict[str, Any]:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def _without_accents(letter: str, kept: set[str]) -> str:
    parts = unicodedata.normalize("NFD", letter)
    return unicodedata.normalize("NFC", "".join(part for part in parts if part in kept or not is_optional_mark(part)))


def _digits_of_scripts(alphabet: Iterable[str]) -> set[str]:
    """The digits of every script that has a letter in the alphabet. Unicode names both after the script."""
    scripts = {unicodedata.name(letter, "?").split()[0] for letter in alphabet if letter.isalpha()}
    digits = filter(str.isdecimal, map(chr, range(_LAST_LETTER)))
    return {digit for digit in digits if scripts.intersection(unicodedata.name(digit).replace("-", " ").split())}


def _character_class(belongs: Callable[[str], bool]) -> str:
    """A regex for one of the characters that pass a test."""
    ranges: list[list[str]] = []
    for character in filter(belongs, map(chr, range(_LAST_LETTER))):
        if ranges and ord(ranges[-1][1]) + 1 == ord(character):
            ranges[-1][1] = character
        else:
            ranges.append([character, character])
    return "[" + "".join(f"{first}-{last}" for first, last in ranges) + "]"
