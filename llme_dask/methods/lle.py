"""Locally linear meta-embedding (Bollegala, Hayashi and Kawarabayashi 2018), solved on landmarks."""

from llme_dask.config.settings import Settings
from llme_dask.errors import LlmeError
from llme_dask.methods.method import Sources, method
from llme_dask.partitions.vectors import Vectors
from llme_dask.stages.index.cells import index_source
from llme_dask.stages.index.groups import group_landmarks
from llme_dask.stages.index.layout import lay_out
from llme_dask.stages.index.neighbours import SearchOptions, find_landmark_neighbours, find_neighbours
from llme_dask.stages.index.shard import shard_source
from llme_dask.stages.load.prepare import prepare_source
from llme_dask.stages.solve.eigenvectors import lowest_eigenvectors
from llme_dask.stages.solve.gcca import START_RIDGE, fit_gcca, sum_layout_grams
from llme_dask.stages.solve.iteration import SolverOptions
from llme_dask.stages.solve.place import in_union_order, place
from llme_dask.stages.solve.problems import PaperProblem
from llme_dask.stages.weights.agreement import equal_influence
from llme_dask.stages.weights.matrix import paper_weights
from llme_dask.stages.weights.placing import placing_weights

_PLACING_NEIGHBOURS = 50
# The landmarks around a rare word are only loosely related to it, so their full correction would blur it.
_CORRECTION = 0.25


@method(linear=False, weighted=False)
def lle(sources: Sources, settings: Settings) -> Vectors:
    """Rebuild each landmark from its neighbours, find the space that keeps the weights, and place all words in it."""
    landmarks = None if settings.landmarks == "all" else settings.landmarks
    if landmarks and landmarks <= settings.dim + 1:
        raise LlmeError(
            f"{settings.dim} dimensions need more than {landmarks} landmarks; raise --landmarks or lower --dim"
        )
    prepared = [prepare_source(source, centre=settings.centre, compact=True) for source in sources.loaded]
    indexes = [index_source(source, seed=settings.seed) for source in prepared]
    groups = group_landmarks(sources.union, prepared, landmarks=landmarks)
    layout = lay_out(sources.union, groups, indexes)
    laid_out = [shard_source(source, layout) for source in prepared]

    # The paper's first step: each word's nearest neighbours in every source.
    search = SearchOptions.of(settings, settings.neighbours)
    neighbours = [find_landmark_neighbours(source, layout, search=search) for source in laid_out]

    # Its second step: the weights that rebuild each word from those neighbours.
    adagrad_seed = settings.seed if settings.weight_solver == "adagrad" else None
    matrix = paper_weights(layout, neighbours, rescale_rows=settings.rescale_rows, adagrad_seed=adagrad_seed)

    # Its third step: the space that keeps the weights. The solver starts from the axes that the sources agree on.
    grams = sum_layout_grams(layout, laid_out, equal_influence(sources.union, prepared))
    start = fit_gcca(grams, width=PaperProblem.block_width(settings.dim), ridge=START_RIDGE)
    solved = lowest_eigenvectors(layout, matrix, laid_out, start, options=SolverOptions.of(settings))
    if landmarks is None:
        return in_union_order(solved, layout)

    # Beyond the paper: every word is rebuilt from its nearest landmarks.
    search = SearchOptions.of(settings, _PLACING_NEIGHBOURS)
    nearest = [find_neighbours(source, layout, search=search) for source in laid_out]
    weights = placing_weights(layout, nearest, adagrad_seed=None)
    return place(solved, layout, weights, laid_out, correction=_CORRECTION)
