"""Load: any source, as shards of Parquet.

Each piece of the source is one task, which writes shards. Repeated words and placeholder vectors are then found by
their hashes, and skipped when a shard is read, so no shard is written twice.
"""

from typing import Any, TypedDict

from llme_dask import formats
from llme_dask.config.source import Source
from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import Stage, StageExecutor
from llme_dask.errors import LlmeError, TransientError, log, without_secrets
from llme_dask.partitions.loaded import Loaded, Shard, Sharded
from llme_dask.stages.load.pieces import Loading
from llme_dask.stages.load.repeats import without_placeholders
from llme_dask.store import Output, Work


class LoadResult(TypedDict):
    words: int
    dim: int
    warnings: list[str]
    shards: list[Any]  # a `Shard` each
    repeats: list[str]


def _cost(sizes: Sizes) -> Cost:
    return Cost(250 * MIB, sizes.shards, 4 * sizes.values, 1e-7 * sizes.values)


@pipeline_stage("load", version=2, cost=_cost, each_source=True)
def load_source(executor: StageExecutor, source: Source, fingerprint: str) -> Loaded:
    """Store the source's words and float32 vectors, with its options applied."""
    with executor.stage(fingerprint, returns=LoadResult) as stage:
        if not stage.done:
            try:
                stage.result = _load(stage, source)
            except LlmeError as error:
                if not isinstance(error, TransientError):
                    _check_unchanged(stage, source, fingerprint)  # the better explanation of a damaged file
                raise
            _check_unchanged(stage, source, fingerprint)
    for warning in stage.result["warnings"]:
        log.warning(warning)
    return _opened(source.name, stage.work, stage.result)


def stored_source(output: Output, name: str, key: str) -> Loaded | None:
    """Open the shards of an earlier load, if the work folder still has them."""
    work = output.work(load_source.name, key)
    receipt = work.receipt()
    return _opened(name, work, receipt["facts"]) if receipt and "shards" in receipt["facts"] else None


def _opened(name: str, work: Work, result: LoadResult) -> Loaded:
    shards = tuple(Shard(*shard) for shard in result["shards"])
    return Sharded(name, work.key, work.files, result["words"], result["dim"], shards, tuple(result["repeats"]))


def _load(stage: Stage[LoadResult], source: Source) -> LoadResult:
    loading = Loading(stage, source)
    loaded = without_placeholders(stage, loading.run(), loading.notices)
    warnings: list[str] = []
    loading.notices.report(without_secrets(source.path), warnings.append)
    return LoadResult(
        words=loaded.count, dim=loaded.dim, warnings=warnings, shards=[*loaded.stored], repeats=[*loaded.repeats]
    )


def _check_unchanged(stage: Stage[LoadResult], source: Source, fingerprint: str) -> None:
    if formats.fingerprint(source) != fingerprint:
        stage.work.discard([""])
        raise TransientError(f"{source.name} changed while it was being read; run again when it is complete")
