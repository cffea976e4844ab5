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
from llme_dask.store import Folder, Part
from llme_dask.store.manifest import Manifest, read_manifest
from llme_dask.store.text_facts import TextFacts
from llme_dask.store.work import Files, content_of

# Enough words to hold the spellings of the commonest tokens. Rarer ones follow the projection.
_WORDS = 200_000


def _cost(sizes: Sizes) -> Cost:
    """For two versions, since all but the first are rotated onto another."""
    dim = sizes.written_dim
    known = min(sizes.written_words, _WORDS)
    tokens = min(sizes.written_words, COMPARED_TOKENS)
    memory = 30 * MIB + 2 * (40 * sizes.written_words + 250 * known) + 4.0 * dim * 6 * tokens + 60 * dim**2
    memory += 4 * dim * min(sizes.written_words, PUBLISHED_PART_ROWS)  # the part that is being read
    memory += 4 * SEARCHED_TEXTS * (SEARCHED_TEXTS + 6 * dim)
    if sizes.texts:
        memory += 10 * dim * min(sizes.written_words, MOST_TOKENS)
    seconds = 4e-6 * known + 2e-7 * dim * tokens
    return Cost(memory, 1, 2.0 * dim * tokens, seconds, seconds)


@pipeline_stage("text", version=3, cost=_cost)
def store_text_model(
    executor: StageExecutor,
    folder: Folder,
    draft: Manifest,
    previous: Folder | None,
    like: Result | None,
    fitted: Fitted | None,
) -> tuple[Files, TextFacts]:
    """Write the model into `folder`, which holds the rows that `draft` lists, rotated onto that of `previous`.

    A further language instead takes the whitening and projection of the first, `like`, so that their texts compare.
    """
    manifests = (draft, previous and read_manifest(previous), like and like.manifest)
    inputs = [[each and content_of(each["files"]) for each in manifests], fitted and fitted.key]
    place = folder.url.removeprefix(executor.output.root.url)
    with executor.stage(place, inputs, returns=TextFacts, into=lambda _: folder) as stage:
        if not stage.done:
            stage.result = stage.one(_make_model, draft, previous, like and (like.folder, like.manifest), fitted)
    return stage.written, stage.result


def _make_model(
    part: Part, draft: Manifest, previous: Folder | None, like: tuple[Folder, Manifest] | None, fitted: Fitted | None
) -> TextFacts:
    result = Result(part.work.files, manifest=draft)
    earlier = previous and Result(previous)
    facts: TextFacts = {"dim": result.dim, "mean_cosine": None}
    model = None
    if fitted:
        facts |= fitted.facts
        if fitted.used:
            model = fitted.model()
    encoder = TextEncoder(result.guesser_of(result.common_rows[:_WORDS]), model)
    model = encoder.model
    if like and not (fitted and fitted.used):  # a fit starts from the first language's map, and changes it
        first_folder, first_manifest = like
        first = Result(first_folder, manifest=first_manifest).text_model
        if first:
            model = model._replace(axes=first.axes, projection=first.projection)
    if earlier and earlier.dim == result.dim:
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
    wanted[earlier.common_rows[:_WORDS]] = True
    if len(earlier) > _WORDS:
        wanted[earlier.rows_of(result.words_at(result.common_rows[:COMPARED_TOKENS]))] = True
    return TextEncoder(earlier.guesser_of(earlier.common_rows[wanted[earlier.common_rows]]), earlier.text_model)
