"""A job's input files, each with the fingerprint of its content, and what a manifest records of them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any, Self

from llme_dask import formats
from llme_dask.config.job import Job
from llme_dask.config.languages import Dictionary
from llme_dask.encoders.model import Model, find_model
from llme_dask.errors import without_secrets
from llme_dask.formats.tables.links import links_fingerprint
from llme_dask.methods.method import method_of
from llme_dask.partitions.loaded import Loaded
from llme_dask.release.texts import Lesson, lesson_of


@dataclass(frozen=True)
class Inputs:
    """Those of one language."""

    fingerprints: list[str]  # of the sources
    models: list[Model]
    link_files: dict[str, str]  # by fingerprint
    dictionaries: list[tuple[Dictionary, str]]  # each with its fingerprint
    encoding: str  # of the links and dictionaries
    lesson: Lesson | None
    entries: list[dict[str, Any]]  # the manifest's entry for each source and then each encoder, less their sizes

    @classmethod
    def of_job(cls, job: Job) -> Self:
        settings = job.settings
        with ThreadPoolExecutor(len(job.sources)) as pool:
            fingerprints = list(pool.map(formats.fingerprint, job.sources))
        encoding = settings.encoding_of_links(job.sources)
        link_files = {links_fingerprint(location, encoding): location for location in settings.links}
        dictionaries = [(each, links_fingerprint(each.path, encoding)) for each in settings.dictionary]
        models = [find_model(encoder) for encoder in settings.encoder]
        entries = []
        for source, fingerprint in zip(job.sources, fingerprints, strict=True):
            entry = source.without_secrets().model_dump(exclude_defaults=True)
            entries.append(entry | {"weight": source.weight, "fingerprint": fingerprint})
        for encoder, model in zip(settings.encoder, models, strict=True):
            entry = {"path": encoder.model, "name": encoder.name, "weight": encoder.weight}
            entries.append(entry | {"fingerprint": model.recipe.key, "encoder": asdict(model.recipe)})
        if not method_of(settings).weighted:
            entries = [entry | {"weight": 1.0} for entry in entries]
        return cls(fingerprints, models, link_files, dictionaries, encoding, lesson_of(settings, models), entries)

    @property
    def names(self) -> list[str]:
        return [entry["name"] for entry in self.entries]

    def sized_entries(self, loaded: Sequence[Loaded]) -> list[dict[str, Any]]:
        """The manifest's entry for each source and encoder, once they are loaded."""
        pairs = zip(self.entries, loaded, strict=True)
        return [entry | {"words": source.count, "dim": source.dim} for entry, source in pairs]

    def recorded(self) -> dict[str, Any]:
        """The manifest's keys for these files."""
        links = [{"path": without_secrets(path), "fingerprint": own} for own, path in self.link_files.items()]
        dictionaries = [
            {"path": without_secrets(each.path), "fingerprint": own, "source": each.source, "target": each.target}
            for each, own in self.dictionaries
        ]
        texts = self.lesson.fingerprints if self.lesson else []
        files = {"sources": self.entries, "links": links, "dictionaries": dictionaries, "texts": texts}
        return {key: entries for key, entries in files.items() if entries}
