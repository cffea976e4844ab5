"""The report's plots, each as the bytes of a PNG file."""

import io
import math
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from llme_dask.evaluation.scores import Cell, Scores

MERGED = "#1f62b0"
SOURCE = "#7b838d"
_WIDTH_INCHES = 11
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # names are the user's text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaed",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
_Arguments = ParamSpec("_Arguments")


def as_png(draw: Callable[_Arguments, Figure]) -> Callable[_Arguments, bytes]:
    @wraps(draw)
    def drawn(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> bytes:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(), io.BytesIO() as file:
            warnings.filterwarnings("ignore", "Glyph .* missing")
            draw(*arguments, **keywords).savefig(file, format="png", dpi=130)
            return file.getvalue()

    return drawn


def _panels(scores: Scores, height: float, **shared: Any) -> tuple[Figure, dict[str, Any]]:
    """Make a figure with one panel for each task that has items."""
    tasks = [task for task in next(iter(scores.values())) if any(row[task]["items"] for row in scores.values())]
    rows = max(1, math.ceil(len(tasks) / 5))
    figure = Figure((_WIDTH_INCHES, rows * height + 0.4))
    axes = figure.subplots(rows, max(1, math.ceil(len(tasks) / rows)), squeeze=False, **shared).ravel()
    for spare in axes[len(tasks) :]:
        spare.set_visible(False)
    for task, panel in zip(tasks, axes, strict=False):
        panel.set_title(task, fontweight="bold")
    return figure, dict(zip(tasks, axes, strict=False))


def _bounds(cells: Sequence[Cell]) -> np.ndarray:
    """(3, n_cells): the scores and their intervals' ends, with NaN where there is none."""
    return np.array([[cell[key] for cell in cells] for key in ("score", "low", "high")], float)


@as_png
def scores_plot(scores: Scores, sources: Collection[str]) -> Figure:
    figure, panels = _panels(scores, 0.6 + 0.17 * len(scores), sharey=True)
    places = -np.arange(len(scores))
    colours = [SOURCE if name in sources else MERGED for name in scores]
    for task, panel in panels.items():
        score, low, high = _bounds([row[task] for row in scores.values()])
        panel.hlines(places, low, high, colours)
        panel.scatter(score, places, 18, colours)
        panel.set_yticks(places, list(scores))
        panel.set_ylim(0.4 - len(scores), 0.6)
    figure.supxlabel("Score, with its 95% interval; merges are blue", fontsize=9)
    return figure


@as_png
def ablation_plot(without: Scores, whole: dict[str, Cell]) -> Figure:
    """`without` has a row for each source that was left out."""
    figure, panels = _panels(without, 0.7 + 0.2 * len(without), sharex=True, sharey=True)
    places = -np.arange(len(without))
    for task, panel in panels.items():
        changes = [row[task]["score"] - whole[task]["score"] for row in without.values()]
        panel.barh(places, changes, color=["#c0492f" if change < 0 else MERGED for change in changes])
        panel.axvline(0, color="black", linewidth=0.8)
        panel.set_yticks(places, list(without))
        panel.tick_params(labelbottom=True)
    figure.supxlabel("Change in score when the source is left out", fontsize=9)
    return figure


@as_png
def sweep_plot(setting: str, by_value: Scores, sources: Scores) -> Figure:
    figure, panels = _panels(by_value, 1.9)
    places = range(len(by_value))
    for task, panel in panels.items():
        score, low, high = _bounds([row[task] for row in by_value.values()])
        panel.fill_between(places, low, high, color=MERGED, alpha=0.12, linewidth=0)
        panel.plot(places, score, "o-", color=MERGED, markersize=4)
        panel.axhline(max(row[task]["score"] for row in sources.values()), color=SOURCE, linestyle="--")
        panel.set_xticks(places, list(by_value))
    figure.supxlabel(f"{setting}; the band is the 95% interval, and the dashed line the best source", fontsize=9)
    return figure


@as_png
def convergence_plot(errors: Mapping[str, Sequence[float]], tolerance: float | None) -> Figure:
    figure = Figure((_WIDTH_INCHES, 3))
    panel = figure.subplots()
    for name, history in errors.items():
        panel.semilogy(np.maximum(history, 1e-12), "o-", markersize=4, label=name)
    if tolerance:
        panel.axhline(tolerance, color=SOURCE, linestyle="--", label="tolerance")
    panel.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.set(xlabel="Round", ylabel="Error bound")
    figure.legend(loc="outside right upper")
    return figure
