"""The default method: the paper's three steps, with what a large and uneven union needs."""

from llme_dask.config.settings import ANCHORED_TOLERANCE, Settings
from llme_dask.methods.method import Sources, method
from llme_dask.partitions.vectors import Vectors
from llme_dask.stages.index.cells import index_source
from llme_dask.stages.index.groups import group_shared_words
from llme_dask.stages.index.layout import lay_out
from llme_dask.stages.index.neighbours import SearchOptions, find_neighbours
from llme_dask.stages.index.shard import shard_source
from llme_dask.stages.load.prepare import prepare_source
from llme_dask.stages.solve.eigenvectors import anchored_eigenvectors
from llme_dask.stages.solve.gcca import START_RIDGE, fit_gcca, sum_layout_grams
from llme_dask.stages.solve.iteration import SolverOptions
from llme_dask.stages.solve.place import place
from llme_dask.stages.solve.problems import AnchoredProblem
from llme_dask.stages.solve.sharpen import sharpen
from llme_dask.stages.weights.agreement import learn_influence
from llme_dask.stages.weights.matrix import anchored_weights
from llme_dask.stages.weights.placing import placing_weights


@method()
def anchored(sources: Sources, settings: Settings) -> Vectors:
    """Solve for the words that several sources share, holding each near its source vectors, and place the rest."""
    prepared = [prepare_source(source, centre=settings.centre, compact=True) for source in sources.loaded]
    influence = learn_influence(sources.union, prepared, source_weights=sources.weights)
    indexes = [index_source(source, seed=settings.seed) for source in prepared]
    sample_placed = settings.tolerance >= ANCHORED_TOLERANCE  # a sample's error would spoil a tighter one
    groups = group_shared_words(sources.union, prepared, influence, sample_placed=sample_placed)
    layout = lay_out(sources.union, groups, indexes)
    laid_out = [shard_source(source, layout) for source in prepared]

    # Each word's nearest shared words in every source.
    search = SearchOptions.of(settings, settings.neighbours)
    neighbours = [find_neighbours(source, layout, search=search) for source in laid_out]

    # The weights that rebuild each word from those neighbours.
    adagrad_seed = settings.seed if settings.weight_solver == "adagrad" else None
    matrix = anchored_weights(layout, neighbours, influence, adagrad_seed=adagrad_seed)

    # The space that keeps the weights, and stays near the axes that the sources agree on.
    grams = sum_layout_grams(layout, laid_out, influence)
    gcca = fit_gcca(grams, width=AnchoredProblem.block_width(settings.dim), ridge=START_RIDGE)
    solved = anchored_eigenvectors(layout, matrix, laid_out, gcca, options=SolverOptions.of(settings))

    sharpened = sharpen(solved, layout, matrix)
    weights = placing_weights(layout, neighbours, matrix, adagrad_seed=adagrad_seed)
    return place(sharpened, layout, weights, laid_out, correction=1.0)
