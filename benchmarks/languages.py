"""The table in docs/languages.md: translation against a supervised VecMap-style map, and what the languages cost.

    python benchmarks/languages.py --english DIR --languages DIR --benchmarks DIR --work DIR

English to German is tested on en-de.test.tsv. The other directions have no test file, so every fifth pair of the
training files is held out for them. A finished step is kept in the work folder, and is not done again.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
from measuring import GIB, llme

from llme_dask import formats, load
from llme_dask.config.source import as_source
from llme_dask.kernels.rows import unit_rows
from llme_dask.kernels.translation import nearest_among

FILES = {"de": "german.parquet", "ru": "russian.parquet"}


class Table:
    """A source as the peer prepares it: at unit length, centred, and at unit length again."""

    def __init__(self, path):
        self.words, vectors = formats.read_table(as_source(path))
        vectors = unit_rows(vectors)
        self.vectors = unit_rows(vectors - vectors.mean(axis=0))
        self.row_of = {w: n for n, w in enumerate(self.words)}

    def rows(self, words):
        return np.array([self.row_of.get(word, self.row_of.get(word.lower(), -1)) for word in words])


def fit_peer(english, other, pairs):
    """Artetxe et al. (2018): whiten, rotate, weight by the root of the singular values, and undo the whitening.

    Returns the maps of English and of the other language, and one from the other into unchanged English.
    """
    rows = np.stack(
        [table.rows(words) for table, words in zip((english, other), zip(*pairs, strict=True), strict=True)]
    )
    x, y = (t.vectors[r].astype(float) for t, r in zip((english, other), rows[:, rows.min(axis=0) >= 0], strict=True))
    whiteners = [vt.T / s @ vt for _, s, vt in (np.linalg.svd(each, full_matrices=False) for each in (x, y))]
    u, s, vt = np.linalg.svd((x @ whiteners[0]).T @ (y @ whiteners[1]))
    halves = [whitener @ turn * s**0.5 for whitener, turn in zip(whiteners, (u, vt.T), strict=True)]
    undoing = [turn.T @ np.linalg.inv(whitener) @ turn for whitener, turn in zip(whiteners, (u, vt.T), strict=True)]
    maps = [halves[0] @ undoing[0], halves[1] @ undoing[1], halves[1] @ u.T @ np.linalg.inv(whiteners[0])]
    return [each.astype(np.float32) for each in maps]


def best_by_csls(source, source_map, target, target_map, rows):
    """As `llme evaluate` ranks: the 30 nearest, each against its 10 nearest of the source's 10,000 first words."""
    queries, common = (unit_rows(vectors @ source_map) for vectors in (source.vectors[rows], source.vectors[:10_000]))
    offered = unit_rows(target.vectors @ target_map)
    nearest = nearest_among(queries, offered, 30)
    used, places = np.unique(nearest, return_inverse=True)
    hubs = nearest_among(offered[used], common, 10)
    hubness = np.mean([np.vecdot(offered[used], common[column]) for column in hubs.T], axis=0)
    scores = 2 * np.vecdot(queries[:, None], offered[nearest]) - hubness[places.reshape(nearest.shape)]
    return nearest[np.arange(len(rows)), scores.argmax(axis=1)]


def precision(pairs, rows, target, answers):
    meanings = {}
    given = {}
    for (word, meaning), row, answer in zip(pairs, rows, answers, strict=True):
        meanings.setdefault(word, set()).add(meaning.lower())
        given[word] = row >= 0 and target.words[answer].lower()
    return 100 * np.mean([given[word] in right for word, right in meanings.items()])


class Benchmark:
    def __init__(self, options):
        self.work = options.work
        self.benchmarks = options.benchmarks
        self.folder = options.english
        self.work.mkdir(parents=True, exist_ok=True)
        self.english = sorted(options.english.iterdir())
        self.other = {code: options.languages / name for code, name in FILES.items()}
        files = (options.benchmarks / "dictionaries").glob("*.tsv")
        self.pairs = {f.stem: [line.split("\t") for line in f.read_text("utf-8").splitlines()] for f in files}
        held = {word for word, _ in self.pairs["en-ru.train"][2::5]}
        for code in FILES:
            listed = self.pairs[f"en-{code}.train"]
            self.pairs[f"en-{code}.rest"] = [pair for pair in listed if pair[0] not in held]
            self.pairs[f"en-{code}.held"] = [pair for pair in listed if pair[0] in held]
        russian = dict(self.pairs["en-ru.held"])
        self.pairs["de-ru.held"] = [[word, russian[english]] for english, word in self.pairs["en-de.held"]]
        for name, pairs in self.pairs.items():
            (self.work / f"{name}.tsv").write_text("".join("\t".join(pair) + "\n" for pair in pairs), "utf-8")

    def kept(self, name, measure):
        if not (path := self.work / f"{name}.json").exists():
            path.write_text(json.dumps(measure()))
            print(name, path.read_text(), file=sys.stderr)
        return json.loads(path.read_text())

    def dictionaries(self, names):
        return [x for name in names for x in ("--dictionary", name[:2], name[3:5], self.work / f"{name}.tsv")]

    def merge(self, name, folder, sources, codes=(), dictionaries=()):
        """The version, the processor's seconds and the peak memory of one run."""

        def measure():
            labels = [x for code in codes for x in ("-s", self.other[code].stem, f"language={code}")]
            arguments = [*sources, *map(self.other.get, codes), *labels, *(["--language", "en"] if codes else [])]
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            cost = llme("run", *arguments, *self.dictionaries(dictionaries), "--no-align", "--out", self.work / folder)
            seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            return {"version": load(self.work / folder).folder.url, "seconds": seconds, "memory": cost.memory}

        return self.kept(name, measure)

    def scores(self, name, run, tests, *options):
        def measure():
            command = [Path(sys.executable).with_name("llme"), "evaluate", run["version"], *self.dictionaries(tests)]
            (row,) = json.loads(subprocess.check_output([*command, *options, "--json"])).values()
            return {task: cell["score"] for task, cell in row.items()}

        return self.kept(f"{name}-scores", measure)

    def peer(self):
        tables = {"en": Table(self.folder / "explosion.vec")} | {code: Table(p) for code, p in self.other.items()}
        fitted = cache(lambda name: fit_peer(tables["en"], tables[name[3:5]], self.pairs[name]))
        (to_de, de, de_in_en) = fitted("en-de.rest")
        (to_ru, ru, ru_in_en) = fitted("en-ru.rest")
        maps = {"en-de.test": fitted("en-de.train")[:2], "en-ru.held": (to_ru, ru), "de-ru.held": (de_in_en, ru_in_en)}
        scores = {}
        for name, (source_map, target_map) in maps.items():
            source = tables[name[:2]]
            target = tables[name[3:5]]
            rows = source.rows([word for word, _ in self.pairs[name]])
            answers = best_by_csls(source, source_map, target, target_map, rows)
            scores[name[:5]] = precision(self.pairs[name], rows, target, answers)
        # The other way through English: translate into it, and then out of it.
        english = best_by_csls(tables["de"], de, tables["en"], to_de, rows)
        answers = best_by_csls(tables["en"], to_ru, tables["ru"], ru, english)
        return scores | {"de-en-ru": precision(self.pairs["de-ru.held"], rows, tables["ru"], answers)}

    def tables(self):
        similarity = ("--benchmarks", self.benchmarks, "--tasks", "RG,WS,RW,SCWS,MEN,SL", "--mean")
        tests = ["en-de.test", "en-ru.held"]
        both = list(FILES)
        joint = self.merge("joint", "joint", self.english, both, ["en-de.train", "en-ru.rest"])
        five = self.scores("joint", joint, tests, *similarity)
        run = self.merge("held", "joint", self.english, both, ["en-de.rest", "en-ru.rest"])
        five |= self.scores("held", run, ["de-ru.held"])
        run = self.merge("two", "joint", [self.folder / "explosion.vec"], ["de"], ["en-de.train"])
        two = self.scores("two", run, tests[:1])
        alike = self.scores("alike", self.merge("alike", "joint", self.english, ["de"]), tests[:1])
        apart = [self.merge("en", "en", self.english), *(self.merge(c, c, [p]) for c, p in self.other.items())]
        alone = self.scores("en", apart[0], [], *similarity)
        peer = self.kept("peer", self.peer)
        peer["de-ru"] = max(peer["de-ru"], peer["de-en-ru"])
        rows = {
            "The VecMap-style map, from `explosion`": (peer, ""),
            "llme's vectors, from `explosion`": (two, " vectors"),
            "llme's vectors, from five English sources": (five, " vectors"),
            "`llme translate`, from five English sources": (five, ""),
            "`llme translate`, with no dictionary": (alike, ""),
        }
        yield "| Precision at 1 | English to German | English to Russian | German to Russian |\n" + "| --- " * 4 + "|"
        for title, (scores, suffix) in rows.items():
            cells = (scores.get(direction + suffix) for direction in ("en-de", "en-ru", "de-ru"))
            yield f"| {title} | " + " | ".join("" if cell is None else f"{cell:.1f}" for cell in cells) + " |"
        seconds = sum(run["seconds"] for run in apart)
        memory = max(run["memory"] for run in apart)
        yield "\n| | The three languages apart | In one run |\n" + "| --- " * 3 + "|"
        yield f"| English word similarity (SIM) | {alone['SIM']:.1f} | {five['SIM']:.1f} |"
        yield f"| Processor time | {seconds:.0f} s in all | {joint['seconds']:.0f} s |"
        yield f"| Peak memory | {memory / GIB:.1f} GiB for the largest | {joint['memory'] / GIB:.1f} GiB |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--english", required=True, type=Path, help="a folder of English sources, with explosion.vec")
    parser.add_argument("--languages", required=True, type=Path, help=f"a folder with {' and '.join(FILES.values())}")
    parser.add_argument("--benchmarks", required=True, type=Path, help="the standard tasks, with dictionaries/")
    parser.add_argument("--work", required=True, type=Path, help="a new folder, for about 30 GB")
    benchmark = Benchmark(parser.parse_args())
    with os.fdopen(os.dup(1), "w") as table:
        os.dup2(2, 1)  # what the runs print is not part of the table
        print("\n".join(benchmark.tables()), file=table)


if __name__ == "__main__":
    main()
