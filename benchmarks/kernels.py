"""The weights and the sparse product, on one core, against NumPy, SciPy and the machine's own rates.

usage: python benchmarks/kernels.py --out DIR SOURCE...     (a finished run in DIR is reused)
"""

import argparse

import numpy as np
from measuring import best_seconds, product_rate, read_bandwidth
from scipy import sparse
from threadpoolctl import threadpool_limits

from llme_dask import formats
from llme_dask.config.job import make_job
from llme_dask.engine.context import open_job
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.sparse_product import add_local_term, aligned_panel
from llme_dask.kernels.weights import RIDGE, local_weights
from llme_dask.merge.methods import load_all, search_source
from llme_dask.stages.union import lay_out, unite
from llme_dask.stages.weights import assemble, solve_weights


def numpy_weights(vectors, rows, neighbours):
    weights = []
    for start in range(0, len(rows), 256):
        local, own = vectors[neighbours[start : start + 256]], vectors[rows[start : start + 256], :, None]
        weights.append(np.linalg.solve(local @ local.mT + RIDGE * np.eye(local.shape[1], dtype="f4"), local @ own))
    return np.concatenate(weights)[..., 0]


def weights(found):
    vectors, rows = found.index.prepared.vectors(), found.index.order()[:20_000]
    arguments = (vectors, rows, found.of(rows))
    np.testing.assert_allclose(local_weights(*arguments), numpy_weights(*arguments), atol=1e-4)
    ours, peer = (best_seconds(lambda f=function: f(*arguments), 2) for function in (local_weights, numpy_weights))
    rate = len(rows) * 2 * (found.k + 1) ** 2 * vectors.shape[1] / ours
    print(f"weights: {ours / len(rows) * 1e6:.1f} µs per word, {peer / ours:.1f}x batched NumPy", end="; ")
    print(f"its Gram matrices alone come to {rate / product_rate(1):.0%} of the matrix-product rate")


def product(matrix, count, width):
    panel, total, ones = aligned_panel(count, width), aligned_panel(count, width), np.ones(count, np.float32)
    np.random.default_rng(0).random(dtype=np.float32, out=panel)
    partitions = list(matrix.partitions())
    whole = sparse.vstack([sparse.csr_array((v, c, s), (len(s) - 1, count)) for _, s, c, v in partitions])
    transposed = whole.T.tocsr()

    def fused():
        total[:] = 0
        for partition in partitions:
            add_local_term(*partition, ones, panel, total)

    def scipy_product():
        errors = panel - whole @ panel
        return errors - transposed @ errors

    ours, peer = best_seconds(fused, 2), best_seconds(scipy_product, 2)
    np.testing.assert_allclose(total, scipy_product(), atol=1e-2)
    touched = whole.nnz * 3 * width * 4 / ours  # a row is read, then another is read and written
    print(f"sparse product, {width} columns: {ours:.2f} s, {peer / ours:.1f}x SciPy CSR", end="; ")
    print(f"rows move at {touched / 1e9:.0f} GB/s, {touched / read_bandwidth():.1f}x the memory bandwidth")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--out", required=True)
    options = parser.parse_args()
    job = make_job(options.sources, options.out)
    with open_job(job) as run:
        loaded = load_all(run, [formats.fingerprint(source) for source in job.sources])
        found = [search_source(run, source, job.settings) for source in loaded]
        layout = lay_out(run.runner, unite(run.runner, loaded), [each.index for each in found])
        even = Influence.even(len(found))
        matrix = assemble(
            run.runner, solve_weights(run.runner, layout, found, even.weights, job.settings), layout, even
        )
    with threadpool_limits(1):
        weights(max(found, key=lambda each: each.parts.count))
        for width in (16, 80):
            product(matrix, layout.count, width)


if __name__ == "__main__":
    main()
