"""Gathers what a report shows, and renders it as one self-contained page."""

import base64
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import jinja2

from llme_dask.compare import plots
from llme_dask.compare.samples import Neighbours, candidate_words, nearest_words, telling_words
from llme_dask.evaluation.cache import ScoreCache
from llme_dask.evaluation.catalogue import describe_tasks
from llme_dask.evaluation.embeddings import Embedding
from llme_dask.evaluation.evaluator import Evaluator
from llme_dask.evaluation.scores import Scores, cell_text
from llme_dask.evaluation.scoring import TFIDF
from llme_dask.evaluation.verdict import verdict
from llme_dask.result.summary import release_lines
from llme_dask.store.manifest import StageRecord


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
    tasks: Mapping[str, str] = field(default_factory=dict)  # each spelt out
    verdict: Sequence[str] = ()

    def score(self, evaluator: Evaluator) -> None:
        rows = [*self.sources, *self.merges, *self.variants]
        self.scores = evaluator.score(rows, mean=evaluator.has_mean)
        self.notes = evaluator.notes(rows)
        self.tasks = describe_tasks(evaluator.tasks) | {
            name: task.describe() for name, task in evaluator.parallel.items()
        }
        self.verdict = verdict(self.scores, self.merges[0].name, [row.name for row in self.sources])

    def render(self, words: Sequence[str], cache: ScoreCache) -> tuple[str, dict[str, bytes]]:
        """Make the page, and its plots by name. Without `words`, the sample shows what the merge changed."""
        subject = self.merges[0]
        images = self._plots()
        samples, neighbours = self._samples(words, cache)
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
            source_names=list(self._baselines()),
            table=self._baselines() | self._scores_of(self.merges),
            ablation=self._labelled(self.without),
            sweeps=self._sweep_scores(),
            images={name: base64.b64encode(png).decode() for name, png in images.items()},
            samples=samples,
            neighbours=neighbours,
            solves=self._solves(),
            release_lines=release_lines,
            seconds={row.name: _stage_seconds(row) for row in self.merges},
        )
        return page, images

    def _sweep_scores(self) -> dict[str, Scores]:
        """For each swept setting that has scores, those of each value."""
        sweeps = {setting: self._labelled(names) for setting, names in self.sweeps.items()}
        return {setting: by_value for setting, by_value in sweeps.items() if by_value}

    def _scores_of(self, rows: Sequence[Embedding]) -> Scores:
        return self._labelled({row.name: row.name for row in rows})

    def _labelled(self, rows: Mapping[str, str]) -> Scores:
        return {label: self.scores[name] for label, name in rows.items() if name in self.scores}

    def _baselines(self) -> Scores:
        """The scores of TF-IDF, if it has any, and of the sources."""
        return self._labelled({TFIDF: TFIDF}) | self._scores_of(self.sources)

    def _samples(self, asked: Sequence[str], cache: ScoreCache) -> tuple[dict[str, str], dict[str, Neighbours]]:
        """The words to show, each with a caption, and every embedding's neighbours of them."""
        subject = self.merges[0]
        question = ("samples", [row.fingerprint for row in self.sources])
        words = list(asked) or cache.get_or_compute(subject, question, partial(candidate_words, subject, self.sources))
        merged, *others = (
            cache.get_or_compute(row, ("nearest", words), partial(nearest_words, row, words))
            for row in [subject, *self.sources]
        )
        sources = {row.name: found for row, found in zip(self.sources, others, strict=True)}
        captions = dict.fromkeys(asked, "") if asked else telling_words(merged, sources)
        return captions, {subject.name: merged} | sources

    def _solves(self) -> dict[str, StageRecord]:
        stages = ((row.name, record) for row in self.merges for record in row.manifest["stages"])
        return {name: record for name, record in stages if record.get("residual_by_round")}

    def _plots(self) -> dict[str, bytes]:
        images = {}
        sources = self._scores_of(self.sources)
        subject = self.merges[0]
        if self.scores:
            images["scores"] = plots.scores_plot(self._baselines() | self._scores_of(self.merges), self._baselines())
        ablation = self._labelled(self.without)
        if ablation:
            images["ablation"] = plots.ablation_plot(ablation, self.scores[subject.name])
        for setting, by_value in self._sweep_scores().items():
            images[f"sweep-{setting}"] = plots.sweep_plot(setting, by_value, sources)
        # Some format 1 results recorded only residuals.
        errors = {
            name: solve.get("error_by_round", solve["residual_by_round"]) for name, solve in self._solves().items()
        }
        if errors:
            images["convergence"] = plots.convergence_plot(errors, subject.manifest["settings"].get("tolerance"))
        return images


def _stage_seconds(merge: Embedding) -> dict[str, float]:
    """Sum each stage's task time over the sources. Wall times would count twice, since sources go side by side."""
    seconds: dict[str, float] = defaultdict(float)
    for record in merge.manifest["stages"]:
        seconds[record["stage"]] += record["task_seconds"]
    return dict(seconds)
