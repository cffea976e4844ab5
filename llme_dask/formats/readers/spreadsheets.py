"""Undoes, or reports, what a spreadsheet does to the rows of a table."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from llme_dask.formats.cells import QUOTED, unquoted
from llme_dask.formats.rows import Notices, Rows, shown

_FORMULA_ERRORS = frozenset({"#NAME?", "#VALUE!", "#REF!", "#ERROR!"})
_TOTALS = frozenset({"total", "totals", "grand total", "sum", "summe", "gesamt", "totale"})


def without_spreadsheet_marks(blocks: Iterable[Rows], unquoted_already: bool, notices: Notices) -> Iterator[Rows]:
    sums_above = np.zeros(1)
    rows_above = 0
    for rows in blocks:
        words = []
        kept = []
        for row, word in enumerate(rows.words):
            remark = None
            if word.lower() in _TOTALS and rows_above + row > 1 and _is_sum(rows.vectors, row, sums_above):
                notices.add("rows that total the rows above them were dropped", f"line {rows.places[row]}")
                continue
            if word in _FORMULA_ERRORS:
                remark = "words that a spreadsheet took for formulas are lost"
            elif not unquoted_already and QUOTED.fullmatch(word) and re.search('[",]', word[1:-1]):
                # TSV has no quoting, but spreadsheets quote just such words when they save it.
                word = unquoted(word)
                remark = "words in a spreadsheet's quotes were unquoted"
            elif word.strip(" ") not in (word, ""):
                remark = "words that start or end with a space keep it"
            if remark:
                notices.add(remark, shown(rows.words[row]), ("line", rows.places[row]))
            words.append(word)
            kept.append(row)
        with np.errstate(invalid="ignore"):
            sums_above = sums_above + rows.vectors.sum(axis=0, dtype=np.float64)
        rows_above += len(rows.words)
        yield Rows(words, rows.vectors[kept], [rows.places[row] for row in kept], rows.unit)


def _is_sum(vectors: np.ndarray, row: int, sums_above: np.ndarray) -> bool:
    """`total` is also a word, so only the values can tell."""
    with np.errstate(invalid="ignore"):
        sums = sums_above + vectors[:row].sum(axis=0, dtype=np.float64)
    return np.allclose(vectors[row], sums, rtol=1e-4, atol=1e-4 * np.abs(sums).max())
