"""Scores embeddings on the paper's tasks, and reports on merges. Internal: the commands are the public surface."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llme_dask.evaluation.word_vectors import Batches


def score_batches(batches: "Batches", benchmarks: str, candidates: Iterable[str] = ()) -> dict[str, float]:
    """Score (words, vectors) batches, in one pass, on every task that a folder has: {task: score out of 100}.

    The default rules apply. Analogies choose among the questions' words and `candidates`, never the
    embedding's own first words, so that two versions with different vocabularies compare fairly.
    """
    # Imported here, since `llme --help` loads this package for its options.
    from llme_dask.evaluation.analogies import Analogies
    from llme_dask.evaluation.catalogue import load_tasks
    from llme_dask.evaluation.word_vectors import select_words

    offered = {word.lower() for word in candidates}
    tasks = {
        name: task.among(offered) if isinstance(task, Analogies) else task
        for name, task in load_tasks(benchmarks).items()
        if len(task)
    }
    lookup = select_words(batches, set().union(*(task.words() for task in tasks.values())), fold=True)
    return {name: 100 * float(task.evaluate(lookup).score) for name, task in tasks.items()}
