"""Scores embeddings on chosen tasks under chosen rules, which are read and checked before any slow work."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from llme_dask.errors import LlmeError
from llme_dask.evaluation.analogies import Analogies
from llme_dask.evaluation.cache import ScoreCache
from llme_dask.evaluation.catalogue import MEAN_OF
from llme_dask.evaluation.embeddings import Embedding
from llme_dask.evaluation.parallel_texts import ParallelTexts
from llme_dask.evaluation.related_pairs import RelatedPairs
from llme_dask.evaluation.rules import Rules
from llme_dask.evaluation.scores import Scores, tabulate
from llme_dask.evaluation.scoring import candidate_embedding, evaluate_all, named_embedding
from llme_dask.evaluation.text_tasks import Task, TextTask
from llme_dask.evaluation.translations import Translations

_CASE_RULES = {
    "fold": "Letter case is ignored; where a word has several spellings, the lower-case one is used.",
    "lower": "Words are lower-cased, and only lower-case spellings are looked up.",
    "exact": "Words are taken as written.",
}


@dataclass(frozen=True)
class Evaluator:
    tasks: dict[str, Task]
    rules: Rules
    cache: ScoreCache
    translations: dict[str, Translations] = field(default_factory=dict)
    parallel: dict[str, ParallelTexts] = field(default_factory=dict)  # those that no row suits get no column

    @property
    def has_mean(self) -> bool:
        return set(MEAN_OF) <= set(self.tasks)

    def check(self, rows: Sequence[Embedding], coming: Collection[str] = ()) -> None:
        """Refuse unreadable rows, and rules that name neither one of them nor a row that is still to be built."""
        for row in rows:
            row.check()
        for name in (self.rules.covered_by, self.rules.candidates_from):
            if name and name not in coming:
                named_embedding(name, rows)
        for task in self.translations.values():
            if not any(task.suits(row.merged) for row in rows):
                raise LlmeError(f"--dictionary needs a result that has the languages {task.source} and {task.target}")

    def score(self, rows: Sequence[Embedding], *, mean: bool = False) -> Scores:
        if mean and not self.has_mean:
            raise LlmeError(f"the mean similarity needs the tasks {', '.join(MEAN_OF)}")
        outcomes = evaluate_all(rows, self.tasks, self.rules, self.cache)
        for name, task in self.translations.items():
            for own in outcomes.values():
                own[name] = None
                own[f"{name} vectors"] = None
            for row in rows:
                if task.suits(row.merged):
                    with_hints, from_vectors = task.evaluate(row.merged)
                    outcomes[row.name][name] = with_hints
                    outcomes[row.name][f"{name} vectors"] = from_vectors
        for name, texts in self._suited_parallel(rows).items():
            for own in outcomes.values():
                own[name] = None
            for row in rows:
                if texts.suits(row.merged):
                    outcomes[row.name][name] = texts.evaluate(row.merged)
        if not any(outcomes.values()):
            raise LlmeError(
                "the only tasks are parallel texts, and none of the vectors are a result with their languages"
            )
        return tabulate(outcomes, [row.name for row in rows if row.merged is None], mean=mean)

    def _suited_parallel(self, rows: Sequence[Embedding]) -> dict[str, ParallelTexts]:
        return {name: task for name, task in self.parallel.items() if any(task.suits(row.merged) for row in rows)}

    def notes(self, rows: Sequence[Embedding]) -> list[str]:
        """The rules in words, to go with a table."""
        rules = self.rules
        on_texts = [isinstance(task, TextTask) for task in self.tasks.values()]
        notes = [] if all(on_texts) else [_CASE_RULES[rules.case]]
        if any(on_texts):
            notes.append(
                "Texts are embedded as `llme encode` does. Coverage is the share of their words that have a vector."
            )
        if rules.shared:
            notes.append("Only the items and candidates that every row covers are scored.")
        elif rules.covered_by or not all(on_texts):
            items = f"Only the items that {rules.covered_by} covers are" if rules.covered_by else "Every item is"
            notes.append(
                f"{items} scored. A missing word makes a cosine 0 or an answer wrong, and drops out of a text."
            )
        if any(isinstance(task, Analogies) for task in self.tasks.values()):
            row_name = candidate_embedding(rows, rules).name
            notes.append(
                f"Analogy candidates: the first {rules.candidates:,} words of {row_name}, and the questions' words."
            )
        for name, task in self.tasks.items():
            if isinstance(task, RelatedPairs):
                notes.append(f"{name} has no ratings. {task.describe()}")
        if self.translations:
            notes.append(
                "A dictionary's columns give the precision at 1 of `llme translate`, and of the vectors alone. "
                "Case is ignored, and a word that is not covered is wrong."
            )
        suited = self._suited_parallel(rows)
        for name, texts in self.parallel.items():
            notes.append(f"{name}: {texts.describe()}" if name in suited else f"No result has the languages of {name}.")
        if len(rows) > 1:
            notes.append("* marks a significant gain over the best source (paired test, p < 0.05).")
        return notes
