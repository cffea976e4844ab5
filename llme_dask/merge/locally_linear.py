"""The stages of the two locally linear methods, in order."""

from threading import Semaphore

from llme_dask.config.settings import SearchSettings
from llme_dask.engine.context import JobContext
from llme_dask.kernels.influence import Influence
from llme_dask.merge.inputs import Inputs, prepare
from llme_dask.merge.planning import Plan
from llme_dask.stages.agreement import learn_influence
from llme_dask.stages.gcca import fit_gcca, warn_if_short
from llme_dask.stages.index import index_source
from llme_dask.stages.load import Loaded
from llme_dask.stages.neighbours import Neighbours, find_neighbours
from llme_dask.stages.place import PlacementInputs, place
from llme_dask.stages.sharpen import sharpen
from llme_dask.stages.solve import ANCHOR_RIDGE, BALANCE, Problem, block_width, solve
from llme_dask.stages.union import lay_out
from llme_dask.stages.vectors import Vectors
from llme_dask.stages.weights import assemble, solve_weights


def search_source(context: JobContext, source: Loaded, settings: SearchSettings) -> Neighbours:
    index = context.run_stage(f"index {source.name}", index_source, prepare(context, source, settings.centre), settings)
    return context.run_stage(f"neighbours {source.name}", find_neighbours, index, settings)


def lle(context: JobContext, inputs: Inputs, plan: Plan) -> Vectors:
    return anchored(context, inputs, plan, papers=True)


def anchored(context: JobContext, inputs: Inputs, plan: Plan, *, papers: bool = False) -> Vectors:
    (loaded, union, weights), settings, stage = inputs, context.job.settings, context.run_stage
    room = Semaphore(plan.limits().get("index", len(loaded)))

    def search(source: Loaded) -> Neighbours:
        with room:
            return search_source(context, source, settings)

    neighbours = context.concurrently(search, loaded)
    indexes = [source.index for source in neighbours]
    prepared = [index.prepared for index in indexes]
    layout = stage("layout", lay_out, union, indexes)
    influence = Influence.even(len(loaded)) if papers else stage("agreement", learn_influence, union, prepared, weights)
    raw = stage("weights", solve_weights, layout, neighbours, influence.votes, settings)
    matrix = stage("assemble", assemble, raw, layout, None if papers else influence)
    gcca = stage("gcca", fit_gcca, union, prepared, influence, block_width(settings, union.count), ANCHOR_RIDGE)
    problem = Problem(layout, matrix, prepared, gcca, influence, 0.0 if papers else BALANCE)
    solved = stage("solve", solve, problem, settings, plan.panel_width)
    if papers:
        return solved
    warn_if_short(gcca.rank, settings.dim)
    sharpened = stage("sharpen", sharpen, solved, layout, matrix, influence)
    return stage("place", place, PlacementInputs(sharpened, layout, indexes, influence), settings)
