"""Every word's neighbours: `llme neighbours` against its peers, at equal recall and cores.

usage: python benchmarks/neighbours.py VECTORS [-k 100] [--peers NAME...] [--pynndescent JSON...]

llme searches every word. faiss and Annoy build their whole index, are tuned to llme's recall, and answer a random
sample of the words; their query time is scaled up to all of them. PyNNDescent builds its whole graph once for each
JSON object of its options, after a small build that compiles it. Reading the file is left out on both sides.
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import faiss
import numpy as np
import pyarrow.parquet as pq
from annoy import AnnoyIndex
from dask.system import CPU_COUNT
from measuring import best_seconds, blas_name, llme

from llme_dask import formats
from llme_dask.config.source import as_source
from llme_dask.kernels.rows import unit_rows
from llme_dask.store import Folder


def ours(path, k):
    with tempfile.TemporaryDirectory() as scratch:
        whole = llme("neighbours", path, "-k", k, "-o", f"{scratch}/found.parquet", "--work", f"{scratch}/work")
        receipts = {
            done.parts[-3]: Folder(str(done.parent)).read_json(done.name) for done in Path(scratch).rglob("done.json")
        }
        found = pq.read_table(f"{scratch}/found.parquet")["neighbours"].combine_chunks().flatten().to_numpy()
    seconds = sum(receipts[stage]["costs"]["seconds"] for stage in receipts.keys() - {"load"})
    return found.reshape(-1, k), seconds, whole.seconds


def faiss_ivf(vectors, k):
    index = faiss.index_factory(vectors.shape[1], "IVF2048,Flat", faiss.METRIC_INNER_PRODUCT)
    index.cp.max_points_per_centroid = 64
    index.train(vectors)
    index.add(vectors)
    return 32, lambda rows, n: index.search(vectors[rows], k + 1, params=faiss.SearchParametersIVF(nprobe=n))[1]


def faiss_hnsw(vectors, k):
    index = faiss.index_factory(vectors.shape[1], "HNSW32", faiss.METRIC_INNER_PRODUCT)
    index.add(vectors)
    return 64, lambda rows, n: index.search(vectors[rows], k + 1, params=faiss.SearchParametersHNSW(efSearch=n))[1]


def annoy(vectors, k):
    index = AnnoyIndex(vectors.shape[1], "angular")
    for row, vector in enumerate(vectors):
        index.add_item(row, vector.tolist())
    index.build(20, n_jobs=CPU_COUNT)

    def search(rows, effort):
        with ThreadPoolExecutor(CPU_COUNT) as pool:
            return list(pool.map(lambda row: index.get_nns_by_item(row, k + 1, effort), rows.tolist()))

    return 32_000, search


PEERS = {"ivf": (faiss_ivf, 1000, 10_000), "hnsw": (faiss_hnsw, 1000, 10_000), "annoy": (annoy, 200, 400)}


def pynndescent(vectors, k, settings):
    """Each word's neighbours, itself among them, and the seconds that they took."""
    from pynndescent import NNDescent  # its import alone compiles for a long time

    settings = {"metric": "dot", "n_neighbors": k + 1, "n_jobs": CPU_COUNT, "random_state": 0} | settings
    NNDescent(vectors[:20_000], **settings)
    started = time.perf_counter()
    graph = NNDescent(vectors, **settings).neighbor_graph[0]
    return graph[:, : k + 1], time.perf_counter() - started


def true_neighbours(vectors, rows, k):
    scores = vectors[rows] @ vectors.T
    scores[np.arange(len(rows)), rows] = -np.inf
    return np.array([np.argpartition(-line, k)[:k] for line in scores])


def recall(found, truth):
    return np.mean([len(np.intersect1d(a, b)) for a, b in zip(found, truth, strict=True)]) / truth.shape[1]


def least_effort(search, effort, sample, truth, target, steps):
    while recall(search(sample, effort), truth) < target:
        effort *= 2
    low = effort // 2
    for _ in range(steps):
        middle = (low + effort) // 2
        low, effort = (low, middle) if recall(search(sample, middle), truth) >= target else (middle, effort)
    return effort


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("vectors")
    parser.add_argument("-k", type=int, default=100)
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--pynndescent", nargs="*", type=json.loads, default=[])
    options = parser.parse_args()
    found, seconds, whole = ours(options.vectors, options.k)
    vectors = unit_rows(formats.read_table(as_source(options.vectors)).vectors)
    shuffled = np.random.default_rng(1).permutation(len(vectors))
    sample = shuffled[:1000]
    truth = np.concatenate([true_neighbours(vectors, rows, options.k) for rows in np.array_split(sample, 10)])
    target = recall(found[sample], truth)
    print(f"{len(vectors):,} words, k = {options.k}, {CPU_COUNT} cores, {blas_name()}")
    print(f"llme: recall {target:.3f} in {seconds:.1f} s ({whole:.1f} s for the whole command)")
    print(f"llme: {np.round(np.array([seconds, whole]) * CPU_COUNT / len(vectors) * 1e6)} core µs a word", flush=True)
    for settings in options.pynndescent:
        graph, build = pynndescent(vectors, options.k, settings)
        reached = recall(graph[sample], truth)
        print(f"pynndescent {settings}: recall {reached:.3f} in {build:.1f} s, {build / seconds:.2f}x", flush=True)
    for peer, tuned_on, timed_on in map(PEERS.get, options.peers):
        started = time.perf_counter()
        first_effort, search = peer(vectors, options.k)
        build = time.perf_counter() - started
        own_target = recall(found[sample[:tuned_on]], truth[:tuned_on])
        effort = least_effort(search, first_effort, sample[:tuned_on], truth[:tuned_on], own_target, 3)
        rows = shuffled[:timed_on]
        queries = best_seconds(lambda: search(rows, effort), 1) * len(vectors) / len(rows)  # noqa: B023
        total = build + queries
        print(f"{peer.__name__}: effort {effort}, {build:.0f} s + {queries:.0f} s, {total / seconds:.1f}x llme's time")


if __name__ == "__main__":
    main()
