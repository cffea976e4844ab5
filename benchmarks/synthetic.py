"""Writes synthetic sources with the sizes, dimensions, union and intersection of the paper's five.

usage: python benchmarks/synthetic.py DIR [--scale 0.1]

Every word has one hidden meaning: a mixture of a topic, a sub-topic and a few stray topics. A source sees it
through its own random map, with noise that differs by word.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from llme_dask.kernels.rows import row_ranges, unit_rows

SOURCES = {
    "glove": (1_917_494, 300),
    "cbow": (929_922, 300),
    "cw": (268_810, 200),
    "hlbl": (246_122, 100),
    "huang": (100_232, 50),
}
UNION = 2_788_636
INTERSECTION = 35_965
HIDDEN = 300
BLOCK = 32768


def vocabularies(scale, rng):
    """Each source's word numbers, ascending: low numbers are the common words."""
    union = round(UNION * scale)
    common = round(INTERSECTION * scale)
    spare = [round(size * scale) - common for size, _ in SOURCES.values()]
    # The sources' other places cover every other word once; what is left over gives some words a second source.
    places = rng.permutation(np.repeat(np.arange(5), spare))
    rest = union - common
    first = places[:rest]
    second = places[rest:]
    chosen = []
    taken = np.zeros(rest, bool)
    for number in range(5):
        extra = np.flatnonzero((first != number) & ~taken)[: 2 * (second == number).sum()]
        extra = rng.choice(extra, (second == number).sum(), replace=False)
        taken[extra] = True
        chosen.append(np.r_[np.arange(common), common + np.sort(np.r_[np.flatnonzero(first == number), extra])])
    assert len(np.unique(np.concatenate(chosen))) == union
    return chosen


class Meanings:
    def __init__(self, words, seed):
        rng = np.random.default_rng(seed)
        self.words = words
        self.seed = seed
        spectrum = (np.arange(HIDDEN, dtype=np.float32) + 3) ** -0.35
        self.fields = unit_rows(rng.standard_normal((60, HIDDEN), np.float32) * spectrum)
        self.topics = self._children(self.fields, max(60, words // 300), 0.7, spectrum, rng)
        self.subtopics = self._children(self.topics, max(60, words // 12), 1.0, spectrum, rng)

    @staticmethod
    def _children(parents, count, loyalty, spectrum, rng):
        parent = (rng.random(count) ** 2 * len(parents)).astype(int)
        return unit_rows(loyalty * parents[parent] + unit_rows(rng.standard_normal((count, HIDDEN), "f4") * spectrum))

    def blocks(self, words, dim, source):
        """The source's vectors for `words`, a block at a time."""
        own = np.random.default_rng([self.seed, 1, source])
        view = np.linalg.qr(own.standard_normal((HIDDEN, HIDDEN)))[0][:, :dim].astype(np.float32)
        shared = np.random.default_rng([self.seed, 2])
        subtopic = shared.integers(len(self.subtopics), size=self.words)
        stray = shared.integers(len(self.topics), size=self.words)
        mixing, noise = shared.random((2, self.words, 1), np.float32)
        for span in row_ranges(len(words), BLOCK):
            rows = words[span]
            meaning = self.subtopics[subtopic[rows]] + 0.8 * mixing[rows] * self.topics[stray[rows]]
            blur = own.standard_normal((len(rows), dim), np.float32) * (0.4 + 2.0 * noise[rows] ** 2) / HIDDEN**0.5
            yield rows, meaning @ view + blur


def write(folder, scale, seed):
    folder.mkdir(parents=True, exist_ok=True)
    meanings = Meanings(round(UNION * scale), seed)
    for number, words in enumerate(vocabularies(scale, np.random.default_rng(seed))):
        name, (_, dim) = list(SOURCES.items())[number]
        schema = pa.schema({"word": pa.string(), "vector": pa.list_(pa.float32(), dim)})
        with pq.ParquetWriter(folder / f"{name}.parquet", schema, compression="none", use_dictionary=False) as writer:
            for rows, vectors in meanings.blocks(words, dim, number):
                column = pa.FixedSizeListArray.from_arrays(vectors.astype(np.float32).ravel(), dim)
                writer.write_table(pa.table([[f"w{row}" for row in rows], column], schema=schema))
        print(f"{name}: {len(words):,} x {dim}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    write(options.folder, options.scale, options.seed)


if __name__ == "__main__":
    main()
