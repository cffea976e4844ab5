"""Servers and tools from outside Python that some tests need."""

import os
import shutil

import pytest


def program(name):
    """The program's path. Without it a test is skipped, or fails where `CI` is set."""
    if path := shutil.which(name):
        return path
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    give_up(f"{name} is not on PATH; .ci/run shows how to install it")
