"""The first part of a job: load each language's sources, and unite their words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from llme_dask import formats
from llme_dask.config.job import Job
from llme_dask.config.source import Source
from llme_dask.engine.calls import deferred, for_language
from llme_dask.engine.context import JobContext
from llme_dask.engine.costs import Sizes
from llme_dask.merge.identifying import check_languages
from llme_dask.merge.inputs import Inputs
from llme_dask.merge.languages import language_jobs
from llme_dask.methods.method import Sources, method_of
from llme_dask.partitions.loaded import Loaded
from llme_dask.stages.load.encode import encode_words
from llme_dask.stages.load.overlap import require_shared_words
from llme_dask.stages.load.source import load_source
from llme_dask.stages.load.union import Union, add_encoded, unite


class Language(NamedTuple):
    """One language's share of a job."""

    code: str | None
    is_first: bool
    job: Job
    inputs: Inputs
    sources: Sources

    @property
    def further_code(self) -> str | None:
        """What its stages are marked with. Those of the first language have no mark."""
        return None if self.is_first else self.code


def load_languages(job: Job, align: bool | None) -> list[Language]:
    """Call the stages that load each language, the first one's first."""
    jobs = language_jobs(job, align)
    languages: list[Language] = []
    for code, own in jobs.items():
        is_first = not languages
        inputs = Inputs.of_job(own)
        with for_language(None if is_first else code):
            sources = _load_sources(own, inputs, code if len(jobs) > 1 else None)
        languages.append(Language(code, is_first, own, inputs, sources))
    return languages


def load_sources_alone(context: JobContext) -> list[Loaded]:
    """Run the loading of the job's sources and nothing else, for the commands that merge nothing."""
    sources = context.job.sources
    loaded = _load_each(sources, context.concurrently(formats.fingerprint, sources))
    context.plan(loaded, {None: Sizes()})
    return context.run(loaded)


def _load_sources(job: Job, inputs: Inputs, language_among_several: str | None) -> Sources:
    shared_only = method_of(job.settings).shared_words_only
    loaded = _load_each(job.sources, inputs.fingerprints)
    language_check = deferred(check_languages)(job.sources, loaded, language_among_several)
    union = _checked(unite(loaded, shared_only=shared_only), [source.name for source in job.sources], language_check)
    if inputs.models:  # they are added afterwards, so that they never shape the order of the words
        most_words = None if shared_only else job.settings.encoder_words
        encoded = [encode_words(model, union, most_words=most_words) for model in inputs.models]
        union = add_encoded(union, encoded)
        loaded = [*loaded, *encoded]
    return Sources(loaded, union, weights=tuple(entry["weight"] for entry in inputs.entries))


def _load_each(sources: Sequence[Source], fingerprints: Sequence[str]) -> list[Loaded]:
    return [load_source(source, fingerprint) for source, fingerprint in zip(sources, fingerprints, strict=True)]


@deferred
def _checked(union: Union, names: list[str], language_check: None) -> Union:
    """This waits for the `language_check`, since different languages are the better reason for few shared words."""
    require_shared_words(np.array(union.overlap["shared"]), names)
    return union
