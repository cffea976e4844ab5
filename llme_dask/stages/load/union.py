"""Union: one row per word of any source, common words first, with the maps to each source's rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import StageExecutor
from llme_dask.engine.tasks import JsonDict
from llme_dask.errors import log
from llme_dask.kernels.vocabulary import common_first, in_frequency_order, shared_counts
from llme_dask.partitions.loaded import Loaded
from llme_dask.partitions.row_maps import RowMaps, save_maps
from llme_dask.partitions.words import hash_column, mapped_words, save_words, spelling_hashes, word_ranges
from llme_dask.stages.load.prepare import Prepared
from llme_dask.store import Folder, Part

_DESCRIPTION = np.dtype(
    [("written", "V16"), ("lower", "V16"), ("written_ascends", "?"), ("lower_ascends", "?"), ("length", "u1")]
)


@dataclass(frozen=True)
class Union(RowMaps[Prepared]):
    """Every word of any source, in the order that is published."""

    overlap: JsonDict
    spellings: Folder

    def words(self, span: slice = slice(None)) -> pa.ChunkedArray:
        """The spellings of a range of rows. They are mapped, and only the parts that hold them are opened."""
        start, stop, _ = span.indices(self.count)
        chunks = []
        for name, rows in word_ranges(self.count).items():
            if rows.start < stop and start < rows.stop:
                chunks += mapped_words(self.spellings, name)[max(start - rows.start, 0) : stop - rows.start].chunks
        return pa.chunked_array(chunks, pa.large_string())


class UnionResult(TypedDict):
    words: int
    overlap: JsonDict
    lost_to_placeholders: NotRequired[int]


def _cost(sizes: Sizes) -> Cost:
    rows = sizes.rows
    words = sizes.words
    sources = len(sizes.counts)
    memory = 40 * MIB + 60 * rows + (90 + 9 * sources) * words
    disk = (30 + 4 * sources) * words
    return Cost(memory, sizes.shards, disk, 2.5e-6 * rows, 8e-7 * rows)


@pipeline_stage("union", version=1, cost=_cost)
def unite(executor: StageExecutor, sources: Sequence[Loaded], *, shared_only: bool = False) -> Union:
    """Match the sources' words by 128-bit hashes, so that no task holds all the spellings."""
    with executor.stage([source.key for source in sources], shared_only, returns=UnionResult) as stage:
        if not stage.done:
            calls = {
                f"hashes-{number}-{shard}": (_hash_words, source, shard)
                for number, source in enumerate(sources)
                for shard in range(len(source.shards))
            }
            stage.tasks(calls)
            stage.result = stage.one(_unite, sources, shared_only)
            if stage.result["words"]:
                stage.map(_gather_words, word_ranges(stage.result["words"]), sources)
            stage.discard("hashes-")
    if lost := stage.result.get("lost_to_placeholders"):
        log.warning(f"words that are left out because a source's vector for them is only a placeholder: {lost:,}")
    return Union(stage.key, stage.files, stage.result["words"], stage.result["overlap"], stage.files)


def _encoded_cost(sizes: Sizes) -> Cost:
    lookup = 4 * len(sizes.counts) * sizes.words
    return Cost(40 * MIB + 3 * lookup + 24 * sizes.words, 1, lookup + 4 * sizes.rows, 1e-7 * sizes.rows)


@pipeline_stage("leading", version=1, cost=_encoded_cost)
def add_encoded(executor: StageExecutor, union: Union, encoded: Sequence[Loaded]) -> Union:
    """The same words with more sources, each of whose rows are the union's first words."""
    counts = [source.count for source in encoded]
    with executor.stage(union.key, counts) as stage:
        if not stage.done:
            stage.result = stage.one(_add_encoded, union, counts)
    overlap = union.overlap | stage.result["overlap"]
    overlap["frequency_order"] = [*union.overlap["frequency_order"], *(False for _ in counts)]
    return replace(union, key=stage.key, files=stage.files, overlap=overlap)


def _add_encoded(part: Part, union: Union, counts: Sequence[int]) -> JsonDict:
    rows = np.arange(union.count, dtype=np.int32)
    lookup = np.column_stack([union.lookup(), *(np.where(rows < count, rows, -1) for count in counts)])
    save_maps(part, lookup, (lookup.max(axis=0) + 1).tolist())
    return {"overlap": _overlap(lookup >= 0)}


def _overlap(present: np.ndarray) -> JsonDict:
    counts = present.sum(axis=1)
    return {
        "shared": shared_counts(present).tolist(),
        "only": present[counts == 1].sum(axis=0).tolist(),
        "by_source_count": np.bincount(counts, minlength=present.shape[1] + 1)[1:].tolist(),
    }


def _hash_words(part: Part, source: Loaded, shard: int) -> None:
    words = source.words(shard)
    described = np.zeros(len(words), _DESCRIPTION)
    for name, spellings in {"written": words, "lower": pc.utf8_lower(words)}.items():
        described[name] = spelling_hashes(spellings.cast(pa.large_binary()).to_pylist())
        described[f"{name}_ascends"][1:] = pc.less_equal(spellings[:-1], spellings[1:]).to_numpy()
    described["length"] = np.minimum(pc.utf8_length(words).to_numpy(), 255)
    part.save(part.name, described)


def _unite(part: Part, sources: Sequence[Loaded], shared_only: bool) -> UnionResult:
    def field(name: str, numbers: Iterable[int] = range(len(sources))) -> np.ndarray:
        parts = (f"hashes-{number}-{shard}" for number in numbers for shard in range(len(sources[number].shards)))
        return np.concatenate([part.work.files.array(each)[name].copy() for each in parts])

    encoded = hash_column(field("written")).dictionary_encode()
    counts = [source.count for source in sources]
    word_of_row = encoded.indices.to_numpy()
    lower = np.empty(len(encoded.dictionary), "V16")
    lower[word_of_row] = field("lower")
    lower_case = pc.index_in(hash_column(lower), encoded.dictionary).fill_null(-1).to_numpy()
    lookup = np.full((len(lower), len(sources)), -1, np.int32)
    for number, rows in enumerate(np.split(word_of_row, np.cumsum(counts)[:-1])):
        lookup[rows, number] = np.arange(len(rows))
    ascending = [max(field(f"{name}_ascends", [n]).mean() for name in ("written", "lower")) for n in range(len(counts))]
    ranked = np.array([in_frequency_order(field("length", [n]), share) for n, share in enumerate(ascending)])
    order = common_first(lookup, lower_case, ranked)
    if shared_only:
        order = order[lookup.min(axis=1)[order] >= 0]
    save_maps(part, lookup[order], counts)
    result = UnionResult(words=len(order), overlap=_overlap(lookup >= 0) | {"frequency_order": ranked.tolist()})
    if blocks := [block for source in sources for block in source.placeholder_hashes()]:
        # Count the words that the union would have had, if placeholders were true vectors.
        missing, n_placeholders = np.unique(np.concatenate(blocks), return_counts=True)
        rows = pc.index_in(hash_column(missing), encoded.dictionary).fill_null(-1).to_numpy()
        n_real = np.where(rows >= 0, (lookup[rows] >= 0).sum(axis=1), 0)
        is_lost = n_real + n_placeholders == len(sources) if shared_only else n_real == 0
        result["lost_to_placeholders"] = int(is_lost.sum())
    return result


def _gather_words(part: Part, span: slice, sources: Sequence[Loaded]) -> None:
    """Take each word's spelling from the first source that has it."""
    lookup = part.work.files.array("lookup")[span]
    first = (lookup >= 0).argmax(axis=1)
    chunks = []
    places = []
    for number, source in enumerate(sources):
        words = np.flatnonzero(first == number)
        words = words[np.argsort(lookup[words, number])]
        rows = lookup[words, number]
        for shard, held in enumerate(source.shards):
            if len(own := rows[slice(*np.searchsorted(rows, [held.start, held.stop]))]):
                chunks += source.words(shard).take(own - held.start).cast(pa.large_string()).chunks
        places.append(words)
    save_words(part, part.name, pa.concat_arrays(chunks).take(np.argsort(np.concatenate(places))))
