"""The merge itself: load the sources, unite their words, and run the method's stages."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from llme_dask.config.settings import Settings
from llme_dask.engine.context import JobContext
from llme_dask.engine.dataflow import BySource, run_stages
from llme_dask.engine.kinds import StageKind
from llme_dask.kernels.influence import Influence
from llme_dask.merge import planning
from llme_dask.merge.dimensions import check_given_dim, fit_dim
from llme_dask.merge.identifying import check_languages
from llme_dask.merge.inputs import Inputs, load_all
from llme_dask.merge.methods import method_of
from llme_dask.partitions.loaded import Loaded
from llme_dask.partitions.union import Union
from llme_dask.partitions.vectors import Vectors
from llme_dask.stages.load.encode import encode_words
from llme_dask.stages.load.links import load_links
from llme_dask.stages.load.source import load_source
from llme_dask.stages.load.union import require_linked, unite, with_leading
from llme_dask.stages.solve.follow import follow_links


class Merged(NamedTuple):
    loaded: list[Loaded]  # the sources, and then the encoders
    union: Union
    vectors: Vectors
    settings: Settings  # with the `dim` that the sources could give


def merge_stages(settings: Settings) -> list[StageKind[Any]]:
    """The stages that `merge_sources` runs, in order."""
    encoding: list[StageKind[Any]] = [encode_words, with_leading] if settings.encoder else []
    return [load_source, unite, *encoding, *([load_links] if settings.links else []), *_method_stages(settings)]


def _method_stages(settings: Settings) -> list[StageKind[Any]]:
    return [*method_of(settings).stages, *([follow_links] if settings.links else [])]


def merge_sources(
    context: JobContext, inputs: Inputs, later: Sequence[StageKind[Any]] = (), language: str | None = None
) -> Merged:
    """Merge the job's sources. The `later` stages are planned too, so that a job too large for them stops early.

    `language` is the one that these sources are merged as, in a job of several languages.
    """
    job = context.job
    method = method_of(context.job.settings)
    check_given_dim(context, inputs.models)
    loaded, union = _load(context, inputs, method.shared_only, language)
    sizes = replace(planning.sizes_apart(loaded), words=union.count, only=tuple(union.overlap["only"]))
    settings = fit_dim(job.settings, sizes.dims, union.count)
    values = method.values(settings, sizes.dims)
    plan = planning.hold_to_memory(context, [*merge_stages(settings), *later], sizes, models=inputs.models, **values)
    # Before the method, so that a bad row is reported early.
    encoding = settings.encoding_of_links(job.sources)
    links = [context.run_stage(load_links, path, own, union, encoding) for own, path in inputs.link_files.items()]
    values |= {"loaded": BySource(loaded), "union": union, "links": links, "panel_width": plan.panel_width}
    values["source_weights"] = tuple(entry["weight"] for entry in inputs.entries)
    values["influence"] = Influence.even(len(loaded))
    made = run_stages(context, _method_stages(settings), values, [source.name for source in loaded])
    return Merged(loaded, union, made["vectors"], settings)


def _load(context: JobContext, inputs: Inputs, shared_only: bool, language: str | None) -> tuple[list[Loaded], Union]:
    """Load the sources and unite their words. Encoders are added afterwards, so they never shape the order."""
    words = context.job.settings.encoder_words
    if inputs.models:
        planning.hold_encoders(context, inputs.models, words)
    planning.limit_loading(context)
    loaded = load_all(context, inputs.fingerprints)
    check_languages(context.job.sources, loaded, language)
    union = context.run_stage(unite, loaded, shared_only=shared_only)
    require_linked(union, loaded)
    if inputs.models:
        count = union.count if shared_only else min(union.count, words)
        for model in inputs.models:
            loaded.append(context.for_source(model.name).run_stage(encode_words, model, union, count))
        union = context.run_stage(with_leading, union, [count] * len(inputs.models))
    return loaded, union
