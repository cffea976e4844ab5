"""Says in words whether a merge was worth it."""

from collections.abc import Sequence

from llme_dask.evaluation.catalogue import MEAN
from llme_dask.evaluation.scores import SOURCE, Scores
from llme_dask.evaluation.scoring import TFIDF

_TASKS_WITH_FIGURES = 3
_VERBS = {"ahead": "beats", "level": "is level with", "behind": "trails"}
# By whether the merge is significantly ahead on any task, and whether it is significantly behind on any.
_OPENINGS = {
    (True, False): "The merge was worth it",
    (True, True): "The merge helps in part",
    (False, False): "The merge made no clear difference",
    (False, True): "The merge was not worth it",
}


def verdict(scores: Scores, merge: str, sources: Sequence[str]) -> list[str]:
    """Compare `merge` with the best source and with TF-IDF, where they scored, and name the tasks that it misses."""
    sentences = []
    against_source = _standings(scores, merge, SOURCE)
    if against_source:
        opening = _OPENINGS["ahead" in against_source, "behind" in against_source]
        comparison = _comparison(scores, merge, against_source, sources, "the best source")
        sentences.append(f"{opening}: {merge} {comparison}.")
    against_tfidf = _standings(scores, merge, TFIDF)
    if against_tfidf:
        subject = "The merge" if sentences else merge
        sentences.append(f"{subject} {_comparison(scores, merge, against_tfidf, [TFIDF], TFIDF)}.")
    uncovered = [task for task, cell in scores[merge].items() if task != MEAN and not cell["coverage"]]
    if uncovered:
        sentences.append(f"{merge} covers no item of {_joined(uncovered)}; check the words' language and spelling.")
    return sentences


def _standings(scores: Scores, merge: str, rival: str) -> dict[str, list[str]]:
    """The tasks on which the merge is ahead, level and behind, if there are any."""
    against = {task: cell["against"].get(rival) for task, cell in scores[merge].items() if task != MEAN}
    by_standing = {standing: [task for task in against if against[task] == standing] for standing in _VERBS}
    return {standing: tasks for standing, tasks in by_standing.items() if tasks}


def _comparison(scores: Scores, merge: str, standings: dict[str, list[str]], rivals: Sequence[str], called: str) -> str:
    """Word the standings: with each task's figures if there are few, and else as counts."""

    def figures(task: str) -> str:
        best = max(scores[rival][task]["score"] for rival in rivals)
        return f"{task} ({scores[merge][task]['score']:.1f} against {best:.1f})"

    total = sum(map(len, standings.values()))
    clauses: list[str] = []
    for standing, tasks in standings.items():
        if total <= _TASKS_WITH_FIGURES or (standing == "behind" and len(tasks) <= _TASKS_WITH_FIGURES):
            where = _joined([figures(task) for task in tasks])
        else:
            where = f"{len(tasks)}" if clauses else f"{len(tasks)} of {total} tasks"
        clauses.append(f"{_VERBS[standing]} {'it' if clauses else called} on {where}")
    return _joined(clauses, ", and ")


def _joined(parts: list[str], last: str = " and ") -> str:
    return last.join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
