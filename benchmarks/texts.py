"""The quality of text models, fitted and not, beside other static models.

    python benchmarks/texts.py MERGED SOURCE FOLDER WORK --framenet DIR [--model2vec MODEL] [--larger ENCODER]

MERGED is a result that was merged with the encoder, and SOURCE is its best single source. FOLDER holds stsb-dev.csv
(two sentences and a rating, with no header), banking77-train.csv and banking77-test.csv. The fits are those of
`llme run --texts`, and keep their work in WORK. It needs Debian's wordnet-base, perl-doc and python3-doc.
DIR is FrameNet 1.7, as NLTK's data has it; its example sentences are the further public text. The default larger
encoder needs `pip install torch transformers`, and one to three hours of one core.
"""

import argparse
import csv
import html
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import print_markdown
from model2vec import StaticModel
from scipy.stats import spearmanr
from sklearn.feature_extraction.text import CountVectorizer

import llme_dask
from llme_dask.config.job import make_job
from llme_dask.encoders.model import find_model
from llme_dask.engine.context import open_job
from llme_dask.kernels.rows import unit_rows
from llme_dask.release.texts import fit_text_model, lesson_of
from llme_dask.result.model2vec import write_model2vec
from llme_dask.result.text import TextEncoder
from llme_dask.store import Folder

ENCODER = "Xenova/all-MiniLM-L6-v2"
WORDNET = "/usr/share/wordnet"
# Where each FAQ lies, and how it marks a question.
FAQS = {
    "perl/*.*.*/pod/perlfaq[1-9].pod": r"(?m)^=head2 (.+(?:\n.+)*)",
    "doc/python3.*/html/_sources/faq/*.txt": r"(?m)^(.+\?)\n-{5,}\n",
}


def columns(path, skip=0):
    with path.open(encoding="utf-8", newline="") as file:
        return list(map(list, zip(*list(csv.reader(file))[skip:], strict=True)))


def with_typo(text, rng):
    """Swap two adjacent letters inside the longest word."""
    word = max(re.findall(r"\w+", text), key=len)
    at = rng.integers(1, max(len(word) - 1, 2))
    return text.replace(word, word[:at] + word[at : at + 2][::-1] + word[at + 2 :], 1)


def questions_and_answers():
    """An answer is the first 150 words of its prose, without markup."""
    for files, heading in FAQS.items():
        for path in sorted(Path("/usr/share").glob(files)):
            pieces = re.split(heading, re.sub(r"[A-Z]<(.*?)>|:\w+:|`", r"\1", path.read_text(errors="ignore")))
            for question, answer in zip(pieces[1::2], pieces[2::2], strict=True):
                if words := " ".join(part for part in answer.strip().split("\n\n") if part[:1].isalpha()).split():
                    yield question, " ".join(words[:150])


def bm25(queries, documents, k1=1.2, b=0.75):
    """(queries, documents): the scores of keyword search, with Lucene's formula and defaults, and no stemming."""
    counter = CountVectorizer(token_pattern=r"\w+")
    counts = counter.fit_transform(documents).toarray().astype(np.float32)
    lengths = counts.sum(axis=1, keepdims=True)
    having = np.count_nonzero(counts, axis=0)
    rarities = np.log(1 + (len(documents) - having + 0.5) / (having + 0.5))
    weights = rarities * counts / (counts + k1 * (1 - b + b * lengths / lengths.mean()))
    return counter.transform(queries) @ weights.T


def cosines(encode):
    return lambda queries, documents: unit_rows(encode(queries)) @ unit_rows(encode(documents)).T


def together(*searches):
    """The sum of several searches' scores, each divided by its standard deviation over a query's documents."""

    def search(queries, documents):
        matrices = (each(queries, documents) for each in searches)
        return sum(scores / np.maximum(scores.std(axis=1, keepdims=True), 1e-9) for scores in matrices)

    return search


class Scorer:
    def __init__(self, folder):
        self.first, self.second, self.ratings = columns(folder / "stsb-dev.csv")
        self.train, self.labels = columns(folder / "banking77-train.csv", 1)
        self.test, self.wanted = columns(folder / "banking77-test.csv", 1)
        rng = np.random.default_rng(0)
        self.misspelt = [with_typo(text, rng) for text in self.test]
        self.faq = dict(questions_and_answers())

    def row(self, title, encode):
        pair_cosines = np.vecdot(unit_rows(encode(self.first)), unit_rows(encode(self.second)))
        correlation = spearmanr(pair_cosines, np.float64(self.ratings))[0]
        return [title, f"{100 * correlation:.1f}", *self.search_scores(cosines(encode))]

    def search_row(self, title, search):
        return [title, "", *self.search_scores(search)]

    def search_scores(self, search):
        scores = []
        for tickets in (self.test, self.misspelt):
            nearest = search(tickets, self.train).argmax(axis=1)
            scores.append(np.mean(np.take(self.labels, nearest) == self.wanted))
        matrix = search(list(self.faq), list(self.faq.values()))
        scores.append(np.mean(1 / (matrix >= matrix.diagonal()[:, None]).sum(axis=1)))
        print(np.round(scores, 4), len(self.faq), file=sys.stderr, flush=True)
        return [f"{100 * score:.1f}" for score in scores]


def keyword_rows(scorer, encode):
    """`encode` is that of the model that was fitted on WordNet's texts."""
    return [
        scorer.search_row("Keyword search (BM25)", bm25),
        scorer.search_row("BM25 and the model of WordNet's texts together", together(bm25, cosines(encode))),
    ]


def write_sentences(framenet, path):
    """FrameNet's example sentences of 4 to 20 words, one a line."""
    marked = (text for unit in framenet.glob("lu/*.xml") for text in re.findall("<text>([^<]*)", unit.read_text()))
    texts = {re.sub(r" (n't|'\w+|[,.;:?!])", r"\1", html.unescape(text).strip()) for text in marked}
    path.write_text("".join(f"{text}\n" for text in sorted(texts) if 4 <= len(text.split()) <= 20), "utf-8")


def fitted(result, texts, work, encoder=ENCODER):
    with open_job(make_job([result.folder.url], work, encoder=encoder, texts=texts)) as context:
        settings = context.job.settings
        lesson = lesson_of(settings, [find_model(settings.encoder[0])])
        fit = context.run(fit_text_model(result.folder, result.manifest, lesson))
        print(fit.facts, file=sys.stderr)
        return TextEncoder(result.guesser, fit.model())


def main():
    import wordllama

    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("merged", "source", "folder", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--model2vec", default="minishlab/potion-base-8M", help="A hub name or a folder.")
    parser.add_argument("--framenet", type=Path, required=True)
    parser.add_argument("--larger", default="sentence-transformers/all-mpnet-base-v2", help="The larger encoder.")
    options = parser.parse_args()
    merged = llme_dask.load(options.merged)
    scorer = Scorer(options.folder)
    row = scorer.row

    def with_export(title, encoder):
        with tempfile.TemporaryDirectory() as folder:
            write_model2vec(encoder, Folder(folder), "", first=100_000, int8=True)
            size = sum(path.stat().st_size for path in Path(folder).iterdir())
            exported = f"The same, exported with `--first 100000 --int8` ({size / 1e6:.0f} MB)"
            return [row(title, encoder.encode), row(exported, StaticModel.from_pretrained(folder).encode)]

    rows = [row("Without `--texts`", merged.encode)]
    general = fitted(merged, [WORDNET], options.work)
    rows += with_export("WordNet's texts", general)
    adapted = fitted(merged, [WORDNET, options.folder / "banking77-train.csv"], options.work)
    rows.append(row("WordNet's and Banking77's training texts", adapted.encode))
    write_sentences(options.framenet, sentences := Path(f"{options.work}-sentences.txt"))
    larger = fitted(merged, [WORDNET, sentences], options.work, options.larger)
    rows += with_export(f"WordNet's and FrameNet's texts, taught by {Path(options.larger).name}", larger)
    alone = llme_dask.run([options.source], options.work, method="avg", align=False)
    rows.append(
        row(f"WordNet's texts, from {options.source.stem} alone", fitted(alone, [WORDNET], options.work).encode)
    )
    peer = wordllama.WordLlama.load(cache_dir=Path(wordllama.__file__).parent, disable_download=True)
    rows.append(row("WordLlama", peer.embed))
    rows.append(
        row(f"model2vec, {Path(options.model2vec).name}", StaticModel.from_pretrained(options.model2vec).encode)
    )
    rows += keyword_rows(scorer, general.encode)
    print_markdown(["", "STS-B dev", "Banking77", "With a typo", "Answers"], rows)


if __name__ == "__main__":
    main()
