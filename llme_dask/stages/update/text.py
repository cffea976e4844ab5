"""Keep-text: an update takes over the last version's text model, and measures how far its texts' vectors have moved."""

import numpy as np

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import StageExecutor
from llme_dask.partitions.vectors import PUBLISHED_PART_ROWS
from llme_dask.result.reader import Result
from llme_dask.result.text import ARRAYS, TextEncoder, TextModel
from llme_dask.stages.text.align import COMPARED_TOKENS, SEARCHED_TEXTS, measure_drift
from llme_dask.stages.update.changes import RowChanges
from llme_dask.stages.update.patch import share_files
from llme_dask.store import Folder, Part
from llme_dask.store.manifest import Manifest
from llme_dask.store.text_facts import TextFacts
from llme_dask.store.work import Files, content_of

_MEASURED_WORDS = 2 * COMPARED_TOKENS
_MOST_RANK_CHANGE = 0.1  # of a word's rank. So small a change moves its weight in a text by under 5%.


def _cost(sizes: Sizes) -> Cost:
    tokens = min(sizes.written_words, COMPARED_TOKENS)
    known = sizes.written_words if sizes.texts else min(sizes.written_words, _MEASURED_WORDS)
    memory = 30 * MIB + 2 * (40 * sizes.written_words + 250 * known) + 24.0 * sizes.dim * tokens
    memory += 4 * SEARCHED_TEXTS * (SEARCHED_TEXTS + 6 * sizes.dim)
    memory += 4 * sizes.dim * min(sizes.written_words, PUBLISHED_PART_ROWS)  # the part that is being read
    return Cost(memory, 1, 0, 4e-6 * known, 4e-6 * known)


@pipeline_stage("keep-text", version=1, cost=_cost)
def keep_text_model(
    executor: StageExecutor, folder: Folder, draft: Manifest, changes: RowChanges
) -> tuple[Files, TextFacts]:
    """Give `folder`, which holds the rows that `draft` lists, the text model of the version that it updates."""
    place = folder.url.removeprefix(executor.output.root.url)
    with executor.stage(
        place, content_of(draft["files"]), changes.key, returns=TextFacts, into=lambda _: folder
    ) as stage:
        if not stage.done:
            stage.result = stage.one(_keep_model, draft, changes)
    return stage.written, stage.result


def _keep_model(part: Part, draft: Manifest, changes: RowChanges) -> TextFacts:
    result = Result(part.work.files, manifest=draft)
    earlier = Result(changes.previous.files, manifest=changes.previous.manifest)
    last_model = earlier.text_model
    assert last_model is not None
    last_rows, union_rows = changes.order()
    rows_now = np.full(len(earlier), -1)  # of each last row whose word some source still has
    is_kept = (last_rows >= 0) & (union_rows >= 0)
    rows_now[last_rows[is_kept]] = np.flatnonzero(is_kept)

    model = _renumbered(last_model, rows_now, result)
    for name, array, last_array in zip(ARRAYS, model, last_model, strict=True):
        if np.array_equal(array, last_array):
            share_files(part, changes.previous, [f"{name}.npy"])
        else:
            part.save_durably(name, array)

    facts: TextFacts = {"dim": result.dim, "mean_cosine": None}
    if "fit" in earlier.manifest["text"]:
        facts["fit"] = earlier.manifest["text"]["fit"]
    if "parallel" in earlier.manifest["text"]:
        facts["parallel"] = earlier.manifest["text"]["parallel"]
    if _common_words_changed(result, earlier, rows_now, np.isin(union_rows, changes.placed())):
        new = TextEncoder(result.guesser_of(result.common_rows[:_MEASURED_WORDS]), model)
        old = TextEncoder(earlier.guesser_of(earlier.common_rows[:_MEASURED_WORDS]), last_model)
        if any(new.tokens()) and any(old.tokens()):
            facts["mean_cosine"], facts["search_change"] = measure_drift(new, old)
    return facts


def _renumbered(model: TextModel, rows_now: np.ndarray, result: Result) -> TextModel:
    """A fitted model stores a token's correction under the row of its commonest spelling, which may have changed."""
    if not len(model.rows):
        return model
    places = np.flatnonzero(rows_now[model.rows] >= 0)
    commonest = result.guesser.vocabulary.commonest_spellings[rows_now[model.rows[places]]]
    rows, firsts = np.unique(commonest, return_index=True)
    return model._replace(rows=rows.astype(model.rows.dtype), corrections=model.corrections[places[firsts]])


def _common_words_changed(result: Result, earlier: Result, rows_now: np.ndarray, is_placed: np.ndarray) -> bool:
    """Whether any of the words that the drift is measured on came, went, moved, or got a clearly different rank."""
    rows = rows_now[earlier.common_rows[:COMPARED_TOKENS]]
    if (rows < 0).any() or is_placed[rows].any() or is_placed[result.common_rows[:COMPARED_TOKENS]].any():
        return True
    last_ranks = np.arange(len(rows))
    return bool((np.abs(result.ranks[rows] - last_ranks) > 1 + _MOST_RANK_CHANGE * last_ranks).any())
