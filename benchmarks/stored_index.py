"""Whether text vectors that were stored with one version work with the next, under a real `llme serve`.

    python benchmarks/stored_index.py SMALL FOLDER WORK [--port N]

SMALL holds the small sources, and FOLDER banking77-train.csv and banking77-test.csv. Three sources are merged. Then
one that is trained on the tickets arrives, then a general one, and then the last version is taken back.
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from gensim.models import Word2Vec
from gensim.utils import simple_preprocess
from measuring import llme, print_markdown
from model2vec import StaticModel
from texts import columns

import llme_dask
from llme_dask.result.reader import is_result

FIRST = ("glove840.txt", "word2vec.bin", "glove50.txt.gz")
GENERAL = "bert.parquet"
PATIENCE = 900


def next_version(out, last, server):
    deadline = time.monotonic() + PATIENCE
    while not is_result(out) or (last and last.is_latest):
        if server.poll() is not None or time.monotonic() > deadline:
            sys.exit("llme serve published no version")
        time.sleep(1)
    return llme_dask.load(out)


def serve(small, tickets, work, port):
    """The latest version at the start, after each arrival, and after the step back."""
    folder = work / "sources"
    out = work / "out"
    versions = []
    folder.mkdir(parents=True)
    for name in FIRST:
        shutil.copy(small / name, folder)
    sentences = [simple_preprocess(text, min_len=1) for text in tickets]
    model = Word2Vec(sentences, vector_size=100, window=10, min_count=2, sg=1, epochs=20, workers=1)
    model.wv.save_word2vec_format(str(work / "tickets.vec"))
    flags = ["--sources", folder, "--out", out, "--port", str(port), "--every", "2", "--settle", "1"]
    with subprocess.Popen([Path(sys.executable).with_name("llme"), "serve", *flags], stdout=sys.stderr) as server:
        try:
            versions.append(next_version(out, None, server))
            for arrival in (work / "tickets.vec", small / GENERAL):
                shutil.copy(arrival, folder)
                versions.append(next_version(out, versions[-1], server))
            llme("versions", out, "--use", versions[1].version)
            return [*versions, next_version(out, versions[-1], server)]
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("small", "folder", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--port", type=int, default=4377)
    options = parser.parse_args()
    (train, labels), (test, wanted) = (columns(options.folder / f"banking77-{n}.csv", 1) for n in ("train", "test"))
    versions = serve(options.small, train, options.work, options.port)
    models = []
    rows = []
    for number, version in enumerate(versions):
        llme("export", version.folder.url, options.work / f"model-{number}", "--as", "model2vec")
        models.append(StaticModel.from_pretrained(options.work / f"model-{number}"))
        print(version.version, version.manifest["text"], file=sys.stderr)

    def accuracy(index, query):
        nearest = (query.encode(test) @ index.encode(train).T).argmax(axis=1)
        return f"{100 * np.mean(np.take(labels, nearest) == wanted):.1f}"

    for name, encoders in (("`encode`", versions), ("Exported", models)):
        changes = ("A source trained on the tickets arrives", "A general source arrives", "A step back")
        for change, old, new in zip(changes, encoders, encoders[1:], strict=False):
            rows.append([change, name, accuracy(old, old), accuracy(old, new), accuracy(new, new)])
    print_markdown(["Change", "Model", "Before", "Stored index", "Encoded again"], rows)


if __name__ == "__main__":
    main()
