"""Pair fit: a further language's text model, whose vectors for texts are near to those of their translations."""

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.pair_fit import chance_of_translation, finds_translation, is_clear_gain, share_nearer
from llme_dask.kernels.rows import blocks_of
from llme_dask.kernels.text_fit import linear_map
from llme_dask.stages.text.corrections import (
    LINEAR_MAP,
    MAPPED_TEXTS,
    STEPS_ON_THE_WAY,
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
from llme_dask.store.text_facts import ParallelFacts

_PRIOR_TEXTS = 3000
_RIDGE = 1.0
_RIVALS = 500  # the random translations that each pair's own is ranked among
_LIKELY = 0.5


@pipeline_stage("pair-fit", version=1, cost=fit_cost)
def fit_to_translations(executor: StageExecutor, sample: Sample, taught: Taught, tokens: Tokens) -> Fitted:
    """Fit a linear map and then corrections, and test the model on the held-out pairs."""
    with executor.stage(tokens.key, taught.key, returns=ParallelFacts) as stage:
        if not stage.done:
            left_out = stage.one(_start, sample, taught, tokens, name="round-start")["left_out"]
            has_pairs = left_out < len(sample.fitted)
            panels = solve_corrections(stage, taught, tokens, _RIDGE) if has_pairs else {}
            stage.result = stage.one(_join, panels, left_out, sample, taught, tokens, name="join")
            stage.discard(STEPS_ON_THE_WAY)
    return Fitted(stage.key, stage.files, {"parallel": stage.result}, stage.result["used"])


def _start(part: Part, sample: Sample, taught: Taught, tokens: Tokens) -> dict[str, int]:
    """Weight each pair by the chance that it is a true one, and fit the map on the likely ones."""
    chances = _chances(sample, taught, tokens)
    likely = np.flatnonzero(chances > _LIKELY)
    rows = likely[:MAPPED_TEXTS]
    to_first = np.eye(taught.dim, dtype=np.float32)
    if len(rows):
        sums = tokens.counts()[rows] @ tokens.files.array("vectors")
        to_first = linear_map(sums, taught.parts.take(rows), _PRIOR_TEXTS, same_space=True)
    weights = np.where(chances > _LIKELY, chances * sample.weights(), np.float32(0))
    save_start(part, to_first, np.zeros(taught.dim, np.float32), weights)
    return {"left_out": len(sample.fitted) - len(likely)}


def _chances(sample: Sample, taught: Taught, tokens: Tokens) -> np.ndarray:
    """For each pair, the chance that it is a true one. It is zero if it is held out, or a side has no known word."""
    rows = sample.fitted
    counts = tokens.counts()
    vectors = tokens.files.array("vectors")
    rivals = taught.parts.take(np.random.default_rng(0).permutation(rows)[:_RIVALS])
    shares = np.empty(len(rows))
    has_vectors = np.empty(len(rows), bool)
    for span in blocks_of(slice(0, len(rows))):
        texts = counts[rows[span]] @ vectors
        translations = taught.parts.take(rows[span])
        shares[span] = share_nearer(texts, translations, rivals)
        has_vectors[span] = texts.any(axis=1) & translations.any(axis=1)
    chances = np.zeros(sample.count, np.float32)
    chances[rows[has_vectors]] = chance_of_translation(shares[has_vectors])
    return chances


def _join(part: Part, panels: Panels, left_out: int, sample: Sample, taught: Taught, tokens: Tokens) -> ParallelFacts:
    """Store the model, and test it. Without `panels` there was no pair to fit, and the model is the plain one."""
    files = part.work.files
    to_first = files.array(LINEAR_MAP)
    if panels:
        corrections = joined_corrections(files, panels, tokens, np.eye(taught.dim, dtype=np.float32))
    else:
        corrections = np.zeros((tokens.count, taught.dim), np.float16)
    save_model(part, tokens, to_first, corrections)

    held, _ = sample.held
    plain, fitted = plain_and_fitted(tokens, held, to_first, corrections)
    _, distinct = np.unique(plain, axis=0, return_index=True)  # a text can find only one of its translations
    translations = taught.parts.take(held[distinct])
    before = finds_translation(plain[distinct], translations)
    after = finds_translation(fitted[distinct], translations)
    return {
        "pairs": sample.own,
        "left_out": left_out,
        "held_out": len(distinct),
        "found": [float(before.mean()), float(after.mean())],
        "used": is_clear_gain(before, after),
    }
