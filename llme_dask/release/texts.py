"""Adds the text model to a version whose rows are written."""

from typing import Any

from llme_dask.config.job import Job
from llme_dask.config.texts import TextSettings
from llme_dask.encoders.model import find_model
from llme_dask.engine.context import JobContext
from llme_dask.engine.kinds import StageKind
from llme_dask.errors import LlmeError
from llme_dask.formats.tables.links import links_fingerprint
from llme_dask.result.reader import Result
from llme_dask.stages.text.fit import Fitted, fit_tokens
from llme_dask.stages.text.model import store_text_model
from llme_dask.stages.text.sample import check_texts, sample_texts
from llme_dask.stages.text.teach import embed_texts, teach
from llme_dask.stages.text.tokens import count_tokens
from llme_dask.store import Folder
from llme_dask.store.manifest import Manifest


def text_stages(job: Job) -> list[StageKind[Any]]:
    """The stages that `add_text_model` runs, in order."""
    if job.settings.texts and not job.settings.encoder:
        raise LlmeError("--texts needs an --encoder to learn from, such as Xenova/all-MiniLM-L6-v2")
    fitting: list[StageKind[Any]] = [sample_texts, embed_texts, teach, count_tokens, fit_tokens]
    return [*(fitting if job.settings.texts else []), store_text_model]


def text_identity(job: Job) -> list[Any]:
    """What the text model depends on, beside the merge and the version that it follows."""
    if not (settings := job.settings).texts:
        return []
    fingerprints = sorted(_fingerprints(settings))
    check_texts(settings)
    return [fingerprints, settings.texts_column, settings.max_texts]


def add_text_model(
    context: JobContext, folder: Folder, draft: Manifest, previous: Folder | None, like: Result | None = None
) -> Manifest:
    """Write the text model into `folder`, tied to that of `previous`. Returns `draft` with its files and facts.

    A further language is `like` the first: it takes that one's projection, so that their texts can be compared.
    """
    fitted = fit_text_model(context, folder, draft) if context.job.settings.texts else None
    files, facts = context.run_stage(store_text_model, folder, draft, previous, like, fitted)
    return draft | {"files": draft["files"] | files, "text": facts}


def fit_text_model(context: JobContext, folder: Folder, draft: Manifest) -> Fitted:
    """Fit a model of the rows in `folder` to the job's first encoder, on the job's texts."""
    settings = context.job.settings
    sample = context.run_stage(sample_texts, settings, _fingerprints(settings), folder, draft)
    sealed = context.run_stage(embed_texts, find_model(settings.encoder[0]), sample)
    taught = context.run_stage(teach, sealed, sample)
    tokens = context.run_stage(count_tokens, folder, draft, sample, taught)
    return context.run_stage(fit_tokens, sample, taught, tokens)


def _fingerprints(settings: TextSettings) -> list[str]:
    return [links_fingerprint(location, settings.texts_encoding) for location in settings.texts]
