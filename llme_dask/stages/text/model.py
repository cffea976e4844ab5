"""Text: the model that turns a version's rows into text vectors, stored with the version."""

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import StageExecutor
from llme_dask.partitions.vectors import PUBLISHED_PART_ROWS
from llme_dask.result.reader import Result
from llme_dask.result.text import ARRAYS, TextEncoder
from llme_dask.stages.text.align import COMPARED_TOKENS, SEARCHED_TEXTS, measure_drift, rotated_model
from llme_dask.stages.text.corrections import Fitted
from llme_dask.stages.text.tokens import MOST_TOKENS
from llme_dask.stages.text.whitening import COMMON_WORDS, Whitening
from llme_dask.store import Folder, Part
from llme_dask.store.manifest import Manifest, read_manifest
from llme_dask.store.text_facts import TextFacts
from llme_dask.store.work import Files, content_of


def _cost(sizes: Sizes) -> Cost:
    dim = sizes.written_dim
    fitted = 10 * dim * min(sizes.written_words, MOST_TOKENS) if sizes.texts else 0
    if not sizes.previous_words:  # there is no other model to rotate it onto
        return Cost(30 * MIB + 8 * sizes.written_words + fitted + 60 * dim**2, 1, fitted + 8 * dim**2, 0.1, 0.1)
    known = min(sizes.written_words, COMMON_WORDS)
    tokens = min(sizes.written_words, COMPARED_TOKENS)
    memory = 30 * MIB + 2 * (40 * sizes.written_words + 250 * known) + 4.0 * dim * 6 * tokens + 60 * dim**2
    memory += 4 * dim * min(sizes.written_words, PUBLISHED_PART_ROWS)  # the part that is being read
    memory += 4 * SEARCHED_TEXTS * (SEARCHED_TEXTS + 6 * dim)
    seconds = 4e-6 * known + 2e-7 * dim * tokens
    return Cost(memory + fitted, 1, 2.0 * dim * tokens, seconds, seconds)


@pipeline_stage("text", version=4, cost=_cost)
def store_text_model(
    executor: StageExecutor,
    folder: Folder,
    draft: Manifest,
    whitening: Whitening,
    previous: Folder | None,
    like: Result | None,
    fitted: Fitted | None,
) -> tuple[Files, TextFacts]:
    """Write the model into `folder`, which holds the rows that `draft` lists, rotated onto that of `previous`.

    A further language instead takes the whitening and projection of the first, `like`, so that their texts compare.
    """
    manifests = (draft, previous and read_manifest(previous), like and like.manifest)
    inputs = [[each and content_of(each["files"]) for each in manifests], whitening.key, fitted and fitted.key]
    place = folder.url.removeprefix(executor.output.root.url)
    with executor.stage(place, inputs, returns=TextFacts, into=lambda _: folder) as stage:
        if not stage.done:
            first = like and (like.folder, like.manifest)
            stage.result = stage.one(_make_model, draft, whitening, previous, first, fitted)
    return stage.written, stage.result


def _make_model(
    part: Part,
    draft: Manifest,
    whitening: Whitening,
    previous: Folder | None,
    like: tuple[Folder, Manifest] | None,
    fitted: Fitted | None,
) -> TextFacts:
    result = Result(part.work.files, manifest=draft)
    earlier = previous and Result(previous)
    facts: TextFacts = {"dim": result.dim, "mean_cosine": None}
    model = whitening.model(result.rotation)
    if fitted:
        facts |= fitted.facts
        if fitted.used:
            model = fitted.model()
    if like and not (fitted and fitted.used):  # a fit starts from the first language's map, and changes it
        first_folder, first_manifest = like
        first = Result(first_folder, manifest=first_manifest).text_model
        if first:
            model = model._replace(axes=first.axes, projection=first.projection)
    if earlier and earlier.dim == result.dim:
        encoder = TextEncoder(result.guesser_of(result.common_rows[:COMMON_WORDS]), model)
        old = _earlier_encoder(earlier, result)
        if any(old.tokens()) and any(encoder.tokens()):
            if not like:
                model = rotated_model(encoder, old)
            drift = measure_drift(TextEncoder(encoder.guesser, model), old)
            facts["mean_cosine"] = drift.mean_cosine
            facts["search_change"] = drift.search_change
    for name, array in zip(ARRAYS, model, strict=True):
        part.save_durably(name, array)
    return facts


def _earlier_encoder(earlier: Result, result: Result) -> TextEncoder:
    """The earlier version's encoder, with only the words that were common then or are common now."""
    wanted = np.zeros(len(earlier) + 1, bool)  # the last is for the row -1, of a word that it lacks
    wanted[earlier.common_rows[:COMMON_WORDS]] = True
    if len(earlier) > COMMON_WORDS:
        wanted[earlier.rows_of(result.words_at(result.common_rows[:COMPARED_TOKENS]))] = True
    return TextEncoder(earlier.guesser_of(earlier.common_rows[wanted[earlier.common_rows]]), earlier.text_model)
