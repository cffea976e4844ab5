"""The reader's speed, against gensim and model2vec in the same run.

    python benchmarks/reader.py RESULT TEXTS.csv

TEXTS.csv has a column `text`, as Banking77's files do. model2vec runs an export of the result's first 100,000 tokens.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import chain

import numpy as np
from gensim.models import KeyedVectors
from measuring import best_seconds
from model2vec import StaticModel

import llme_dask
from llme_dask.formats.tables.texts import read_texts
from llme_dask.result.model2vec import write_model2vec
from llme_dask.store import Folder

note = partial(print, file=sys.stderr)


def print_row(title, seconds, share=""):
    shown = (
        f"{seconds * 1e6:.1f} µs"
        if seconds < 1e-4
        else f"{seconds * 1e3:.2f} ms"
        if seconds < 0.1
        else f"{seconds:.2f} s"
    )
    print(f"| {title} | {shown} | {share} |")


def compare(title, ours, theirs, peer, count):
    ours(), theirs()
    times = np.min([[best_seconds(work, 1) / count for work in (ours, theirs)] for _ in range(3)], axis=0)
    print_row(title, times[0], f"{times[0] / times[1]:.2f} of {peer}'s")


def against_gensim(result, rng):
    peer = KeyedVectors(result.dim)
    peer.index_to_key = result.words
    peer.vectors = result[result.words]
    peer.key_to_index = {word: row for row, word in enumerate(result.words)}
    words = [result.words[row] for row in rng.integers(len(result), size=100_000)]
    few = words[:10]
    many = words[:256]
    same = [dict(result.most_similar(word)).keys() == dict(peer.most_similar(word)).keys() for word in few]
    note(f"The same ten neighbours as gensim for {sum(same)} of {len(same)} words")
    compare(
        "`result[word]`", lambda: [result[w] for w in words], lambda: [peer[w] for w in words], "gensim", len(words)
    )
    ours, theirs = (lambda table=table: list(map(table.most_similar, few)) for table in (result, peer))
    compare("`most_similar`", ours, theirs, "gensim", len(few))
    seconds = best_seconds(lambda: result.neighbours(many), 1)
    print_row(f"`neighbours`, for each of {len(many)} words", seconds / len(many))


def against_model2vec(result, texts):
    print_row("The first `encode`, with its set-up", best_seconds(lambda: result.encode(texts), 1))
    with tempfile.TemporaryDirectory() as folder:
        write_model2vec(result.text_encoder, Folder(folder), "", first=100_000)
        peer = StaticModel.from_pretrained(folder)

        def afresh():
            result.text_encoder._cache.clear()
            result.encode(texts)

        compare(
            "`encode`, for each of many texts",
            lambda: result.encode(texts),
            lambda: peer.encode(texts),
            "model2vec",
            len(texts),
        )
        compare(
            "The same, when no word has been seen before", afresh, lambda: peer.encode(texts), "model2vec", len(texts)
        )
        ours, theirs = (lambda model=model: list(map(model.encode, texts[:1000])) for model in (result, peer))
        compare("`encode`, one text at a time", ours, theirs, "model2vec", 1000)


def guesses(result, rng):
    words = [result.words[row] for row in rng.integers(len(result), size=1000)]
    typos = [typo for word in words if (typo := word[: len(word) // 2] + "e" + word[len(word) // 2 :]) not in result]
    print_row("A guess by `vector`", best_seconds(lambda: list(map(result.vector, typos)), 2) / len(typos))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result")
    parser.add_argument("texts")
    options = parser.parse_args()
    result = llme_dask.load(options.result)
    rng = np.random.default_rng(0)
    program = "import sys, llme_dask; llme_dask.load(sys.argv[1])[sys.argv[2]]"
    command = [sys.executable, "-c", program, options.result, result.words[-1]]
    print(f"| On {len(result):,} words | llme | As a share of the peer's time |\n| --- | --- | --- |")
    print_row("A new process's first lookup", best_seconds(lambda: subprocess.run(command, check=True)))
    started = time.perf_counter()
    llme_dask.load(options.result).most_similar(result.words[1000])
    print_row("The first `most_similar`, which checks the files", time.perf_counter() - started)
    against_gensim(result, rng)
    against_model2vec(result, list(chain.from_iterable(read_texts(options.texts))))
    guesses(result, rng)


if __name__ == "__main__":
    main()
