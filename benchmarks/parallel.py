"""The table on parallel texts in docs/languages.md: German against English, beside a multilingual encoder.

    python benchmarks/parallel.py --english DIR --german FILE --benchmarks DIR --work DIR

It needs Debian's wordnet-base, and its trans-de-en, which is Frank Richter's Ding dictionary. The multilingual
encoder needs `pip install torch transformers`. Each of llme's rows is one `llme run`. A finished step is kept in the
work folder, and is not done again.
"""

import argparse
import csv
import json
import random
import re
import time
from pathlib import Path

import numpy as np
from measuring import llme, print_markdown
from scipy.stats import spearmanr

import llme_dask
from llme_dask.config.knowledge import Encoder
from llme_dask.encoders.encoding import encode
from llme_dask.encoders.model import find_model
from llme_dask.kernels.rows import unit_rows

DING = Path("/usr/share/trans/de-en")
WORDNET = "/usr/share/wordnet"
TEACHER = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TESTED = 1000
FEW = 5000
NOTE = re.compile(r"\{[^{}]*\}|\[[^\[\]]*\]|\([^()]*\)|<[^<>]*>|\s/[^\s/][^/]*/(?=[\s;]|$)")
PLACEHOLDER = re.compile(r"\b(etw|jd[mns]?|sth|sb)\.('s)?/?|^\s*to\s")


def alternatives(entry):
    texts = (" ".join(PLACEHOLDER.sub(" ", text).split()) for text in entry.split(";"))
    return [text for text in texts if text]


def ding_pairs():
    """Each German wording of an entry with the first English one, without the notes on grammar and usage. Shuffled."""
    pairs = set()
    for line in DING.read_text("utf-8").splitlines():
        if line.startswith("#") or "::" not in line:
            continue
        german, _, english = NOTE.sub("", NOTE.sub("", line)).partition("::")
        for german_entry, english_entry in zip(german.split("|"), english.split("|"), strict=False):
            for translation in alternatives(english_entry)[:1]:
                pairs.update((translation, text) for text in alternatives(german_entry))
    pairs = sorted(pairs)
    random.Random(0).shuffle(pairs)
    return pairs


def sentences_among(pairs):
    """With each English and each German sentence once."""
    sentences = [pair for pair in pairs if all(len(text.split()) >= 4 and text[-1] in ".?!" for text in pair)]
    by_german = {german: english for english, german in dict(sentences).items()}
    return [(english, german) for german, english in by_german.items()]


def without(pairs, held_out):
    texts = {text for pair in held_out for text in pair}
    return [pair for pair in pairs if texts.isdisjoint(pair)]


def write_pairs(path, pairs):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t").writerows([("en", "de"), *pairs])
    return path


def columns(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(map(list, zip(*csv.reader(file), strict=True)))


class Benchmark:
    def __init__(self, options):
        self.options = options
        self.work = options.work
        self.work.mkdir(parents=True, exist_ok=True)
        pairs = ding_pairs()
        self.tested = sentences_among(pairs)[:TESTED]
        self.fitted = without(pairs, self.tested)
        *self.english, ratings = columns(options.benchmarks / "texts/stsb-dev.csv")
        *self.german, _ = columns(options.benchmarks / "texts/stsb-de-dev.csv")
        self.ratings = np.float64(ratings)

    def kept(self, name, measure):
        path = self.work / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(measure()))
        return json.loads(path.read_text())

    def version(self, name, pairs):
        def run():
            options = self.options
            sources = [*sorted(options.english.iterdir()), options.german]
            languages = ["--language", "en", "-s", options.german.stem, "language=de"]
            languages += ["--dictionary", "en", "de", options.benchmarks / "dictionaries/en-de.train.tsv"]
            if pairs:
                languages += ["--parallel", "en", "de", write_pairs(self.work / f"{name}.tsv", pairs)]
            out = self.work / "merged"
            llme("run", *sources, *languages, "--encoder", TEACHER, "--texts", WORDNET, "--no-align", "--out", out)
            return llme_dask.load(out).folder.url

        return self.kept(name, run)

    def scores(self, encode_english, encode_german):
        english = [unit_rows(encode_english(texts)) for texts in self.english]
        german = [unit_rows(encode_german(texts)) for texts in self.german]
        translations, texts = map(list, zip(*self.tested, strict=True))
        nearest = (unit_rows(encode_german(texts)) @ unit_rows(encode_english(translations)).T).argmax(axis=1)
        scores = [np.mean(nearest == np.arange(len(texts)))]
        for first, second in ((german[0], english[1]), german, english):
            scores.append(spearmanr(np.vecdot(first, second), self.ratings)[0])
        return [f"{100 * score:.1f}" for score in scores]

    def speed(self, encode_german):
        """On sentences that it has not seen, after others have made it load."""
        warming, timed = self.german
        encode_german(warming[:100])
        started = time.perf_counter()
        encode_german(timed)
        rate = len(timed) / (time.perf_counter() - started)
        return f"{float(f'{rate:.2g}'):,.0f}"

    def row(self, name, pairs):
        version = self.version(name, pairs)

        def encoder(language):
            return llme_dask.load(version, language=language).encode

        scores = self.kept(f"{name}-scores", lambda: self.scores(encoder("en"), encoder("de")))
        return [*scores, self.kept(f"{name}-speed", lambda: self.speed(encoder("de")))]

    def multilingual_row(self):
        model = find_model(Encoder(model=MULTILINGUAL))

        def encoder(texts):
            return encode(model, texts)

        scores = self.kept("multilingual-scores", lambda: self.scores(encoder, encoder))
        return [*scores, self.kept("multilingual-speed", lambda: self.speed(encoder))]

    def rows(self):
        cases = {
            "Without `--parallel`": ("none", []),
            f"Fitted on {FEW:,} sentences": ("few", sentences_among(self.fitted)[:FEW]),
            "Fitted on the whole dictionary": ("all", self.fitted),
        }
        rows = [[title, *self.row(name, pairs)] for title, (name, pairs) in cases.items()]
        english_files = [llme_dask.load(self.version(*case)).manifest["files"] for case in cases.values()]
        assert english_files.count(english_files[0]) == len(cases), "--parallel changed a file of the first language"
        return [*rows, [Path(MULTILINGUAL).name, *self.multilingual_row()]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--english", required=True, type=Path, help="a folder of English sources")
    parser.add_argument("--german", required=True, type=Path, help="a German source")
    parser.add_argument("--benchmarks", required=True, type=Path, help="the folder with texts/ and dictionaries/")
    parser.add_argument("--work", required=True, type=Path, help="a new folder, for about 15 GB")
    headings = ["", "Finds its translation", "German against English", "Within German", "Within English"]
    print_markdown([*headings, "Sentences a second"], Benchmark(parser.parse_args()).rows())


if __name__ == "__main__":
    main()
