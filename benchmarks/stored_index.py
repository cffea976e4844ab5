"""What an index of text vectors loses when it is searched with the next version, and whether --align holds that back.

    python benchmarks/stored_index.py SMALL FOLDER WORK

SMALL holds the small sources, and FOLDER banking77-train.csv and banking77-test.csv. The training tickets are the
index, and a test ticket is right if the nearest of them has its label. The limit on the trial search,
`MOST_SEARCH_CHANGE` in llme_dask/release/checks.py, should lie between the changes that lose over three points and
the others.
"""

import argparse
from pathlib import Path

import numpy as np
from gensim.models import KeyedVectors, Word2Vec
from gensim.utils import simple_preprocess
from measuring import print_markdown
from texts import columns

import llme_dask
from llme_dask.store.output import HeldBackError

FIRST = ("glove840.txt", "word2vec.bin", "glove50.txt.gz")


def write_table(path, words, vectors):
    table = KeyedVectors(vectors.shape[1])
    table.add_vectors(words, vectors)
    table.save_word2vec_format(str(path), binary=True)
    return path


def trained_on(tickets, path):
    sentences = [simple_preprocess(text, min_len=1) for text in tickets]
    table = Word2Vec(sentences, vector_size=100, window=10, min_count=2, sg=1, epochs=20, workers=1).wv
    return write_table(path, table.index_to_key, table.vectors)


def arrivals(small, tickets, work):
    """Each change's title, its sources before and after, and its method."""
    first = [small / name for name in FIRST]
    four = [*first, small / "bert.parquet"]
    yield "A third general source arrives", first[:2], first, "anchored"
    yield "A fourth arrives", first, four, "anchored"
    yield "A fifth arrives", four, [*four, small / "explosion.vec"], "anchored"
    own = trained_on(tickets, work / "tickets.bin")
    yield "A source trained on the tickets brings `the`, `my` and `to`", first, [*first, own], "anchored"


def damages(small, work):
    """As `arrivals`, for a single source that is damaged by degrees."""
    source = small / FIRST[0]
    table = llme_dask.run([source], work / "single", method="avg")
    words = table.words
    vectors = table[words]
    rng = np.random.default_rng(0)
    for share in (0.05, 0.1, 0.2, 0.3):
        rows = np.flatnonzero(rng.random(len(words)) < share)
        shuffled = vectors.copy()
        shuffled[rows] = vectors[rng.permutation(rows)]
        damaged = write_table(work / f"shuffled-{share}.bin", words, shuffled)
        yield f"{share:.0%} of a lone source's rows are shuffled", [source], [damaged], "avg"
    shorter = write_table(work / "shorter.bin", words[300:], vectors[300:])
    yield "It loses its first 300 words", [source], [shorter], "avg"
    yield "It regains them", [shorter], [source], "avg"


def follow(before, after, method, out):
    """The version of the sources `before`, and the one that --align makes next, even if it is held back."""
    old = llme_dask.run(before, out, method=method, align=False)
    try:
        return old, llme_dask.run(after, out, method=method, align=True)
    except HeldBackError as error:
        return old, llme_dask.load(error.version.url)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("small", "folder", "work"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    train, labels = columns(options.folder / "banking77-train.csv", 1)
    test, wanted = columns(options.folder / "banking77-test.csv", 1)

    def accuracy(stored_with, searched_with):
        nearest = (searched_with.encode(test) @ stored_with.encode(train).T).argmax(axis=1)
        return f"{100 * np.mean(np.take(labels, nearest) == wanted):.1f}"

    rows = []
    changes = [*arrivals(options.small, train, options.work), *damages(options.small, options.work)]
    for title, before, after, method in changes:
        old, new = follow(before, after, method, options.work / "out")
        scores = [accuracy(old, old), accuracy(old, new), accuracy(new, new)]
        trial = f"{new.manifest['text']['search_change']:.1%}"
        rows.append([title, *scores, trial, "published" if new.is_latest else "held back"])
    print_markdown(["Change", "Before", "Stored index", "Encoded again", "Trial search", "Outcome"], rows)


if __name__ == "__main__":
    main()
