"""Time `llme evaluate` on all tasks against gensim on the Google analogies alone, with the same candidates.

llme's time covers the whole command, start-up and reading included. gensim's covers only its evaluator.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from gensim.models import KeyedVectors

from llme_dask.config.source import as_source
from llme_dask.evaluation.catalogue import STANDARD, load_tasks
from llme_dask.evaluation.embeddings import Embedding
from llme_dask.evaluation.word_vectors import select_words


def time_llme(vectors: str, benchmarks: str, candidates: int) -> tuple[float, dict]:
    command = [sys.executable, "-c", "from llme_dask.cli import main; main()", "evaluate", vectors, "--json"]
    started = time.perf_counter()
    printed = subprocess.check_output([*command, "--benchmarks", benchmarks, "--candidates", str(candidates)])
    return time.perf_counter() - started, next(iter(json.loads(printed).values()))


def time_gensim(vectors: str, benchmarks: str, candidates: int) -> tuple[float, float, int]:
    row = Embedding(as_source(vectors))
    wanted = load_tasks(benchmarks, ["GL"])["GL"].words() | set(map(str.lower, row.leading_words(candidates)))
    lookup = select_words(row.batches(), wanted, fold=True)
    keyed = KeyedVectors(lookup.vectors.shape[1])
    keyed.add_vectors(list(lookup.index), lookup.vectors[:-1])
    questions = str(Path(benchmarks, STANDARD["GL"][0]))
    started = time.perf_counter()
    accuracy, _ = keyed.evaluate_word_analogies(questions, restrict_vocab=len(keyed), dummy4unknown=True)
    return time.perf_counter() - started, 100 * accuracy, len(keyed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", help="a result folder or a vector file")
    parser.add_argument("--benchmarks", required=True, help="the folder of tasks")
    parser.add_argument("--candidates", type=int, default=50_000, help="leading words offered as answers")
    options = vars(parser.parse_args())
    ours, scores = time_llme(**options)
    theirs, accuracy, candidates = time_gensim(**options)
    print(f"{candidates:,} candidates")
    print(f"llme, {len(scores)} tasks:  {ours:6.1f} s, GL {scores['GL']['score']:.2f}")
    print(f"gensim, GL alone: {theirs:6.1f} s, GL {accuracy:.2f}")
    print(f"gensim / llme: {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
