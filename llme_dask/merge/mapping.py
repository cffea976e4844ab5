"""Maps each further language into the space of the first, in the order that the dictionaries allow."""

from collections.abc import Sequence

from llme_dask.config.languages import Dictionary
from llme_dask.engine.calls import for_language
from llme_dask.stages.languages.mapping import MappedLanguage, map_language
from llme_dask.stages.languages.pairs import DictionaryTo, Space


def map_languages(
    spaces: Sequence[Space], dictionaries: Sequence[tuple[Dictionary, str]], encoding: str, seed: int
) -> dict[str, MappedLanguage]:
    """Map each further language into the first one's space. Those that a dictionary can already reach go first.

    `dictionaries` come with their fingerprints, and `encoding` is theirs.
    """
    first, *further = spaces
    known = {first.language: first}
    waiting = {space.language: space for space in further}
    mapped = {}

    def leading_to_known(code: str) -> list[DictionaryTo]:
        found = []
        for dictionary, fingerprint in dictionaries:
            other = dictionary.target if code == dictionary.source else dictionary.source
            if code in (dictionary.source, dictionary.target) and other in known:
                found.append(DictionaryTo(known[other], dictionary, encoding, fingerprint))
        return found

    while waiting:
        code = next(filter(leading_to_known, waiting), next(iter(waiting)))
        new = waiting.pop(code)
        with for_language(code):
            mapped[code] = map_language(new, first, leading_to_known(code), seed=seed)
        known[code] = new._replace(vectors=mapped[code].vectors)
    return mapped
