"""Finds the words of a dictionary's column in a vocabulary."""

from collections.abc import Collection, Iterable

import pyarrow as pa

from llme_dask.formats.tables.dictionaries import Term
from llme_dask.result.spelling import find_spellings


def rows_of_terms(
    terms: Collection[Term], vocabulary: Iterable[pa.Array], language: str, spellings: int = 1
) -> dict[Term, list[int]]:
    """The rows that each term means, for the terms that the vocabulary has. That comes in blocks, common words first.

    A column that is all in one case says nothing about case, and a table's `haus` is only a rare slip for `Haus`.
    There, and wherever a term is not found as it is written, it means its first few `spellings` in the vocabulary.
    """
    words = list({word for term in terms for word in term})
    is_cased = _tells_case([term.headword for term in terms])
    rows = {}
    for place, found in find_spellings(pa.array(words, pa.string()), vocabulary, language):
        word = words[place]
        rows[word] = [found[word]] if is_cased and word in found else list(found.values())[:spellings]
    return {
        term: rows.get(term.written) or rows[term.headword]
        for term in terms
        if term.written in rows or term.headword in rows
    }


def _tells_case(words: list[str]) -> bool:
    """Whether the words are neither all in lower case nor all capitalised, as a spreadsheet may have made them."""
    has_capitals = any(word != word.lower() for word in words)
    has_small_initials = any(word[0].islower() for word in words)
    return has_capitals and has_small_initials
