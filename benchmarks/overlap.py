"""The paper's Figure 2: how well does a merge do when its sources share few of the words that are tested?

MEN's words are split between two sources. At an overlap of p, that share of them stays in both sources, and each
of the others in only one. Both sources also keep the same background words, through which their spaces are joined.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure
from measuring import print_markdown

from llme_dask import formats, load
from llme_dask.config.job import choose_sources, make_job
from llme_dask.config.settings import Settings
from llme_dask.config.source import Source
from llme_dask.engine.context import open_job
from llme_dask.evaluation.catalogue import load_tasks
from llme_dask.evaluation.task import WordTask
from llme_dask.evaluation.word_vectors import Batches, select_words
from llme_dask.merge import pipeline

DEFAULT = Settings().method
METHODS = list(dict.fromkeys(["conc", "gcca", "lle", DEFAULT]))


def score(batches: Batches, men: WordTask) -> float:
    return 100 * men.evaluate(select_words(batches, men.words(), fold=False)).score


def draw_words(sources: list[Source], men: WordTask, background: int, seed: int) -> tuple[list[str], list[str]]:
    """MEN's words in a random order, and the first source's leading words; only ones that both sources have."""
    first, second = ([word for batch in formats.read_batches(s) for word in batch.words] for s in sources)
    tested = men.words()
    in_second = set(second)
    common = [word for word in first if word in in_second]
    shuffled = np.random.default_rng(seed).permutation(sorted(tested.intersection(common))).tolist()
    return shuffled, [word for word in common if word.lower() not in tested][:background]


def measure(sources: list[Source], men: WordTask, options: argparse.Namespace, scratch: Path) -> dict[str, list[float]]:
    tested, background = draw_words(sources, men, options.background, options.seed)
    men = men.within(set(tested))
    print(f"{len(men):,} pairs of {len(tested):,} words; {len(background):,} background words", file=sys.stderr)
    lookups = [select_words(formats.read_batches(source), {*tested, *background}, fold=False) for source in sources]
    curves: dict[str, list[float]] = {name: [] for name in [*(source.name for source in sources), *METHODS]}
    paths = [str(scratch / f"{side}.parquet") for side in "ab"]
    out = scratch / "merged"
    jobs = {method: make_job(paths, out, method=method, dim=options.dim, seed=options.seed) for method in METHODS}
    with open_job(jobs[DEFAULT]) as current:
        for overlap in options.overlaps:
            shared = round(len(tested) * overlap / 100)
            for side, (source, lookup, path) in enumerate(zip(sources, lookups, paths, strict=True)):
                words = [*background, *tested[:shared], *tested[shared + side :: 2]]
                batch = formats.Batch(words, lookup.vectors[lookup.rows(words)])
                formats.write_vectors(path, [batch])
                curves[source.name].append(score([batch], men))
            for method, job in jobs.items():
                curves[method].append(score(load(pipeline.build(current.for_job(job)).url).batches(), men))
    return curves


def plot(overlaps: list[int], curves: dict[str, list[float]], path: Path) -> None:
    figure = Figure((7.5, 4), layout="constrained")
    panel = figure.subplots()
    styles = [{"color": "grey", "linestyle": dashes} for dashes in ("--", ":")] + [{"marker": m} for m in "s^Do"]
    for (name, curve), style in zip(curves.items(), styles, strict=False):
        panel.plot(overlaps, curve, label=f"{name} (default)" if name == DEFAULT else name, markersize=4, **style)
    panel.set(xlabel="MEN words that both sources have (%)", ylabel="Spearman correlation on MEN, x 100")
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs=2, help="two vector files")
    parser.add_argument("--benchmarks", help="the folder of tasks; by default MEN is downloaded")
    parser.add_argument("--background", type=int, default=5000, help="other words that both sources keep")
    parser.add_argument("--overlaps", type=int, nargs="+", default=[0, 25, 50, 75, 100], help="in percent")
    parser.add_argument("--dim", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs/images/overlap.png")
    options = parser.parse_args()
    men = load_tasks(options.benchmarks, ["MEN"])["MEN"]
    with TemporaryDirectory() as scratch:
        curves = measure(list(choose_sources(options.sources, [])), men, options, Path(scratch))
    plot(options.overlaps, curves, options.out)
    scores = (f"{curves[method][0]:.1f}" for method in METHODS)
    print_markdown(
        ["", *(f"`{name}`" for name in METHODS)], [[f"MEN at an overlap of {options.overlaps[0]}%", *scores]]
    )


if __name__ == "__main__":
    main()
