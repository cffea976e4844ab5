"""Two made-up sources whose rows a test can add, remove and change."""

import numpy as np
import pyarrow.parquet as pq

from tests.support import make_tables, write_source

OPTIONS = {"dim": 10, "neighbours": 10}


class Shop:
    """`listed` holds each source's words with their vectors, and `spare` those that it may still gain."""

    def __init__(self, folder, words=1200, spare=100):
        self.folder = folder
        self.rng = np.random.default_rng(0)
        self.listed, self.spare = {}, {}
        for name, (own, vectors) in zip("ab", make_tables(words, (16, 12), share=0.75), strict=True):
            rows = [(own[row], vectors[row]) for row in self.rng.permutation(len(own))]
            self.listed[name], self.spare[name] = dict(rows[spare:]), dict(rows[:spare])

    def add(self, name, count):
        return self._move(self.spare[name], self.listed[name], count)

    def remove(self, name, count):
        return self._move(self.listed[name], self.spare[name], count)

    def change(self, name, count):
        """Give some words the vectors of spare ones."""
        words = self.rng.choice(list(self.listed[name]), count, replace=False).tolist()
        self.listed[name] |= zip(words, self.spare[name].values(), strict=False)
        return set(words)

    def _move(self, origin, target, count):
        words = self.rng.choice(list(origin), count, replace=False).tolist()
        target |= {word: origin.pop(word) for word in words}
        return set(words)

    def sources_of_words(self):
        words = {word for table in self.listed.values() for word in table}
        return {word: [name for name, table in self.listed.items() if word in table] for word in words}

    def write(self):
        return [
            write_source(self.folder / f"{name}.parquet", list(table), list(table.values()))
            for name, table in self.listed.items()
        ]


def parquet_rows(result):
    """A local version's rows as any program reads them: every Parquet file in its folder, by name."""
    paths = sorted(result.folder.path("").glob("*.parquet"))
    return [row for path in paths for row in pq.read_table(path).to_pylist()]


def agreement(result, fresh, words):
    """The mean correlation of these words' cosines to all words with those in a fresh merge."""
    profiles = [each[sorted(words)] @ each[fresh.words].T for each in (result, fresh)]
    return np.mean([np.corrcoef(*pair)[0, 1] for pair in zip(*profiles, strict=True)])


def is_update(result):
    return "update" in result.manifest
