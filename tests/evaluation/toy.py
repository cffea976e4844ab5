"""A made-up language with a known structure, its embeddings, and a folder with all twelve tasks."""

import json

import numpy as np
from click.testing import CliRunner

from llme_dask.cli import main
from llme_dask.evaluation.word_vectors import select_words

STEMS = 60
WORDS = [f"{form}{stem}" for stem in range(STEMS) for form in ("one", "many")]
_rng = np.random.default_rng(0)
TRUTH = np.repeat(_rng.normal(size=(STEMS, 8)), 2, axis=0) + np.tile(_rng.normal(size=(2, 8)), (STEMS, 1))
PAIR_FILES = ("rg", "mc", "ws", "rw", "scws", "men", "simlex")
TASKS = ["RG", "MC", "WS", "RW", "SCWS", "MEN", "SL", "GL", "SE", "DV", "TR", "MR"]


def llme(*args):
    return CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)


def scores(*args):
    outcome = llme(*args, "--json")
    assert outcome.exit_code == 0, outcome.output
    return json.loads(outcome.stdout)


def refusal(*args):
    outcome = llme(*args)
    assert outcome.exit_code != 0
    return outcome.stderr


def lookup_of(**vectors):
    return select_words([(list(vectors), np.array(list(vectors.values()), np.float32))], set(vectors), fold=False)


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def write_source(path, noise, seed, kept=slice(None), words=WORDS):
    vectors = (TRUTH + noise * np.random.default_rng(seed).normal(size=TRUTH.shape))[kept]
    rows = [" ".join([word, *(f"{x:.5f}" for x in vector)]) for word, vector in zip(words[kept], vectors, strict=True)]
    return write(path, [f"{len(rows)} 8", *rows])


def write_benchmarks(folder):
    rng = np.random.default_rng(1)
    units = TRUTH / np.linalg.norm(TRUTH, axis=1, keepdims=True)
    for name in PAIR_FILES:
        pairs = [rng.choice(len(WORDS), 2, replace=False) for _ in range(80)]
        write(folder / f"{name}_pairs.txt", [f"{WORDS[a]}\t{WORDS[b]}\t{units[a] @ units[b]:.1f}" for a, b in pairs])
    stems = [rng.choice(STEMS - 10, 2, replace=False) for _ in range(200)]
    write(folder / "google-analogies.txt", [": plural", *(f"One{a} many{a} one{b} Many{b}" for a, b in stems)])
    up, down = ([f"{a}{stem} {b}{stem}" for stem in range(STEMS)] for a, b in [("one", "many"), ("many", "one")])
    write(folder / "diff-vec", [": plural", *up, ": singular", *down])
    write(folder / "semeval/subcategories-paradigms.txt", ["1, a, NUMBER, Plural, one0:many0,one1: many1"])
    options = [[f'"one{s}:many{s}"', f'"one{s}:one2"', f'"many{s}:one{s}"', f'"many3:one{s}"'] for s in range(4, 30)]
    votes = ["\t".join([*pairs, pairs[2], pairs[0], '"plural"']) for pairs in options]
    write(folder / "semeval/Phase2Answers/Phase2Answers-1a.txt", ["# pair1\tpair2", *votes])
    for name in ("TR/train", "TR/test", "MR/train", "MR/test"):
        bags = [rng.choice(len(WORDS), 3) for _ in range(30)]
        signs = ["+1" if units[bag, 0].sum() > 3 * units[:, 0].mean() else "-1" for bag in bags]
        write(
            folder / name, [" ".join([s, *(f"{WORDS[w]}:1" for w in bag)]) for s, bag in zip(signs, bags, strict=True)]
        )
    return folder
