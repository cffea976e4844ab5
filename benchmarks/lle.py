"""`llme run --method lle` against scikit-learn's LocallyLinearEmbedding on the concatenated sources.

usage: python benchmarks/lle.py SOURCE...

llme is timed as a whole command, from the files; scikit-learn from an array in memory, on all cores, and it solves to
rounding. llme's accuracy is then checked against its own solution at a hundredth of the tolerance.
"""

import argparse
import tempfile

import numpy as np
from measuring import best_seconds, llme
from sklearn.manifold import LocallyLinearEmbedding

import llme_dask
from llme_dask.kernels.search import exact_neighbours

K = 50
DIM = 300


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+")
    sources = parser.parse_args().sources
    with tempfile.TemporaryDirectory() as scratch:
        ours = llme("run", *sources, "--out", scratch, "--method", "lle", "--neighbours", K, "--dim", DIM).seconds
        results = [llme_dask.load(scratch)]
        results.append(llme_dask.run(sources, scratch, method="lle", neighbours=K, dim=DIM, tolerance=2e-4))
        results.append(llme_dask.run(sources, scratch, method="conc"))
        default, tight, joined = (result[result.words] for result in results)
    own = np.arange(len(default), dtype=np.int32)
    lists = [exact_neighbours(vectors, own, vectors, 10) for vectors in (default, tight)]
    kept = np.mean([len(np.intersect1d(*pair)) for pair in zip(*lists, strict=True)]) / 10
    correlation = np.corrcoef([(vectors[::5] @ vectors[::5].T).ravel() for vectors in (default, tight)])[0, 1]
    print(f"against the tight solution: cosines correlate {correlation:.4f}, and {kept:.1%} of the top tens agree")
    model = LocallyLinearEmbedding(n_neighbors=K, n_components=DIM, n_jobs=-1, random_state=0)
    peer = best_seconds(lambda: model.fit(joined), 1)
    print(f"llme {ours:.1f} s, scikit-learn {peer:.1f} s: {peer / ours:.1f}x")


if __name__ == "__main__":
    main()
