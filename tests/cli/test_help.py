import subprocess
import sys
from pathlib import Path

import click
import pytest

import llme_dask
from llme_dask.cli import COMMANDS, main

PACKAGE = Path(llme_dask.__file__).parent


def test_help_imports_nothing_heavy():
    script = "import sys; from llme_dask.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not set(words) & {"numpy", "pyarrow", "dask", "prefect"}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_has_help_and_is_in_the_reference(name):
    command = main.get_command(click.Context(main), name)
    reference = (PACKAGE.parent / "docs" / "reference.md").read_text("utf-8")
    assert command.help and f"llme {name}" in reference
    for option in command.params:
        if isinstance(option, click.Option):
            assert option.help, option.name
            assert option.opts[-1] in reference
