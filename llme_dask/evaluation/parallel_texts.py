"""Search across languages: how often a text finds its own translation among those of other texts."""

import heapq
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeGuard

import numpy as np
import xxhash

from llme_dask.config.languages import Dictionary
from llme_dask.errors import LlmeError
from llme_dask.evaluation.task import Outcome
from llme_dask.formats.tables.parallel import TextPair, read_oriented, read_parallel
from llme_dask.kernels.pair_fit import finds_translation
from llme_dask.result.reader import Result

MOST_PAIRS = 2000
_FILE_NAME = re.compile(
    r"(?P<name>\w.*?)[-_]parallel\.(?P<source>[\w-]+)\.(?P<target>[\w-]+)\.(txt|csv|tsv|tmx)", re.IGNORECASE
)


@dataclass(frozen=True)
class ParallelTexts:
    table: Dictionary

    def check(self) -> None:
        """Read the start of the file."""
        if next(read_parallel(self.table, warn=lambda message: None), None) is None:
            raise LlmeError(f"{self.table.path} has no text with a translation that differs from it")

    def describe(self) -> str:
        return (
            f"How often a text finds its own translation, among at most {MOST_PAIRS:,}, "
            f"between {self.table.source} and {self.table.target}."
        )

    def suits(self, result: Result | None) -> TypeGuard[Result]:
        return result is not None and {self.table.source, self.table.target} <= set(result.languages)

    def evaluate(self, result: Result) -> Outcome:
        """As in a run's own test, the search is among the first language's texts. If neither is that, among `source`'s.

        A pair is covered if both of its sides have a vector.
        """
        searched_code, asking_code = self.table.source, self.table.target
        if asking_code == result.languages[0]:
            searched_code, asking_code = asking_code, searched_code
        asking = result.in_language(asking_code)
        searched = result.in_language(searched_code)
        translation_of = dict(heapq.nsmallest(MOST_PAIRS, read_oriented(self.table, asking, searched), key=_order))
        texts = asking.encode(list(translation_of))
        translations = searched.encode(list(translation_of.values()))
        right = finds_translation(texts, translations)
        coverage = np.mean(texts.any(axis=1) & translations.any(axis=1))
        return Outcome(float(right.mean()), float(coverage), right)


def _order(pair: TextPair) -> tuple[int, str]:
    """At random, but the same for every version and for any order of the rows."""
    text, translation = pair
    return xxhash.xxh3_64_intdigest(text.encode()), translation


def parallel_tasks_in(folder: Path) -> dict[str, ParallelTexts]:
    """The tasks of a folder's files that are named as `tickets_parallel.en.de.tsv` is."""
    tasks = {}
    for path in sorted(folder.expanduser().iterdir()):
        match = _FILE_NAME.fullmatch(path.name)
        if match:
            table = Dictionary.checked({"source": match["source"], "target": match["target"], "path": path})
            name = f"{match['name']} {table.source}-{table.target}"
            if name in tasks:
                raise LlmeError(f"{folder} has two files for the task {name}; rename {path.name}")
            tasks[name] = ParallelTexts(table)
            tasks[name].check()
    return tasks
