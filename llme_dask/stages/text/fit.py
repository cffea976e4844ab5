"""Fit: corrections to the tokens' vectors that bring the sampled texts near to the encoder's vectors for them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.rows import blocks_of, row_ranges
from llme_dask.kernels.text_fit import agreement, leading_axes, mean_length, ridge_steps
from llme_dask.result.text import ARRAYS, TextModel
from llme_dask.stages.text.sample import RANDOM_TEXTS, Sample
from llme_dask.stages.text.teach import Taught
from llme_dask.stages.text.tokens import MAPPED_TEXTS, MOST_TOKENS, Tokens
from llme_dask.store import Folder, Part
from llme_dask.store.text_facts import FitFacts

_PANEL_WIDTH = 48
_ROUNDS = 3
_STEPS = 6
_RIDGE = 0.3
_PLAIN_SHARE = 0.35  # the plain model's length beside the fitted one's; long passages need it
_NEAREST = 10
_NOISE = 0.01  # in the agreement on random texts


@dataclass(frozen=True)
class Fitted:
    key: str
    files: Folder
    facts: FitFacts

    def model(self) -> TextModel:
        return TextModel(*map(self.files.array, ARRAYS))


def _cost(sizes: Sizes) -> Cost:
    texts = sizes.texts + RANDOM_TEXTS
    tokens = min(sizes.words, MOST_TOKENS)
    width = sizes.teacher_dim
    solving = 4.0 * _PANEL_WIDTH * (4 * texts + 9 * tokens) + 900 * texts
    joining = 4.0 * (sizes.dim + width) * 3 * (MAPPED_TEXTS + RANDOM_TEXTS) + 10 * sizes.dim * tokens
    seconds = _ROUNDS * width * (1e-7 * texts + 1e-7 * tokens)
    memory = 60 * MIB + max(solving, joining)
    disk = 8.0 * width * tokens
    return Cost(memory, task_count(width, _PANEL_WIDTH), disk, seconds, lowered_by="--max-texts")


@pipeline_stage("fit", version=1, cost=_cost)
def fit_tokens(executor: StageExecutor, sample: Sample, taught: Taught, tokens: Tokens) -> Fitted:
    """Fit the corrections. A task solves for a panel of the encoder's dimensions; panels share only texts' lengths."""
    panels = row_ranges(taught.dim, _PANEL_WIDTH)
    with executor.stage(tokens.key, returns=FitFacts) as stage:
        if not stage.done:
            earlier: list[str] = []
            for number in range(_ROUNDS + 1):
                named = {f"round-{number}-{place}": (place, panel) for place, panel in enumerate(panels)}
                stage.map(_solve_panel, named, earlier, sample, taught, tokens, detail=f"round {number}")
                earlier = list(named)
            stage.result = stage.one(
                _join, dict(zip(earlier, panels, strict=True)), sample, taught, tokens, name="join"
            )
            stage.discard("round-")
    return Fitted(stage.key, stage.files, stage.result)


def _solve_panel(
    part: Part, own: tuple[int, slice], earlier: list[str], sample: Sample, taught: Taught, tokens: Tokens
) -> None:
    """Improve one panel's corrections from the `earlier` round's. The first round only measures the mapped vectors."""
    place, panel = own
    files = part.work.files
    rows = sample.fitted
    counts = tokens.counts()[rows]
    mean = tokens.files.array("mean")
    targets = np.concatenate(
        [taught.targets(rows[span], mean)[:, panel].copy() for span in blocks_of(slice(0, len(rows)))]
    )
    mapped = tokens.files.array("vectors") @ tokens.files.array("map")[:, panel]
    corrections = np.zeros_like(mapped)
    if earlier:
        squares, products = np.sum([files.array(f"{name}.sums") for name in earlier], axis=0)
        lengths = np.maximum(np.sqrt(squares), np.float32(0.01) * np.sqrt(squares.mean()) + np.float32(1e-9))
        # A sum cannot point straight at its target, so it aims beyond, or each round would shorten it.
        roots = np.sqrt(sample.weights()[rows])
        wanted = targets * (roots / max(np.mean(products / lengths), np.float32(0.1)))[:, None]
        scaled = sparse.diags_array(roots / lengths) @ counts
        before = files.array(earlier[place])
        corrections = tokens.neighbours() @ before
        wanted -= scaled @ (mapped + corrections)
        used = np.flatnonzero(np.bincount(counts.indices))
        corrections[used] += ridge_steps(scaled[:, used], wanted, _RIDGE, (before - corrections)[used], _STEPS)
    sums = counts @ (mapped + corrections)
    part.save(part.name, corrections)
    part.save(f"{part.name}.sums", np.stack([np.vecdot(sums, sums), np.vecdot(sums, targets)]))


def _join(part: Part, panels: dict[str, slice], sample: Sample, taught: Taught, tokens: Tokens) -> FitFacts:
    """Set the fitted table beside the plain one, keep the texts' leading directions, and test that."""
    files = part.work.files
    counts = tokens.counts()
    vectors, to_teacher, rows = map(tokens.files.array, ("vectors", "map", "rows"))
    some = counts[sample.some_fitted(MAPPED_TEXTS)]
    dim = vectors.shape[1]
    plain = some @ vectors
    fitted = plain @ to_teacher + np.hstack([some @ files.array(name) for name in panels])
    scale = mean_length(plain) / mean_length(fitted)
    axes = leading_axes(np.hstack([scale * fitted, _PLAIN_SHARE * plain]), dim)
    from_fitted = scale * axes[: taught.dim]
    from_plain = _PLAIN_SHARE * axes[taught.dim :]
    corrections = np.empty((len(rows), dim), np.float16)
    for span in blocks_of(slice(0, len(rows))):
        corrections[span] = np.hstack([files.rows(name, span) for name in panels]) @ from_fitted
    projection = to_teacher @ from_fitted + from_plain
    order = np.argsort(rows)
    centre, whitening = map(tokens.files.array, ("centre", "axes"))
    model = TextModel(centre, whitening, projection, rows[order].astype(np.int32), corrections[order])
    for name, values in zip(ARRAYS, model, strict=True):
        part.save(name, values)

    def before_and_after(held: np.ndarray) -> list[float]:
        used = np.unique(counts[held].indices)
        targets = taught.targets(held, tokens.files.array("mean"))
        plain = counts[held] @ vectors
        fitted = plain @ projection + counts[held][:, used] @ corrections[used].astype(np.float32)
        return [agreement(each, targets, min(_NEAREST, len(held) // 5)) for each in (plain, fitted)]

    own, random = map(before_and_after, sample.held)
    helps = own[1] > own[0] and random[1] >= random[0] - _NOISE
    return {"texts": sample.own, "held_out": len(sample.held[0]), "own": own, "random": random, "used": helps}
