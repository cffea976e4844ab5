"""The baselines. Each maps a word's source vectors linearly, so none needs neighbours."""

from llme_dask.config.settings import Settings
from llme_dask.methods.method import Sources, method
from llme_dask.partitions.vectors import Vectors
from llme_dask.stages.load.prepare import Prepared, prepare_source
from llme_dask.stages.solve.baselines import average_rows, concatenate_rows, fit_svd, project_gcca, project_svd
from llme_dask.stages.solve.gcca import fit_gcca, sum_union_grams
from llme_dask.stages.weights.agreement import learn_influence

_GCCA_RIDGE = 0.1


@method()
def gcca(sources: Sources, settings: Settings) -> Vectors:
    """Generalised CCA: the axes on which the sources agree most."""
    prepared = [prepare_source(source, centre=settings.centre) for source in sources.loaded]
    influence = learn_influence(sources.union, prepared, source_weights=sources.weights)
    grams = sum_union_grams(sources.union, prepared, influence)
    axes = fit_gcca(grams, width=settings.dim, ridge=_GCCA_RIDGE)
    return project_gcca(sources.union, prepared, influence, axes, dim=settings.dim)


@method(fixed_dim=sum)
def conc(sources: Sources, settings: Settings) -> Vectors:
    """A word's source vectors side by side."""
    return concatenate_rows(sources.union, _unit_rows(sources), factors=sources.weights)


@method(fixed_dim=max)
def avg(sources: Sources, settings: Settings) -> Vectors:
    """The mean of a word's source vectors (Coates and Bollegala 2018)."""
    return average_rows(sources.union, _unit_rows(sources), factors=sources.weights)


@method()
def svd(sources: Sources, settings: Settings) -> Vectors:
    """The leading singular vectors of `conc`."""
    prepared = _unit_rows(sources)
    axes = fit_svd(sources.union, prepared, factors=sources.weights, dim=settings.dim, power=settings.svd_power)
    return project_svd(sources.union, axes, dim=settings.dim)


@method(shared_words_only=True)
def one_to_n(sources: Sources, settings: Settings) -> Vectors:
    """The vectors from which a linear map for each source rebuilds that source best (Yin and Schütze 2016)."""
    return _one_to_n(sources, settings.dim, predict_missing=False)


@method()
def one_to_n_plus(sources: Sources, settings: Settings) -> Vectors:
    """1toN over the whole union, with each source's missing vectors predicted from the others."""
    return _one_to_n(sources, settings.dim, predict_missing=True)


def _one_to_n(sources: Sources, dim: int, *, predict_missing: bool) -> Vectors:
    # Its weights multiply squared errors, and its penalty on both factors splits each singular value evenly.
    factors = tuple(weight**0.5 for weight in sources.weights)
    prepared = _unit_rows(sources)
    axes = fit_svd(sources.union, prepared, factors=factors, dim=dim, power=0.5, predict_missing=predict_missing)
    return project_svd(sources.union, axes, dim=dim)


def _unit_rows(sources: Sources) -> list[Prepared]:
    return [prepare_source(source, centre=False) for source in sources.loaded]
