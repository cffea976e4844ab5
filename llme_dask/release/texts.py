"""Fits a version's text models: the first language's to an encoder, and a further language's to translations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from llme_dask.config.languages import Dictionary
from llme_dask.config.settings import Settings
from llme_dask.config.texts import TextSettings
from llme_dask.encoders.model import Model
from llme_dask.engine.costs import Sizes
from llme_dask.errors import LlmeError
from llme_dask.formats.tables.links import links_fingerprint
from llme_dask.result.reader import Result
from llme_dask.stages.text.corrections import Fitted
from llme_dask.stages.text.fit import fit_to_encoder
from llme_dask.stages.text.pair_fit import fit_to_translations
from llme_dask.stages.text.pairs import check_pairs, encode_translations, sample_pairs
from llme_dask.stages.text.sample import check_texts, sample_texts
from llme_dask.stages.text.teach import embed_texts, teach
from llme_dask.stages.text.tokens import count_tokens
from llme_dask.store import Folder
from llme_dask.store.manifest import Manifest


@dataclass(frozen=True)
class EncoderLesson:
    """The texts that the first language's model is fitted on, and the encoder whose vectors for them it learns."""

    settings: TextSettings
    fingerprints: list[str]  # of the files
    model: Model

    def sized(self, own: Sizes, first: Sizes) -> Sizes:
        return replace(own, texts=self.settings.max_texts, teacher_dim=self.model.dim)


@dataclass(frozen=True)
class ParallelLesson:
    """The texts that a further language's model is fitted on, with their translations into the first language."""

    settings: TextSettings
    tables: dict[str, Dictionary]  # by a fingerprint of the file and the order of its languages

    @property
    def fingerprints(self) -> list[str]:
        return list(self.tables)

    def sized(self, own: Sizes, first: Sizes) -> Sizes:
        return replace(own, texts=self.settings.max_texts, teacher_dim=first.dim, teacher_words=first.written_words)


Lesson = EncoderLesson | ParallelLesson


def lesson_of(settings: Settings, models: Sequence[Model]) -> Lesson | None:
    """Check one language's texts, if it has any. The first of its encoders is the teacher for `--texts`."""
    encoding = settings.texts_encoding
    if settings.parallel:
        tables = {
            f"{each.source} {each.target} {links_fingerprint(each.path, encoding)}": each for each in settings.parallel
        }
        check_pairs(settings.parallel, encoding)
        return ParallelLesson(settings, tables)
    if not settings.texts:
        return None
    if not models:
        raise LlmeError("--texts needs an --encoder to learn from, such as Xenova/all-MiniLM-L6-v2")
    fingerprints = [links_fingerprint(location, encoding) for location in settings.texts]
    check_texts(settings)
    return EncoderLesson(settings, fingerprints, models[0])


def fit_text_model(folder: Folder, draft: Manifest, lesson: Lesson, first: Result | None = None) -> Fitted:
    """Call the stages that fit a model of the rows in `folder`. A further language needs the `first` one's result."""
    settings = lesson.settings
    if isinstance(lesson, EncoderLesson):
        sample = sample_texts(settings, lesson.fingerprints, folder, draft)
        taught = teach(embed_texts(lesson.model, sample), sample)
        return fit_to_encoder(sample, taught, count_tokens(folder, draft, sample, None))
    assert first is not None
    sample = sample_pairs(lesson.tables, settings.texts_encoding, folder, draft, first, most=settings.max_texts)
    taught = encode_translations(sample, first)
    return fit_to_translations(sample, taught, count_tokens(folder, draft, sample, first))
