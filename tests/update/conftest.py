import logging

import pytest

import llme_dask
from llme_dask.stages.publish import version as publish
from tests.update.shop import OPTIONS, Shop


@pytest.fixture
def in_process(without_dask, monkeypatch, caplog):
    """Tasks run in this process, and a version has many parts."""
    monkeypatch.setattr(publish, "PUBLISHED_PART_ROWS", 40)
    caplog.set_level(logging.INFO, "llme")


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


@pytest.fixture
def merge(in_process, shop, tmp_path):
    return lambda out="out", **options: llme_dask.run(shop.write(), tmp_path / out, **OPTIONS | options)
