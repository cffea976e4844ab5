"""The union is the same however many buckets its words are matched in."""

from math import inf, log1p

import numpy as np
import pytest

import llme_dask
from llme_dask.stages.load import matching
from tests.support import write_sources


def plain_order(vocabularies, is_ranked):
    """The order of the words, as docs/method.md defines it."""
    ranks = [
        {word: row for row, word in enumerate(own)}
        for own, ranked in zip(vocabularies, is_ranked, strict=True)
        if ranked
    ]

    def place(word):
        worst = max((own.get(word, -1) for own in ranks), default=-1)
        rarity = sum(log1p(own.get(word, max(own.get(word.lower(), len(own)), worst))) for own in ranks)
        return rarity if worst >= 0 else inf, -sum(word in own for own in vocabularies)

    return sorted(dict.fromkeys(word for own in vocabularies for word in own), key=place)


@pytest.mark.parametrize("is_ranked", [[True, False, True], [False, False, False]])
def test_words_matched_in_buckets_come_in_the_plain_order(tmp_path, scheduler, monkeypatch, is_ranked):
    monkeypatch.setattr(matching, "BUCKET_ROWS", 150)
    rng = np.random.default_rng(0)
    common_first = [f"w{row * 127 % 300}{'w' * (row // 30)}" for row in range(300)]
    spellings = [spelling for word in common_first for spelling in (word, word.upper())]
    vocabularies = [[word for word in spellings if rng.random() < 0.5] for _ in is_ranked]
    vocabularies = [own if ranked else own[::-1] for own, ranked in zip(vocabularies, is_ranked, strict=True)]
    tables = [(own, rng.standard_normal((len(own), 3))) for own in vocabularies]
    result = llme_dask.run(write_sources(tmp_path, tables), tmp_path / "out", method="conc", scheduler=scheduler)
    overlap = result.manifest["overlap"]
    assert overlap["frequency_order"] == is_ranked
    assert result.words == plain_order(vocabularies, is_ranked)
    assert overlap["shared"] == [[len({*first} & {*second}) for first in vocabularies] for second in vocabularies]
