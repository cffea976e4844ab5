"""Refuses sources that are plainly in different languages, where the user has not said which they are in."""
# ruff: noqa: RUF001

import re
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.partitions.loaded import Loaded


class _Signs(NamedTuple):
    """What a language is recognised by."""

    name: str
    common_words: str  # that all its running text has
    endings: str  # a pattern of endings or letters that few words of other languages have


_SIGNS = {
    "en": _Signs("English", "the that with which", "ing|ings|ed|ly|ness|tion"),
    "de": _Signs("German", "und der nicht wird", "ung|ungen|keit|heit|schaft|(lich|isch)(e[nrms]?)?"),
    "nl": _Signs("Dutch", "het een niet zijn", "ingen|lijk|lijke|heid|tje|tjes|eerd|eerde|atie|ische"),
    "sv": _Signs("Swedish", "och att inte är", "ningen|ningar|arna|erna|orna|ande|lig|liga|iska"),
    "fr": _Signs("French", "les est une pour", "é|ée|és|ées|eur|eurs|ique|iques|ait|aient|eux"),
    "es": _Signs("Spanish", "los una pero muy", "ción|ciones|[ai]d[ao]s?|dad|aba|ó|ía"),
    "pt": _Signs("Portuguese", "não uma com muito", "ão|ões|[ai]d[ao]s?|dade|ou|eir[ao]s?|ram"),
    "it": _Signs("Italian", "che della non sono", "zion[ei]|at[oi]|ità|iche|ono|[ae]ment[oi]|are"),
    "pl": _Signs("Polish", "się nie jest że", "ych|ego|ów|ć|ą|ę|ami|owe|ł|ła"),
    "cs": _Signs("Czech", "jsem není ale že", "ých|ého|ní|ý|á|ů|ím|ovat"),
    "fi": _Signs("Finnish", "että mutta ovat myös", "ss[aä]|ll[aä]|st[aä]|lle|nen|ksi|aan"),
    "tr": _Signs("Turkish", "bir için değil çok", "l[ae]r|lar[ıa]|leri|ı|ın|nd[ae]n?|yor|m[ae]k"),
    "ru": _Signs("Russian", "что это как или", "ый|ые|ых|ая|ое|ой|ть|ться|ие"),
    "uk": _Signs("Ukrainian", "що це як або", "ння|ів|ої|ій|ні|ість|ати|ці"),
    "el": _Signs("Greek", "και του για από", r"\p{Greek}"),
    "ar": _Signs("Arabic", "في على إلى التي", r"\p{Arabic}"),
    "fa": _Signs("Persian", "این است برای از", r"\p{Arabic}"),
    "he": _Signs("Hebrew", "של את על לא", r"\p{Hebrew}"),
    "hi": _Signs("Hindi", "है में और नहीं", r"\p{Devanagari}"),
    "zh": _Signs("Chinese", "的 是 了 在", r"\p{Han}"),
    "ja": _Signs("Japanese", "の に は を", r"\p{Hiragana}|\p{Katakana}"),
    "ko": _Signs("Korean", "이 그 수 등", r"\p{Hangul}"),
}
_SAMPLE = 4000
_LEAST_SHARE = 0.03  # of the words must have a language's endings, and half as many as any other's


def check_languages(sources: Sequence[Source], loaded: Sequence[Loaded], language: str | None) -> None:
    """Refuse a source that plainly does not belong with the others, unless the user has vouched for it.

    In a job of several languages, `language` is the one that these sources are merged as, and only a source's own
    language vouches for it. In a job of one it is `None`, and `--language` vouches for them all.
    """
    if language is None:
        if len(sources) > 1 and not all(source.language for source in sources):
            _require_one_language(loaded)
        return
    unnamed = [table for source, table in zip(sources, loaded, strict=True) if not source.has_own_language]
    base_code = re.split("[-_]", language)[0]
    if base_code in _SIGNS:
        for table in unnamed:
            _require_language(table, base_code, language)
    elif unnamed:
        _require_one_language(loaded, "give each source its own language")


def _require_language(source: Loaded, base_code: str, language: str) -> None:
    codes = likely_languages(source)
    if codes and base_code not in codes:
        raise LlmeError(
            f"{source.name} looks like {_SIGNS[codes[0]].name}, but it has no language of its own, so it would be "
            f"merged as {_SIGNS[base_code].name}; name its language, as in `-s {source.name} language={codes[0]}`, "
            f"or `-s {source.name} language={language}` if it does belong there. In a served folder, move it "
            "into that language's subfolder"
        )


def _require_one_language(sources: Sequence[Loaded], override: str = "give --language") -> None:
    guesses = {source.name: likely_languages(source) for source in sources}
    recognised = [name for name, codes in guesses.items() if codes]
    for first, second in combinations(recognised, 2):
        if set(guesses[first]).isdisjoint(guesses[second]):
            first_code = guesses[first][0]
            second_code = guesses[second][0]
            raise LlmeError(
                f"{first} looks like {_SIGNS[first_code].name} and {second} like {_SIGNS[second_code].name}, so words "
                "that are only spelt alike would be merged as one; name each source's language, as in "
                f"`-s {first} language={first_code} -s {second} language={second_code}`, "
                f"or {override} if they are in the same one"
            )


def likely_languages(source: Loaded) -> list[str]:
    """The languages that a source may be in, likeliest first. Names, ids and unlisted languages give none.

    A large table has the commonest words of many languages, so those only show that it comes from running text.
    """
    common_words = pa.array([word for signs in _SIGNS.values() for word in signs.common_words.split()])
    stride = max(1, source.count // _SAMPLE)
    present = set()
    sample = []
    for shard in range(len(source.shards)):
        words = source.words(shard)
        present.update(words.filter(pc.is_in(words, common_words)).to_pylist())
        sample += words[::stride].chunks
    lowered = pc.utf8_lower(pa.chunked_array(sample))
    shares = {
        code: pc.mean(pc.match_substring_regex(lowered, f".({signs.endings})$")).as_py()
        for code, signs in _SIGNS.items()
        if present.issuperset(signs.common_words.split())
    }
    floor = max(_LEAST_SHARE, max(shares.values(), default=0) / 2)
    likely = [code for code in shares if shares[code] >= floor]
    return sorted(likely, key=lambda code: -shares[code])
