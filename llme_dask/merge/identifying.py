"""Refuses sources that are plainly in different languages, where the user has not said which they are in."""
# ruff: noqa: RUF001

from collections.abc import Sequence
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from llme_dask.errors import LlmeError
from llme_dask.partitions.loaded import Loaded

# A language's name, words that all its running text has, and endings or letters that few words of others have.
_SIGNS = {
    "en": ("English", "the that with which", "ing|ings|ed|ly|ness|tion"),
    "de": ("German", "und der nicht wird", "ung|ungen|keit|heit|schaft|(lich|isch)(e[nrms]?)?"),
    "nl": ("Dutch", "het een niet zijn", "ingen|lijk|lijke|heid|tje|tjes|eerd|eerde|atie|ische"),
    "sv": ("Swedish", "och att inte är", "ningen|ningar|arna|erna|orna|ande|lig|liga|iska"),
    "fr": ("French", "les est une pour", "é|ée|és|ées|eur|eurs|ique|iques|ait|aient|eux"),
    "es": ("Spanish", "los una pero muy", "ción|ciones|[ai]d[ao]s?|dad|aba|ó|ía"),
    "pt": ("Portuguese", "não uma com muito", "ão|ões|[ai]d[ao]s?|dade|ou|eir[ao]s?|ram"),
    "it": ("Italian", "che della non sono", "zion[ei]|at[oi]|ità|iche|ono|[ae]ment[oi]|are"),
    "pl": ("Polish", "się nie jest że", "ych|ego|ów|ć|ą|ę|ami|owe|ł|ła"),
    "cs": ("Czech", "jsem není ale že", "ých|ého|ní|ý|á|ů|ím|ovat"),
    "fi": ("Finnish", "että mutta ovat myös", "ss[aä]|ll[aä]|st[aä]|lle|nen|ksi|aan"),
    "tr": ("Turkish", "bir için değil çok", "l[ae]r|lar[ıa]|leri|ı|ın|nd[ae]n?|yor|m[ae]k"),
    "ru": ("Russian", "что это как или", "ый|ые|ых|ая|ое|ой|ть|ться|ие"),
    "uk": ("Ukrainian", "що це як або", "ння|ів|ої|ій|ні|ість|ати|ці"),
    "el": ("Greek", "και του για από", r"\p{Greek}"),
    "ar": ("Arabic", "في على إلى التي", r"\p{Arabic}"),
    "fa": ("Persian", "این است برای از", r"\p{Arabic}"),
    "he": ("Hebrew", "של את על לא", r"\p{Hebrew}"),
    "hi": ("Hindi", "है में और नहीं", r"\p{Devanagari}"),
    "zh": ("Chinese", "的 是 了 在", r"\p{Han}"),
    "ja": ("Japanese", "の に は を", r"\p{Hiragana}|\p{Katakana}"),
    "ko": ("Korean", "이 그 수 등", r"\p{Hangul}"),
}
_SAMPLE = 4000
_LEAST_SHARE = 0.03  # of the words must have a language's endings, and half as many as any other's


def require_one_language(sources: Sequence[Loaded]) -> None:
    found = [(source.name, codes) for source in sources if len(sources) > 1 and (codes := likely_languages(source))]
    for (first, one), (second, other) in combinations(found, 2):
        if not set(one) & set(other):
            raise LlmeError(
                f"{first} looks like {_SIGNS[one[0]][0]} and {second} like {_SIGNS[other[0]][0]}, and words that are "
                "only spelt alike would tie them together wrongly; name each source's language, as in "
                f"`-s {first} language={one[0]} -s {second} language={other[0]}`, or give --language if they have one"
            )


def likely_languages(source: Loaded) -> list[str]:
    """The languages that a source may be in, likeliest first. Names, ids and unlisted languages give none.

    A large table has the commonest words of many languages, so those only show that it comes from running text.
    """
    wanted = pa.array(" ".join(words for _, words, _ in _SIGNS.values()).split())
    present = set()
    sample = []
    for shard in range(len(source.shards)):
        words = source.words(shard)
        present.update(words.filter(pc.is_in(words, wanted)).to_pylist())
        sample += words[:: max(1, source.count // _SAMPLE)].chunks
    lowered = pc.utf8_lower(pa.chunked_array(sample))
    shares = {
        code: pc.mean(pc.match_substring_regex(lowered, f".({endings})$")).as_py()
        for code, (_, words, endings) in _SIGNS.items()
        if present.issuperset(words.split())
    }
    floor = max(_LEAST_SHARE, max(shares.values(), default=0) / 2)
    return sorted((code for code in shares if shares[code] >= floor), key=lambda code: -shares[code])
