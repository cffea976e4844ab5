"""Solves for the corrections to tokens' vectors that bring the sums of texts' tokens near to their targets.

The targets are an encoder's vectors for the texts, or the first language's vectors for their translations.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import Stage
from llme_dask.kernels.rows import blocks_of, row_ranges
from llme_dask.kernels.text_fit import ridge_steps
from llme_dask.result.text import ARRAYS, TextModel
from llme_dask.stages.text.sample import RANDOM_TEXTS
from llme_dask.stages.text.teach import Taught
from llme_dask.stages.text.tokens import MOST_TOKENS, Tokens
from llme_dask.store import Folder, Part
from llme_dask.store.text_facts import TextFacts

MAPPED_TEXTS = 20_000  # the most that the linear map is fitted on
STEPS_ON_THE_WAY = "round-"  # the prefix of every file but the model's
LINEAR_MAP = "round-start-map"
TARGETS_MEAN = "round-start-mean"
_WEIGHTS = "round-start-weights"
_PANEL_WIDTH = 48
_ROUNDS = 3
_STEPS = 6

Panels = dict[str, slice]  # the file of each panel's corrections, and the targets' columns that it is for


@dataclass(frozen=True)
class Fitted:
    """A fitted model, what the manifest says of it, and whether it did well enough on held-out texts to be used."""

    key: str
    files: Folder
    facts: TextFacts
    used: bool

    def model(self) -> TextModel:
        return TextModel(*map(self.files.array, ARRAYS))


def fit_cost(sizes: Sizes) -> Cost:
    texts = sizes.texts + RANDOM_TEXTS
    tokens = min(sizes.words, MOST_TOKENS)
    width = sizes.teacher_dim
    solving = 4.0 * _PANEL_WIDTH * (4 * texts + 9 * tokens) + 900 * texts
    joining = 4.0 * (sizes.dim + width) * 3 * (MAPPED_TEXTS + RANDOM_TEXTS) + 10 * sizes.dim * tokens
    seconds = _ROUNDS * width * (1e-7 * texts + 1e-7 * tokens)
    memory = 60 * MIB + max(solving, joining)
    disk = 8.0 * width * tokens
    return Cost(memory, task_count(width, _PANEL_WIDTH), disk, seconds, lowered_by="--max-texts")


def save_start(part: Part, linear_map: np.ndarray, targets_mean: np.ndarray, weights: np.ndarray) -> None:
    """Store what `solve_corrections` starts from. A text of weight zero is left out of the fit."""
    part.save(LINEAR_MAP, linear_map)
    part.save(TARGETS_MEAN, targets_mean)
    part.save(_WEIGHTS, weights)


def solve_corrections(stage: Stage[Any], taught: Taught, tokens: Tokens, ridge: float) -> Panels:
    """A task solves for a panel of the targets' dimensions. Panels share only the lengths of the texts' sums."""
    panels = row_ranges(taught.dim, _PANEL_WIDTH)
    earlier: list[str] = []
    for number in range(_ROUNDS + 1):
        named = {f"round-{number}-{place}": (place, panel) for place, panel in enumerate(panels)}
        stage.map(_solve_panel, named, earlier, taught, tokens, ridge, detail=f"round {number}")
        earlier = list(named)
    return dict(zip(earlier, panels, strict=True))


def _solve_panel(
    part: Part, own: tuple[int, slice], earlier: list[str], taught: Taught, tokens: Tokens, ridge: float
) -> None:
    """Improve one panel's corrections from the `earlier` round's. The first round only measures the mapped vectors."""
    place, panel = own
    files = part.work.files
    weights = files.array(_WEIGHTS)
    rows = np.flatnonzero(weights)
    counts = tokens.counts()[rows]
    mean = files.array(TARGETS_MEAN)
    targets = np.empty((len(rows), panel.stop - panel.start), np.float32)
    for span in blocks_of(slice(0, len(rows))):
        targets[span] = taught.targets(rows[span], mean)[:, panel]
    mapped = tokens.files.array("vectors") @ files.array(LINEAR_MAP)[:, panel]
    corrections = np.zeros_like(mapped)
    if earlier:
        squares, products = np.sum([files.array(f"{name}.sums") for name in earlier], axis=0)
        lengths = np.maximum(np.sqrt(squares), np.float32(0.01) * np.sqrt(squares.mean()) + np.float32(1e-9))
        # A sum cannot point straight at its target, so it aims beyond, or each round would shorten it.
        roots = np.sqrt(weights[rows])
        wanted = targets * (roots / max(np.mean(products / lengths), np.float32(0.1)))[:, None]
        scaled = sparse.diags_array(roots / lengths) @ counts
        before = files.array(earlier[place])
        corrections = tokens.neighbours() @ before
        wanted -= scaled @ (mapped + corrections)
        used = np.flatnonzero(np.bincount(counts.indices))
        corrections[used] += ridge_steps(scaled[:, used], wanted, ridge, (before - corrections)[used], _STEPS)
    sums = counts @ (mapped + corrections)
    part.save(part.name, corrections)
    part.save(f"{part.name}.sums", np.stack([np.vecdot(sums, sums), np.vecdot(sums, targets)]))


def joined_corrections(files: Folder, panels: Iterable[str], tokens: Tokens, turn: np.ndarray) -> np.ndarray:
    """(tokens, dim): the panels side by side, times a (targets' dim, dim) matrix."""
    corrections = np.empty((tokens.count, turn.shape[1]), np.float16)
    for span in blocks_of(slice(0, tokens.count)):
        corrections[span] = np.hstack([files.rows(name, span) for name in panels]) @ turn
    return corrections


def save_model(part: Part, tokens: Tokens, turn: np.ndarray, corrections: np.ndarray) -> None:
    """Store the model in which a token adds its plain vector times `turn`, and its correction."""
    centre, whitening, projection, rows = map(tokens.files.array, ("centre", "axes", "projection", "rows"))
    order = np.argsort(rows)
    model = TextModel(centre, whitening, projection @ turn, rows[order].astype(np.int32), corrections[order])
    for name, values in zip(ARRAYS, model, strict=True):
        part.save(name, values)


def plain_and_fitted(
    tokens: Tokens, rows: np.ndarray, turn: np.ndarray, corrections: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sums of these texts' tokens, before the fit and in the model that `save_model` stores."""
    counts = tokens.counts()[rows]
    used = np.unique(counts.indices)
    plain = counts @ tokens.files.array("vectors")
    return plain, plain @ turn + counts[:, used] @ corrections[used].astype(np.float32)
