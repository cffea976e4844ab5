"""The order of the stages, from sources to a merge's vectors."""

from collections.abc import Sequence
from threading import Semaphore
from typing import NamedTuple

from llme_dask import planning
from llme_dask.costs import Sizes
from llme_dask.kernels.influence import Influence
from llme_dask.running import Run
from llme_dask.settings import SearchSettings
from llme_dask.stages.agreement import learn_influence
from llme_dask.stages.baselines import baseline
from llme_dask.stages.gcca import fit_gcca, warn_if_short
from llme_dask.stages.index import index_source
from llme_dask.stages.load import Loaded, load_source
from llme_dask.stages.neighbours import Neighbours, find_neighbours
from llme_dask.stages.place import Scene, place
from llme_dask.stages.prepare import Prepared, prepare_source
from llme_dask.stages.sharpen import sharpen
from llme_dask.stages.solve import ANCHOR_RIDGE, BALANCE, Problem, block_width, solve
from llme_dask.stages.union import Union, lay_out, require_linked, unite
from llme_dask.stages.vectors import Vectors
from llme_dask.stages.weights import assemble, solve_weights


class Merged(NamedTuple):
    sources: list[Loaded]
    union: Union
    vectors: Vectors


def merge(run: Run, fingerprints: Sequence[str]) -> Merged:
    settings, weights = run.job.settings, tuple(source.weight for source in run.job.sources)
    loaded = load_all(run, fingerprints)
    union = run.do("union", unite, loaded, shared_only=settings.method == "1ton")
    require_linked(union, loaded)
    plan = _fit_to_memory(run, loaded, union)
    if settings.method in ("anchored", "lle"):
        return Merged(loaded, union, _locally_linear(run, loaded, union, weights, plan))
    centre = settings.centre and settings.method == "gcca"
    prepared = run.side_by_side(lambda source: prepare(run, source, centre), loaded)
    return Merged(loaded, union, run.do(settings.method, baseline, union, prepared, weights, settings))


def load_all(run: Run, fingerprints: Sequence[str]) -> list[Loaded]:
    pairs = zip(run.job.sources, fingerprints, strict=True)
    return run.side_by_side(lambda pair: run.do(f"load {pair[0].name}", load_source, *pair), pairs)


def prepare(run: Run, source: Loaded, centre: bool) -> Prepared:
    return run.do(f"prepare {source.name}", prepare_source, source, centre)


def search_source(run: Run, source: Loaded, settings: SearchSettings) -> Neighbours:
    index = run.do(f"index {source.name}", index_source, prepare(run, source, settings.centre), settings)
    return run.do(f"neighbours {source.name}", find_neighbours, index, settings)


def _fit_to_memory(run: Run, loaded: list[Loaded], union: Union) -> planning.Plan:
    counts, dims = tuple(source.count for source in loaded), tuple(source.dim for source in loaded)
    resources = run.job.resources
    capacity = planning.capacity_of(resources, run.runner.cluster.client if resources.scheduler else None)
    plan = planning.make_plan(
        Sizes(counts, dims, union.count, tuple(union.overlap["only"])), run.job.settings, capacity
    )
    run.runner.at_once.update(plan.limits())
    return plan


def _locally_linear(
    run: Run, loaded: list[Loaded], union: Union, weights: tuple[float, ...], plan: planning.Plan
) -> Vectors:
    settings = run.job.settings
    anchored = settings.method == "anchored"
    room = Semaphore(plan.limits().get("index", len(loaded)))

    def search(source: Loaded) -> Neighbours:
        with room:
            return search_source(run, source, settings)

    neighbours = run.side_by_side(search, loaded)
    indexes = [source.index for source in neighbours]
    prepared = [index.prepared for index in indexes]
    layout = run.do("layout", lay_out, union, indexes)
    influence = (
        run.do("agreement", learn_influence, union, prepared, weights) if anchored else Influence.even(len(loaded))
    )
    raw = run.do("weights", solve_weights, layout, neighbours, influence.weights, settings)
    matrix = run.do("assemble", assemble, raw, layout, influence if anchored else None)
    gcca = run.do("gcca", fit_gcca, union, prepared, influence, block_width(settings, union.count), ANCHOR_RIDGE)
    problem = Problem(layout, matrix, prepared, gcca, influence, BALANCE if anchored else 0.0)
    solved = run.do("solve", solve, problem, settings, plan.panel_width)
    if not anchored:
        return solved
    warn_if_short(gcca.rank, settings.dim)
    sharpened = run.do("sharpen", sharpen, solved, layout, matrix, influence)
    return run.do("place", place, Scene(sharpened, layout, indexes, influence), settings)
