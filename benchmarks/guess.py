"""How near guessed vectors come to the right ones, for real misspellings and for held-out rare words.

    python benchmarks/guess.py RESULT MISSPELLINGS [--fit]

MISSPELLINGS is codespell's dictionary.txt, with lines of `wrong->meant`. --fit prints new coefficients for
llme_dask/result/guess.py. The words that are fitted on and the words that are scored are kept apart.
"""

import argparse
import zlib
from pathlib import Path

import numpy as np
from scipy import optimize, sparse

import llme_dask
from llme_dask.result.guess import COEFFICIENTS, Guesser
from llme_dask.result.vocabulary import Vocabulary

COUNT = 3000  # of each kind, for fitting and again for scoring
RIDGE = 2e-6


def guesser_of(words, vectors):
    return Guesser(Vocabulary(words, vectors.__getitem__, np.arange(len(words))))


def fit(cases):
    """Maximise the mean cosine over (features, table, true vector) cases."""
    sizes = [len(values) for values in COEFFICIENTS.values()]
    starts = dict(zip(COEFFICIENTS, np.cumsum(sizes) - sizes, strict=True))
    blocks = []
    grams = []
    products = []
    for found, vectors, truth in cases:
        for kind, (rows, features) in found.items():
            blocks.append(np.zeros((len(rows), sum(sizes)), np.float32))
            blocks[-1][:, starts[kind] : starts[kind] + features.shape[1]] = features
        chosen = vectors[np.concatenate([rows for rows, _ in found.values()])]
        grams.append(chosen @ chosen.T)
        products.append(chosen @ truth)
    counts = np.array([len(each) for each in products])
    features = np.concatenate(blocks)
    gram = sparse.block_diag(grams, "csr")
    product = np.concatenate(products)
    firsts = np.cumsum(counts) - counts
    spread = np.maximum(features.std(axis=0), 0.01)
    features = sparse.csr_array((features / spread).astype(np.float32))

    def loss(theta):
        scores = features @ theta.astype(np.float32)
        weights = np.exp(scores - np.repeat(np.maximum.reduceat(scores, firsts), counts))
        pulled = gram @ weights
        length = np.sqrt(np.add.reduceat(weights * pulled, firsts))
        cosines = np.add.reduceat(weights * product, firsts) / length
        slope = weights * (product - pulled * np.repeat(cosines / length, counts)) / np.repeat(length, counts)
        value = RIDGE * theta @ theta - cosines.mean(dtype=float)
        return value, 2 * RIDGE * theta - features.T @ slope / len(counts)

    start = np.concatenate(list(COEFFICIENTS.values())) * spread
    theta = (
        optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 400, "maxcor": 40}).x / spread
    )
    for (kind, first), size in zip(starts.items(), sizes, strict=True):
        COEFFICIENTS[kind] = tuple(theta[first : first + size].round(2).tolist())
        print(f'    "{kind}": {COEFFICIENTS[kind]},')


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result")
    parser.add_argument("misspellings", type=Path)
    parser.add_argument("--fit", action="store_true")
    options = parser.parse_args()
    result = llme_dask.load(options.result)
    rng = np.random.default_rng(0)
    words = result.words
    vectors = result[words]
    pairs = [line.split("->") for line in options.misspellings.read_text("utf-8").splitlines()]
    pairs = [
        (wrong, meant) for wrong, meant in rng.permutation(pairs).tolist() if meant in result and wrong not in result
    ]
    halves = [[pair for pair in pairs if zlib.crc32(pair[1].encode()) % 2 == half][:COUNT] for half in (0, 1)]
    held = rng.choice(np.arange(len(words) // 2, len(words)), (2, COUNT), replace=False)
    whole = guesser_of(words, vectors)

    def cases(half):
        kept = np.setdiff1d(np.arange(len(words)), held[half])
        rest = vectors[kept]
        guesser = guesser_of([words[row] for row in kept], rest)
        return (
            [(whole, vectors, wrong, result[meant]) for wrong, meant in halves[half]],
            [(guesser, rest, words[row], vectors[row]) for row in held[half]],
        )

    if options.fit:
        found = [
            (guesser.features(string), table, truth) for kind in cases(0) for guesser, table, string, truth in kind
        ]
        fit([case for case in found if case[0]])
    misspelt, rare = cases(1)
    for title, kind in (("misspellings", misspelt), ("held-out words", rare)):
        cosines = [guesser.vector(string) @ truth for guesser, _, string, truth in kind]
        print(f"{title}: mean cosine {np.mean(cosines):.3f} over {len(cosines):,}")


if __name__ == "__main__":
    main()
