"""Every word's neighbours: `llme neighbours` against Annoy's own queries and faiss, at equal recall and cores.

usage: python benchmarks/neighbours.py VECTORS [-k 100]

llme searches every word. Each peer builds its whole index, is tuned to llme's recall, and answers a random
sample of the words; its query time is scaled up to all of them. Reading the file is left out on both sides.
"""

import argparse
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
    options = parser.parse_args()
    found, seconds, whole = ours(options.vectors, options.k)
    vectors = unit_rows(formats.read_table(as_source(options.vectors)).vectors)
    shuffled = np.random.default_rng(1).permutation(len(vectors))
    sample = shuffled[:1000]
    scores = vectors[sample] @ vectors.T
    scores[np.arange(len(sample)), sample] = -np.inf
    truth = np.array([np.argpartition(-line, options.k)[: options.k] for line in scores])
    target = recall(found[sample], truth)
    print(f"{len(vectors):,} words, k = {options.k}, {CPU_COUNT} cores, {blas_name()}")
    print(f"llme: recall {target:.3f} in {seconds:.1f} s ({whole:.1f} s for the whole command)")
    for peer, tuned_on, timed_on in ((faiss_ivf, 1000, 10_000), (faiss_hnsw, 1000, 10_000), (annoy, 200, 400)):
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
