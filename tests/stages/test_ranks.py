"""Ranks that are estimated a range of words at a time are those of the whole table."""

import numpy as np
import pytest

import llme_dask
from llme_dask.result.frequency import estimate_ranks
from llme_dask.stages.publish import ranks
from tests.support import make_tables, write_sources

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")


def test_ranks_by_ranges_are_those_of_the_whole_table(tmp_path, scheduler, monkeypatch):
    monkeypatch.setattr(ranks, "BLOCK_ROWS", 16)
    (words, vectors), *others = make_tables()
    # The first source's other spellings come last in the union, far from their lower-case ones.
    cased = [word.upper() if row % 3 == 0 else word for row, word in enumerate(words)]
    tables = [(sorted(own), rows) for own, rows in [(cased, vectors), *others]]
    result = llme_dask.run(write_sources(tmp_path, tables), tmp_path / "out", method="conc", scheduler=scheduler)
    (record,) = (stage for stage in result.manifest["stages"] if stage["stage"] == "ranks")
    assert record["tasks"] > 8
    source_counts = sum(np.isin(result.words, own) for own, _ in tables)
    np.testing.assert_array_equal(result.ranks, estimate_ranks(result.words, result.take, source_counts))
