"""Small made-up sources, and ways to look at results."""

import pickle
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from llme_dask.engine.tasks import pickled

LLME = str(Path(sys.executable).with_name("llme"))


def run_in_this_process(cluster, tasks, *_):
    """In place of `Cluster.run`. Each task is still pickled, as it would be for a worker."""
    return ((task.name, pickle.loads(pickled(task))()) for task in tasks)


def make_tables(words=300, dims=(12, 9, 15), share=0.7, seed=0):
    """Noisy views of one clustered space, each with a random `share` of the words: [(words, vectors), ...]."""
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((max(4, words // 25), 10))
    latent = centres[rng.integers(len(centres), size=words)] + 0.7 * rng.standard_normal((words, 10))
    tables = []
    for dim in dims:
        rows = np.flatnonzero(rng.random(words) < share)
        vectors = latent[rows] @ rng.standard_normal((10, dim)) + 0.8 * rng.standard_normal((len(rows), dim)) + 1
        tables.append(([f"w{row}" for row in rows], vectors.astype(np.float32)))
    return tables


def write_source(path, words, vectors):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    vectors = np.asarray(vectors, np.float32)
    if path.suffix == ".parquet":
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        pq.write_table(pa.table({"word": words, "vector": column}), path)
    else:
        rows = (f"{word} {' '.join(map(str, row))}\n" for word, row in zip(words, vectors, strict=True))
        path.write_text("".join(rows), "utf-8")
    return str(path)


def write_sources(folder, tables=None, suffix=".txt"):
    tables = tables or make_tables()
    return [write_source(Path(folder, f"source{number}{suffix}"), *table) for number, table in enumerate(tables)]


def llme(*arguments, **options):
    return subprocess.run([LLME, *map(str, arguments)], capture_output=True, text=True, **options)


def cosines(result, words):
    """What no rotation of the space changes."""
    vectors = result[words]
    return vectors @ vectors.T


def built_stages(result):
    """The (stage, source) pairs that the run computed, rather than reused."""
    return {(stage["stage"], stage["source"]) for stage in result.manifest["stages"] if not stage["reused"]}


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.1)
    return value
