"""Fits a version's text model to an encoder, on the user's texts."""

from collections.abc import Sequence
from dataclasses import dataclass

from llme_dask.config.texts import TextSettings
from llme_dask.encoders.model import Model
from llme_dask.errors import LlmeError
from llme_dask.formats.tables.links import links_fingerprint
from llme_dask.stages.text.fit import Fitted, fit_tokens
from llme_dask.stages.text.sample import check_texts, sample_texts
from llme_dask.stages.text.teach import embed_texts, teach
from llme_dask.stages.text.tokens import count_tokens
from llme_dask.store import Folder
from llme_dask.store.manifest import Manifest


@dataclass(frozen=True)
class Lesson:
    """The texts that a text model is fitted on, and the encoder whose vectors for them it learns."""

    settings: TextSettings
    fingerprints: list[str]  # of the files
    model: Model


def lesson_of(settings: TextSettings, models: Sequence[Model]) -> Lesson | None:
    """Check the job's texts, if it has any. The first of its encoders is the teacher."""
    if not settings.texts:
        return None
    if not models:
        raise LlmeError("--texts needs an --encoder to learn from, such as Xenova/all-MiniLM-L6-v2")
    fingerprints = [links_fingerprint(location, settings.texts_encoding) for location in settings.texts]
    check_texts(settings)
    return Lesson(settings, fingerprints, models[0])


def fit_text_model(folder: Folder, draft: Manifest, lesson: Lesson) -> Fitted:
    """Call the stages that fit a model of the rows in `folder`."""
    sample = sample_texts(lesson.settings, lesson.fingerprints, folder, draft)
    taught = teach(embed_texts(lesson.model, sample), sample)
    tokens = count_tokens(folder, draft, sample, taught)
    return fit_tokens(sample, taught, tokens)
