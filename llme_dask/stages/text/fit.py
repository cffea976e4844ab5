"""Fit: a text model whose vectors for the sampled texts are near to the encoder's."""

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.text_fit import agreement, leading_axes, linear_map, mean_length
from llme_dask.stages.text.corrections import (
    LINEAR_MAP,
    MAPPED_TEXTS,
    STEPS_ON_THE_WAY,
    TARGETS_MEAN,
    Fitted,
    Panels,
    fit_cost,
    joined_corrections,
    plain_and_fitted,
    save_model,
    save_start,
    solve_corrections,
)
from llme_dask.stages.text.sample import Sample
from llme_dask.stages.text.teach import Taught
from llme_dask.stages.text.tokens import Tokens
from llme_dask.store import Part
from llme_dask.store.text_facts import FitFacts

_PRIOR_TEXTS = 3000
_RIDGE = 0.3
_PLAIN_SHARE = 0.35  # the plain model's length beside the fitted one's; long passages need it
_NEAREST = 10
_NOISE = 0.01  # in the agreement on random texts


@pipeline_stage("fit", version=2, cost=fit_cost)
def fit_to_encoder(executor: StageExecutor, sample: Sample, taught: Taught, tokens: Tokens) -> Fitted:
    """Fit a linear map and then corrections, and test the model on the held-out texts."""
    with executor.stage(tokens.key, taught.key, returns=FitFacts) as stage:
        if not stage.done:
            stage.one(_start, sample, taught, tokens, name="round-start")
            panels = solve_corrections(stage, taught, tokens, _RIDGE)
            stage.result = stage.one(_join, panels, sample, taught, tokens, name="join")
            stage.discard(STEPS_ON_THE_WAY)
    return Fitted(stage.key, stage.files, {"fit": stage.result}, stage.result["used"])


def _start(part: Part, sample: Sample, taught: Taught, tokens: Tokens) -> None:
    rows = sample.some_fitted(MAPPED_TEXTS)
    sums = tokens.counts()[rows] @ tokens.files.array("vectors")
    mean = taught.mean(np.arange(sample.own, sample.count))
    save_start(part, linear_map(sums, taught.targets(rows, mean), _PRIOR_TEXTS), mean, sample.weights())


def _join(part: Part, panels: Panels, sample: Sample, taught: Taught, tokens: Tokens) -> FitFacts:
    """Set the fitted table beside the plain one, keep the texts' leading directions, and test that."""
    files = part.work.files
    to_teacher = files.array(LINEAR_MAP)
    some = tokens.counts()[sample.some_fitted(MAPPED_TEXTS)]
    plain = some @ tokens.files.array("vectors")
    fitted = plain @ to_teacher + np.hstack([some @ files.array(name) for name in panels])
    scale = mean_length(plain) / mean_length(fitted)
    axes = leading_axes(np.hstack([scale * fitted, _PLAIN_SHARE * plain]), plain.shape[1])
    from_fitted = scale * axes[: taught.dim]
    from_plain = _PLAIN_SHARE * axes[taught.dim :]
    corrections = joined_corrections(files, panels, tokens, from_fitted)
    turn = to_teacher @ from_fitted + from_plain
    save_model(part, tokens, turn, corrections)

    def before_and_after(held: np.ndarray) -> list[float]:
        targets = taught.targets(held, files.array(TARGETS_MEAN))
        both = plain_and_fitted(tokens, held, turn, corrections)
        return [agreement(each, targets, min(_NEAREST, len(held) // 5)) for each in both]

    own, random = map(before_and_after, sample.held)
    helps = own[1] > own[0] and random[1] >= random[0] - _NOISE
    return {"texts": sample.own, "held_out": len(sample.held[0]), "own": own, "random": random, "used": helps}
