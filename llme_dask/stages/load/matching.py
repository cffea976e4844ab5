"""Matches the sources' words by 128-bit hashes, in one task per bucket, so that no task holds all the hashes.

A word's bucket follows from its lower-case spelling, so a task sees `Paris` and `paris` together.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pyarrow.compute as pc

from llme_dask.engine.costs import task_count
from llme_dask.engine.executor import Stage
from llme_dask.engine.tasks import JsonDict
from llme_dask.kernels.vocabulary import FIRST_WORDS, in_frequency_order, length_counts, rarities, shared_counts
from llme_dask.partitions.loaded import Loaded
from llme_dask.partitions.words import hash_column, spelling_hashes
from llme_dask.store import Folder, Part

BUCKET_ROWS = 1 << 17
PREFIX = "matching-"  # of all the files that are written here
_HASHED = np.dtype([("written", "V16"), ("lower", "V16"), ("row", "i4")])


class Matched(NamedTuple):
    """The distinct words of all sources, bucket by bucket."""

    buckets: list[str]
    overlap: JsonDict

    def joined(self, files: Folder, field: str) -> np.ndarray:
        """One of the arrays that `_match_bucket` stores, for all the words."""
        return np.concatenate([files.array(f"{name}.{field}") for name in self.buckets])


class _Hashed(TypedDict):
    """What one shard's words are like."""

    bucket_starts: list[int]  # in its file of hashes
    first_lengths: list[int]
    length_counts: list[int]
    ascending: list[int]  # how many words follow the one before in the alphabet, as written and in lower case


def match_words(stage: Stage[Any], sources: Sequence[Loaded]) -> Matched:
    """Hash each shard's words, and then match each bucket's."""
    n_buckets = task_count(sum(source.count for source in sources), BUCKET_ROWS)
    shards = [[f"{PREFIX}hashes-{n}-{shard}" for shard in range(len(each.shards))] for n, each in enumerate(sources)]
    calls = {
        name: (_hash_words, source, shard, n_buckets)
        for source, names in zip(sources, shards, strict=True)
        for shard, name in enumerate(names)
    }
    hashed: dict[str, _Hashed] = dict(zip(calls, stage.tasks(calls), strict=True))
    is_ranked = [_is_ranked([hashed[name] for name in names]) for names in shards]
    buckets = {
        f"{PREFIX}bucket-{bucket:05}": [
            {name: slice(*hashed[name]["bucket_starts"][bucket : bucket + 2]) for name in names} for names in shards
        ]
        for bucket in range(n_buckets)
    }
    overlaps = stage.map(_match_bucket, buckets, np.array([source.count for source in sources]), is_ranked)
    overlap = {name: np.sum([each[name] for each in overlaps], axis=0).tolist() for name in overlaps[0]}
    return Matched(list(buckets), overlap | {"frequency_order": is_ranked})


def overlap_of(present: np.ndarray) -> JsonDict:
    """Count the words that the sources share. `present` is (n_words, n_sources) bool."""
    counts = present.sum(axis=1)
    return {
        "shared": shared_counts(present).tolist(),
        "only": present[counts == 1].sum(axis=0).tolist(),
        "by_source_count": np.bincount(counts, minlength=present.shape[1] + 1)[1:].tolist(),
    }


def count_lost_words(part: Part, matched: Matched, sources: Sequence[Loaded], shared_only: bool) -> dict[str, int]:
    """Count the further words that the union would have had, if placeholders were true vectors."""
    blocks = [block for source in sources for block in source.placeholder_hashes()]
    if not blocks:
        return {}
    missing, n_placeholders = np.unique(np.concatenate(blocks), return_counts=True)
    n_real = np.zeros(len(missing), int)
    for name in matched.buckets:
        places = _places_in(missing, part.work.files.array(f"{name}.hashes"))
        n_real[places[places >= 0]] = part.work.files.array(f"{name}.source-counts")[places >= 0]
    is_lost = n_real + n_placeholders == len(sources) if shared_only else n_real == 0
    return {"lost_to_placeholders": int(is_lost.sum())}


def _hash_words(part: Part, source: Loaded, shard: int, n_buckets: int) -> _Hashed:
    words = source.words(shard)
    span = source.shards[shard]
    hashed = np.zeros(len(words), _HASHED)
    hashed["row"] = np.arange(span.start, span.stop)
    ascending = []
    for name, spellings in {"written": words, "lower": pc.utf8_lower(words)}.items():
        hashed[name] = spelling_hashes(spellings.cast("large_binary").to_pylist())
        ascending.append(pc.sum(pc.less_equal(spellings[:-1], spellings[1:]), min_count=0).as_py())
    buckets = hashed["lower"].copy().view("<u4")[::4] % n_buckets
    part.save(part.name, hashed.take(np.argsort(buckets, kind="stable")))
    lengths = pc.utf8_length(words).to_numpy()
    return _Hashed(
        bucket_starts=[0, *np.cumsum(np.bincount(buckets, minlength=n_buckets)).tolist()],
        first_lengths=lengths[:FIRST_WORDS].tolist(),
        length_counts=length_counts(lengths).tolist(),
        ascending=ascending,
    )


def _is_ranked(shards: Sequence[_Hashed]) -> bool:
    counts = np.sum([shard["length_counts"] for shard in shards], axis=0)
    ascending = np.sum([shard["ascending"] for shard in shards], axis=0)
    first_lengths = np.concatenate([shard["first_lengths"] for shard in shards])
    return in_frequency_order(first_lengths, counts, ascending.max() / counts.sum())


def _match_bucket(
    part: Part, spans_by_source: list[dict[str, slice]], source_sizes: np.ndarray, is_ranked: list[bool]
) -> JsonDict:
    """Store, for each distinct word of a bucket, its rows in the sources and what decides its place in the union."""
    by_source = [np.concatenate(list(_read_spans(part.work.files, spans))) for spans in spans_by_source]
    hashed = np.concatenate(by_source)
    source_of_row = np.repeat(np.arange(len(by_source)), [len(own) for own in by_source])
    word_of_row = hash_column(hashed["written"].copy()).dictionary_encode().indices.to_numpy()
    _, first_rows = np.unique(word_of_row, return_index=True)
    lookup = np.full((len(first_rows), len(by_source)), -1, np.int32)
    lookup[word_of_row, source_of_row] = hashed["row"]

    words = hashed.take(first_rows)
    lower_case = _places_in(words["written"], words["lower"])
    source_starts = np.cumsum(source_sizes) - source_sizes
    part.save(f"{part.name}.hashes", words["written"])
    part.save(f"{part.name}.lookup", lookup)
    part.save(f"{part.name}.rarity", rarities(lookup[:, is_ranked], lower_case, source_sizes[is_ranked]))
    part.save(f"{part.name}.source-counts", (lookup >= 0).sum(axis=1, dtype=np.int16))
    part.save(f"{part.name}.first-seen", source_starts[source_of_row[first_rows]] + words["row"])
    return overlap_of(lookup >= 0)


def _read_spans(files: Folder, spans: dict[str, slice]) -> Iterable[np.ndarray]:
    """Copies, so that few files are open at once."""
    return (files.rows(name, span).copy() for name, span in spans.items())


def _places_in(hashes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each `wanted` hash stands among the distinct `hashes`, or -1."""
    columns = (hash_column(np.ascontiguousarray(each)) for each in (wanted, hashes))
    return pc.index_in(*columns).fill_null(-1).to_numpy()
