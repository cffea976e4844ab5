"""Gathers what a report shows, and renders it as one self-contained page."""

import base64
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jinja2

from llme_dask.compare import plots
from llme_dask.compare.samples import nearest_words, sample_words
from llme_dask.evaluation.cache import ScoreCache
from llme_dask.evaluation.embeddings import Embedding
from llme_dask.evaluation.evaluator import Evaluator
from llme_dask.evaluation.scores import Scores, cell_text


@dataclass
class Report:
    """`merges` starts with the subject. `without` and `sweeps` name the rows of `variants`, as a study does."""

    sources: Sequence[Embedding]
    merges: Sequence[Embedding]
    warnings: Sequence[str]
    variants: Sequence[Embedding] = ()
    without: Mapping[str, str] = field(default_factory=dict)
    sweeps: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    scores: Scores = field(default_factory=dict)
    notes: Sequence[str] = ()

    def score(self, evaluator: Evaluator) -> None:
        rows = [*self.sources, *self.merges, *self.variants]
        self.scores, self.notes = evaluator.score(rows, mean=evaluator.has_mean), evaluator.notes(rows)

    def render(self, words: Sequence[str], cache: ScoreCache) -> tuple[str, dict[str, bytes]]:
        """The page, and its plots by name."""
        subject, images = self.merges[0], self._plots()
        words = list(words) or cache.get_or_compute(subject, "samples", partial(sample_words, subject))
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("llme_dask.compare", ""),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {"cell_text": cell_text, "thousands": "{:,}".format}
        page = environment.get_template("report.html.jinja").render(
            report=self,
            subject=subject,
            source_names=[row.name for row in self.sources],
            table=self._scores_of(self.sources) | self._scores_of(self.merges),
            behind=self._tasks_behind(),
            ablation=self._labelled(self.without),
            sweeps={setting: rows for setting, names in self.sweeps.items() if (rows := self._labelled(names))},
            images={name: base64.b64encode(png).decode() for name, png in images.items()},
            words=words,
            neighbours={
                row.name: cache.get_or_compute(row, ("nearest", words), partial(nearest_words, row, words))
                for row in [subject, *self.sources]
            },
            solves=self._solves(),
            seconds={row.name: _stage_seconds(row) for row in self.merges},
        )
        return page, images

    def _scores_of(self, rows: Sequence[Embedding]) -> Scores:
        return self._labelled({row.name: row.name for row in rows})

    def _labelled(self, rows: Mapping[str, str]) -> Scores:
        return {label: self.scores[name] for label, name in rows.items() if name in self.scores}

    def _tasks_behind(self) -> list[str]:
        sources = self._scores_of(self.sources).values()
        own = self.scores.get(self.merges[0].name, {})
        scored = {task: cell["score"] for task, cell in own.items() if cell["score"] is not None}
        return [task for task, score in scored.items() if any(row[task]["score"] > score for row in sources)]

    def _solves(self) -> dict[str, dict[str, Any]]:
        stages = ((row.name, record) for row in self.merges for record in row.manifest["stages"])
        return {name: record for name, record in stages if "residual_by_round" in record}

    def _plots(self) -> dict[str, bytes]:
        images, sources, subject = {}, self._scores_of(self.sources), self.merges[0]
        if self.scores:
            images["scores"] = plots.scores_plot(sources | self._scores_of(self.merges), sources)
        if ablation := self._labelled(self.without):
            images["ablation"] = plots.ablation_plot(ablation, self.scores[subject.name])
        for setting, names in self.sweeps.items():
            if by_value := self._labelled(names):
                images[f"sweep-{setting}"] = plots.sweep_plot(setting, by_value, sources)
        if residuals := {name: record["residual_by_round"] for name, record in self._solves().items()}:
            images["convergence"] = plots.convergence_plot(residuals, subject.manifest["settings"]["tolerance"])
        return images


def _stage_seconds(merge: Embedding) -> dict[str, float]:
    """Task time, summed over sources. Wall times would count twice, since sources go side by side."""
    seconds: dict[str, float] = defaultdict(float)
    for record in merge.manifest["stages"]:
        seconds[record["stage"]] += record["task_seconds"]
    return dict(seconds)
