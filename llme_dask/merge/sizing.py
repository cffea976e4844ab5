"""A job's sizes, from which its stages' costs follow: of the loaded sources, or of their files."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xxhash

from llme_dask import formats
from llme_dask.config.source import Source
from llme_dask.engine.costs import Sizes
from llme_dask.merge.dimensions import fit_dim, merged_dim
from llme_dask.merge.loading import Language
from llme_dask.methods.method import Sources, method_of
from llme_dask.partitions.loaded import Loaded
from llme_dask.release.previous import following_dim, previous_of
from llme_dask.store import Folder
from llme_dask.store.manifest import read_manifest


def sizes_apart(sources: Sequence[Loaded]) -> Sizes:
    """The sizes if the sources shared no word, which bounds the union before it is known."""
    names = tuple(source.name for source in sources)
    counts = tuple(source.count for source in sources)
    dims = tuple(source.dim for source in sources)
    return Sizes(names, counts, dims, only=counts, words=sum(counts))


def loaded_sizes(sources: Sources) -> Sizes:
    overlap = sources.union.overlap
    sizes = sizes_apart(sources.loaded)
    return replace(
        sizes, only=tuple(overlap["only"]), words=sources.union.count, ranked=any(overlap["frequency_order"])
    )


def file_sizes(sources: Sequence[Source], *, shared_only: bool = False) -> Sizes:
    """Read the sources through once, keeping only their words' hashes."""
    vocabularies = []
    dims = []
    for source in sources:
        hashes = []
        for batch in formats.read_batches(source):
            hashes.append(np.array([xxhash.xxh3_64_intdigest(word.encode()) for word in batch.words], np.uint64))
        vocabularies.append(np.concatenate(hashes))
        dims.append(batch.vectors.shape[1])
    counts = [len(hashes) for hashes in vocabularies]
    _, word_of_row, n_sources = np.unique(np.concatenate(vocabularies), return_inverse=True, return_counts=True)
    only = [int((n_sources[words] == 1).sum()) for words in np.split(word_of_row, np.cumsum(counts)[:-1])]
    words = int((n_sources == len(sources)).sum()) if shared_only else len(n_sources)
    return Sizes(tuple(source.name for source in sources), tuple(counts), tuple(dims), tuple(only), words)


def unloaded_sizes(language: Language) -> Sizes:
    """The sizes of a language's files and encoders. `only` leaves the encoders out of account."""
    settings = language.job.settings
    shared_only = method_of(settings).shared_words_only
    sizes = file_sizes(language.job.sources, shared_only=shared_only)
    encoded_words = sizes.words if shared_only else min(sizes.words, settings.encoder_words)
    for model in language.inputs.models:
        sizes = replace(
            sizes,
            names=(*sizes.names, model.name),
            counts=(*sizes.counts, encoded_words),
            dims=(*sizes.dims, model.dim),
            only=(*sizes.only, 0),
        )
    return sizes


def with_dims(
    languages: Sequence[Language], source_sizes: Sequence[Sizes], previous: Folder | None, keep_rows: bool
) -> tuple[list[Language], dict[str | None, Sizes]]:
    """Give each language the dimension that its sources allow. Also returns their full sizes, for the plan."""
    fitted = []
    all_sizes: dict[str | None, Sizes] = {}
    for language, sizes in zip(languages, source_sizes, strict=True):
        settings = language.job.settings
        if previous and keep_rows and language.is_first:
            settings = following_dim(settings, previous)
        settings = fit_dim(settings, sizes.dims, sizes.words)
        fitted.append(language._replace(job=replace(language.job, settings=settings)))
        own_dim = merged_dim(settings, sizes.dims)
        sizes = replace(sizes, merged_dim=own_dim, dim=own_dim if language.is_first else all_sizes[None].dim)
        if followed := previous_of(language.code, previous, language.is_first):
            manifest = read_manifest(followed)
            sizes = replace(sizes, previous_words=manifest["words"], previous_dim=manifest["dim"])
        if lesson := language.inputs.lesson:
            sizes = lesson.sized(sizes, first=all_sizes.get(None, sizes))
        all_sizes[language.further_code] = sizes
    return fitted, all_sizes
