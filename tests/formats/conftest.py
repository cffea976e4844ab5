import pytest
from click.testing import CliRunner

from llme_dask.cli import main
from llme_dask.errors import log


@pytest.fixture
def llme(monkeypatch):
    """Runs the command line in this process, and puts back the logging and signals that it sets up."""
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)))
