"""Registers both deployments and runs their flow runs. `llme serve` starts this as a process of its own."""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType

from .full import full
from .watch import watch

_POLL_SECONDS = 2


async def serve_deployments(
    parameters: dict[str, Any], every: float | None, cron: str | None, settle: float, ready_file: str
) -> None:
    # No limit, or runs that queue for one output could keep the watcher from starting.
    runner = Runner("llme", query_seconds=_POLL_SECONDS, prefetch_seconds=0, limit=None)
    by_module = EntrypointType.MODULE_PATH
    await runner.aadd_deployment(await full.ato_deployment("full", parameters=parameters, entrypoint_type=by_module))
    watcher = await watch.ato_deployment(
        "watch",
        interval=every,
        cron=cron,
        parameters={"settle": settle},
        # Looks that piled up while nothing was serving are dropped.
        concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW),
        entrypoint_type=by_module,
    )
    await runner.aadd_deployment(watcher)
    Path(ready_file).touch()
    await runner.start()


if __name__ == "__main__":
    asyncio.run(serve_deployments(**json.loads(sys.argv[1])))
