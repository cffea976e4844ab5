"""Registers both deployments and runs their flow runs. `llme serve` starts this as a process of its own."""

import asyncio
import json
import logging
import sys
import threading
from pathlib import Path
from typing import Any

from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType

from llme_dask.errors import log

from .full import full
from .watch import watch, watch_every

_POLL_SECONDS = 2


async def serve_deployments(
    names: dict[str, str],
    parameters: dict[str, Any],
    every: float | None,
    cron: str | None,
    settle: float,
    ready_file: str,
) -> None:
    """`names` has each flow's deployment name. `ready_file` is made once both are registered."""
    # No limit, or runs that queue for one output could keep the watcher from starting.
    runner = Runner("llme", query_seconds=_POLL_SECONDS, prefetch_seconds=0, limit=None)
    by_module = EntrypointType.MODULE_PATH
    merger = await full.ato_deployment(names["full"], parameters=parameters, entrypoint_type=by_module)
    await runner.aadd_deployment(merger)
    watched = f"{full.name}/{names['full']}"
    watcher = await watch.ato_deployment(
        names["watch"],
        cron=cron,
        parameters={"deployment": watched, "settle": settle},
        # Looks that piled up while nothing was serving are dropped.
        concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW),
        entrypoint_type=by_module,
    )
    await runner.aadd_deployment(watcher)
    Path(ready_file).touch()
    if every:
        threading.Thread(target=watch_every, args=(every, watched, settle), daemon=True).start()
    await runner.start()


if __name__ == "__main__":
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    asyncio.run(serve_deployments(**json.loads(sys.argv[1])))
