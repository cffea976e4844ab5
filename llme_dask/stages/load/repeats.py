"""Finds the stored rows to skip by their hashes, in one task per bucket, so that no task holds all the words."""

from dataclasses import replace
from typing import Any

import numpy as np

from llme_dask.engine.executor import Stage
from llme_dask.formats.rows import Notices, shown
from llme_dask.partitions.loaded import PLACEHOLDERS, Sharded
from llme_dask.store import Part, key_of

BUCKET_WORDS = 2_000_000
# The columns of a shard's hashes.
_WORD = slice(0, 2)
_VECTOR = slice(2, 3)
_CHECKS = {"repeats": "checking for repeated words", PLACEHOLDERS: "checking for words without a real vector"}


def without_repeats(stage: Stage[Any], loaded: Sharded) -> Sharded:
    """Skip the rows whose word an earlier row has."""
    return _without(stage, loaded, "repeats", _WORD)


def without_placeholders(stage: Stage[Any], loaded: Sharded, notices: Notices) -> Sharded:
    """Skip the rows whose vector too many words share to say anything about them, unless that leaves none."""
    rest = _without(stage, loaded, PLACEHOLDERS, _VECTOR)
    if rest.count in (0, loaded.count):
        return loaded
    skipped = replace(loaded, repeats=rest.repeats[len(loaded.repeats) :], stored=rest.stored)
    first = next(new for old, new in zip(loaded.stored, rest.stored, strict=True) if old != new)
    kind = "words that share a placeholder vector count as missing, and are left out unless another source has them"
    notices.add(kind, shown(skipped.first_skipped(first.name)[0]), count=loaded.count - rest.count)
    return rest


def _most_copies(words: int) -> int:
    """How many words may truly have one vector, as spellings of one word or rows of a pruned table do."""
    return min(max(20, words // 100), 200)


def _without(stage: Stage[Any], loaded: Sharded, what: str, columns: slice) -> Sharded:
    buckets = -(-loaded.count // BUCKET_WORDS)
    names = {f"{what}-{key_of(loaded.stored)}-{bucket}": bucket for bucket in range(buckets)}
    found = stage.map(_list_skipped, names, buckets, loaded, columns, detail=_CHECKS[what])
    counts = np.sum([each["by_shard"] for each in found], axis=0).tolist()
    stored = tuple(shard._replace(skipped=shard.skipped + n) for shard, n in zip(loaded.stored, counts, strict=True))
    return replace(loaded, count=loaded.count - sum(counts), stored=stored, repeats=(*loaded.repeats, *names))


def _list_skipped(part: Part, bucket: int, buckets: int, loaded: Sharded, columns: slice) -> dict[str, list[int]]:
    starts = np.cumsum([0, *(shard.rows for shard in loaded.stored)])
    loaded = replace(loaded, files=part.work.files)
    hash_parts = []
    row_parts = []
    for shard, start in zip(loaded.stored, starts, strict=False):
        own = loaded.files.array(f"{shard.name}.hashes", shared=False)[:, columns]
        here = np.flatnonzero((own[:, -1] % buckets == bucket) & loaded.is_kept(shard))
        hash_parts.append(own[here])
        row_parts.append(here + start)
    hashes = np.concatenate(hash_parts)
    rows = np.concatenate(row_parts)
    del hash_parts, row_parts
    # 64 bits sort fast and clear most rows. Among words, all 128 decide for the rest.
    most = 1 if columns == _WORD else _most_copies(loaded.count)
    ordered = np.sort(hashes[:, 0])
    shared = np.flatnonzero(np.isin(hashes[:, 0], np.unique(ordered[most:][ordered[most:] == ordered[:-most]])))
    if columns == _WORD:
        shared = np.delete(shared, np.unique(hashes[shared].view("V16"), return_index=True)[1])
    part.save(part.name, rows[shared])
    return {"by_shard": np.diff(np.searchsorted(rows[shared], starts)).tolist()}
