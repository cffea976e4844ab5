"""llme keygen"""

import shlex
from pathlib import Path

import click

from llme_dask.config.locations import absolute


@click.command("keygen")
@click.argument("folder", metavar="DIR")
def command(folder: str) -> None:
    """Make the TLS key of a Dask cluster of your own.

    It writes DIR/key.pem, unless that is there, and DIR/dask.yaml, which tells Dask to use it.
    """
    from llme_dask.engine.keys import write_dask_config, write_key

    directory = Path(absolute(folder))
    directory.mkdir(parents=True, exist_ok=True)
    key = directory / "key.pem"
    if not key.exists():
        write_key(key)
    write_dask_config(directory / "dask.yaml", key)
    click.echo(f"The key is {key}. Run this before you start the scheduler, a worker or llme:\n")
    click.echo(f"  export DASK_CONFIG={shlex.quote(str(directory))}\n")
