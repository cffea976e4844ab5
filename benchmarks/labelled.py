"""Time `llme evaluate --labelled` in CPU seconds, against scikit-learn's grid search on the same vectors.

llme's time covers the whole command: start-up, reading, encoding and the TF-IDF row. The grid search's covers only
its fits, on the first embedding alone.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from llme_dask.config.source import as_source
from llme_dask.evaluation.classification import TRAINING_ONLY
from llme_dask.evaluation.embeddings import Embedding
from llme_dask.evaluation.task_files import read_texts


def time_llme(vectors: list[str], labelled: Path) -> tuple[float, dict]:
    command = [Path(sys.executable).with_name("llme"), "evaluate", *vectors, "--labelled", labelled, "--json"]
    scores = json.loads(subprocess.check_output(command))
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime, {name: row[labelled.stem]["score"] for name, row in scores.items()}


def time_grid_search(vectors: str, labelled: Path) -> tuple[float, float]:
    task = read_texts(labelled, str.lower)
    rows = Embedding(as_source(vectors)).text_encoder().encode(task.texts)
    labels = np.array(task.labels)
    train = np.array(task.folds) == TRAINING_ONLY
    started = time.process_time()
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": [0.01, 0.1, 1, 10, 100]})
    accuracy = search.fit(rows[train], labels[train]).score(rows[~train], labels[~train])
    return time.process_time() - started, 100 * accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", nargs="+", help="result folders or vector files")
    parser.add_argument("--labelled", required=True, type=Path, help="a folder with a train and a test file")
    options = parser.parse_args()
    ours, scores = time_llme(options.vectors, options.labelled)
    print(f"llme, all rows: {ours:.1f} CPU s;", ", ".join(f"{name} {score:.1f}" for name, score in scores.items()))
    theirs, accuracy = time_grid_search(options.vectors[0], options.labelled)
    print(f"grid search, first row: {theirs:.1f} CPU s; {accuracy:.1f}")


if __name__ == "__main__":
    main()
