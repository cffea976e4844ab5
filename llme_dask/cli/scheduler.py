"""llme scheduler"""

import click

from llme_dask.errors import LlmeError


@click.command("scheduler")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address at which the workers reach it.")
@click.option("--port", type=click.IntRange(1, 65535), default=8786, show_default=True, help="The scheduler's port.")
@click.option(
    "--dashboard-address", default="127.0.0.1:8787", show_default=True, metavar="HOST:PORT", help="The dashboard's."
)
def command(host: str, port: int, dashboard_address: str) -> None:
    """Run the scheduler of a Dask cluster of your own.

    It lets in only those who have the key from `llme keygen`. Its dashboard opens only by the link that a run prints.
    """
    import dask
    from distributed.cli import dask_scheduler

    from llme_dask.engine import dashboard

    if not dask.config.get("distributed.comm.tls.scheduler.cert", None):
        raise LlmeError("the scheduler needs a key: run `llme keygen DIR`, and then `export DASK_CONFIG=DIR`")
    dashboard.choose_secret()  # Dask would bury the message about a bad one
    arguments = ["--protocol=tls", f"--host={host}", f"--port={port}"]
    arguments += ["--no-dashboard", f"--dashboard-address={dashboard_address}", f"--preload={dashboard.__name__}"]
    dask_scheduler.main(arguments, standalone_mode=False)
