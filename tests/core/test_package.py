import ast
import subprocess
import sys
from pathlib import Path

import click
import pytest

import llme_dask
from llme_dask.cli import COMMANDS, main

PACKAGE = Path(llme_dask.__file__).parent


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_kernels_import_no_dask_and_no_storage():
    allowed = ("llme_dask.kernels", "llme_dask.errors", "numpy", "scipy", "numba", "llvmlite", "sklearn")
    pure = {"collections", "dataclasses", "functools", "itertools", "math", "typing", "warnings"}
    names = {name for path in PACKAGE.glob("kernels/*.py") for name in imports_of(path)}
    assert "numpy" in names
    assert {name for name in names if not name.startswith(allowed) and name.split(".")[0] not in pure} == set()


def test_only_the_flows_and_serve_know_prefect():
    knowing = {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        if any(name.startswith(("prefect", "llme_dask.flows")) for name in imports_of(path))
    }
    assert {name for name in knowing if not name.startswith("flows/")} == {"cli/serve.py"}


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
