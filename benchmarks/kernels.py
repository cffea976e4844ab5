"""The hot kernels on one core, against NumPy, SciPy and the machine's own rates.

usage: python benchmarks/kernels.py VECTORS

NUMBA_ENABLE_AVX=0 in the environment measures the search's portable path, which multiplies with BLAS.
"""

import argparse

import numpy as np
from measuring import best_seconds, product_rate
from scipy import sparse
from threadpoolctl import threadpool_limits

from llme_dask import formats
from llme_dask.config.source import as_source
from llme_dask.kernels.cells import assign_cells, build_cells, cell_count
from llme_dask.kernels.recall import tune_reach
from llme_dask.kernels.rows import row_ranges, unit_rows
from llme_dask.kernels.search import cell_neighbours
from llme_dask.kernels.sparse_product import ByColumn, add_local_term, aligned_panel
from llme_dask.kernels.weights import RIDGE, local_weights

K = 50
QUERIES = 16_384


def search(vectors, cells_of_row, rate):
    cells = build_cells(vectors, np.arange(len(vectors)), cells_of_row)
    rows = np.arange(len(vectors))
    tuning = tune_reach(vectors, rows, cells, K, 0.9, 0)
    found = []
    own = rows[:QUERIES].astype(np.int32)
    seconds = best_seconds(
        lambda: found.append(cell_neighbours(vectors[own], own, vectors, K, cells, tuning.effort)), 2
    )
    each = seconds / len(found[0])
    print(f"search: {each * 1e6:.0f} µs a word at recall {tuning.recall:.3f}", end="; ")
    print(f"an exact search's products alone take {2 * vectors.size / rate / each:.1f}x that")
    return found[0]


def numpy_weights(vectors, rows, neighbours):
    weights = []
    for start in range(0, len(rows), 256):
        local = vectors[neighbours[start : start + 256]]
        own = vectors[rows[start : start + 256], :, None]
        weights.append(np.linalg.solve(local @ local.mT + RIDGE * np.eye(local.shape[1], dtype="f4"), local @ own))
    return np.concatenate(weights)[..., 0]


def weights(vectors, neighbours, rate):
    arguments = (vectors, np.arange(len(neighbours)), neighbours)
    np.testing.assert_allclose(solved := local_weights(*arguments), numpy_weights(*arguments), atol=1e-4)
    ours, peer = (best_seconds(lambda f=function: f(*arguments), 1) for function in (local_weights, numpy_weights))
    share = len(neighbours) * (K + 1) ** 2 * vectors.shape[1] / ours / rate
    print(f"weights: {ours / len(neighbours) * 1e6:.1f} µs a word, {peer / ours:.1f}x batched NumPy", end="; ")
    print(f"the halves of its Gram matrices alone come to {share:.0%} of the matrix-product rate")
    return solved


def product(matrix, width):
    count = matrix.shape[0]
    panel = aligned_panel(matrix.shape[1], width)
    total = aligned_panel(matrix.shape[1], width)
    np.random.default_rng(0).random(dtype=np.float32, out=panel)
    rows = {span.start: matrix[span] for span in row_ranges(count, 8192)}
    transposed = matrix.T.tocsr()
    parts = [(slice(n, n + m.shape[0]), ByColumn.of(m.indptr, m.indices, m.data)) for n, m in rows.items()]
    total[:] = 0
    ours = best_seconds(lambda: [add_local_term(*part, np.ones(count, np.float32), panel, total) for part in parts])
    peer = best_seconds(lambda: transposed @ (panel[:count] - matrix @ panel))
    print(f"sparse product, {width} columns: {peer / ours:.1f}x SciPy CSR")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("vectors")
    vectors = unit_rows(formats.read_table(as_source(parser.parse_args().vectors)).vectors)
    rng = np.random.default_rng(0)
    rate = product_rate(1)
    with threadpool_limits(1):
        cells = assign_cells(vectors, rng.choice(vectors, cell_count(len(vectors)), replace=False), rng)
        order = np.argsort(cells[:, 0], kind="stable")
        neighbours = search(vectors := vectors[order], cells[order], rate)
        entries = weights(vectors, neighbours, rate).ravel(), neighbours.ravel(), np.arange(len(neighbours) + 1) * K
        for width in (16, 160):
            product(sparse.csr_array(entries, (len(neighbours), len(vectors))), width)


if __name__ == "__main__":
    main()
