"""`llme run --method lle` against scikit-learn's LocallyLinearEmbedding on the concatenated sources.

usage: python benchmarks/lle.py SOURCE...

llme is timed as a whole command, from the files; scikit-learn from an array in memory, on all cores.
"""

import argparse
import tempfile

from measuring import best_seconds, llme
from sklearn.manifold import LocallyLinearEmbedding

import llme_dask

K, DIM = 50, 300


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+")
    sources = parser.parse_args().sources
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--method", "lle", "--tolerance", 0.02, "--neighbours", K, "--dim", DIM]
        ours = llme("run", *sources, "--out", scratch, *options).seconds
        joined = llme_dask.run(sources, scratch, method="conc")
        vectors = joined[joined.words]
    model = LocallyLinearEmbedding(n_neighbors=K, n_components=DIM, n_jobs=-1, random_state=0)
    peer = best_seconds(lambda: model.fit(vectors), 1)
    print(f"llme {ours:.1f} s, scikit-learn {peer:.1f} s: {peer / ours:.1f}x")


if __name__ == "__main__":
    main()
