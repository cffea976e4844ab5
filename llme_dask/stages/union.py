"""Union: one row per word of any source, common words first, with the maps to each source's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from llme_dask.engine.executor import StageExecutor
from llme_dask.engine.tasks import JsonDict
from llme_dask.errors import LlmeError
from llme_dask.kernels.vocabulary import common_first, in_frequency_order, linked_groups, shared_counts
from llme_dask.stages.index import Index
from llme_dask.stages.load import Loaded
from llme_dask.store import Folder, Part


@dataclass(frozen=True)
class RowMaps:
    """The union's words in some order."""

    key: str
    files: Folder
    count: int

    def lookup(self) -> np.ndarray:
        """(count, n_sources): each word's row in each source, or -1."""
        return self.files.array("lookup")

    def rows_of(self, source: int) -> np.ndarray:
        """The union row of each of a source's rows."""
        return self.files.array(f"rows-{source}")


@dataclass(frozen=True)
class Union(RowMaps):
    """The order that is published."""

    overlap: JsonDict
    spellings: Folder

    def words(self, span: slice = slice(None)) -> pa.ChunkedArray:
        return pq.read_table(self.spellings.path("words.parquet"), use_threads=False)["word"][span]


@dataclass(frozen=True)
class Layout(RowMaps):
    """The order for computing: similar words adjacent, which keeps the sparse product's reads close."""

    def position(self) -> np.ndarray:
        """The row here of each published row."""
        return self.files.array("position")


def unite(executor: StageExecutor, sources: Sequence[Loaded], *, shared_only: bool = False) -> Union:
    with executor.stage("union", [source.key for source in sources], shared_only) as stage:
        if not stage.done:
            stage.result = stage.one(_unite, sources, shared_only)
    return Union(stage.key, stage.files, stage.result["words"], stage.result["overlap"], stage.files)


def with_leading(executor: StageExecutor, union: Union, counts: Sequence[int]) -> Union:
    """The same words with one more source per count, whose rows are the union's first `count`."""
    with executor.stage("leading", union.key, list(counts)) as stage:
        if not stage.done:
            stage.result = stage.one(_add_leading, union, counts)
    overlap = union.overlap | stage.result["overlap"]
    overlap["frequency_order"] = [*union.overlap["frequency_order"], *(False for _ in counts)]
    return replace(union, key=stage.key, files=stage.files, overlap=overlap)


def _add_leading(part: Part, union: Union, counts: Sequence[int]) -> JsonDict:
    rows = np.arange(union.count, dtype=np.int32)
    lookup = np.column_stack([union.lookup(), *(np.where(rows < count, rows, -1) for count in counts)])
    _save_maps(part, lookup, (lookup.max(axis=0) + 1).tolist())
    return {"overlap": _overlap(lookup >= 0)}


def _overlap(present: np.ndarray) -> JsonDict:
    counts = present.sum(axis=1)
    return {
        "shared": shared_counts(present).tolist(),
        "only": present[counts == 1].sum(axis=0).tolist(),
        "by_source_count": np.bincount(counts, minlength=present.shape[1] + 1)[1:].tolist(),
    }


def require_linked(union: Union, sources: Sequence[Loaded]) -> None:
    """Only shared words tie one source's space to another's."""
    groups = linked_groups(np.array(union.overlap["shared"]))
    if groups.any():
        sides = [", ".join(s.name for s, g in zip(sources, groups, strict=True) if (g == 0) == side) for side in (1, 0)]
        raise LlmeError(
            f"{sides[0]} and {sides[1]} share no words, so nothing ties their spaces together; "
            "if they only spell words differently, see --lowercase and --strip-prefix"
        )


def lay_out(executor: StageExecutor, union: Union, indexes: Sequence[Index]) -> Layout:
    with executor.stage("layout", union.key, [index.key for index in indexes]) as stage:
        if not stage.done:
            stage.one(_lay_out, union, indexes)
    return Layout(stage.key, stage.files, union.count)


def _unite(part: Part, sources: Sequence[Loaded], shared_only: bool) -> JsonDict:
    vocabularies = [source.all_words().cast(pa.large_string()).combine_chunks() for source in sources]
    encoded = pa.concat_arrays(vocabularies).dictionary_encode()
    words, starts = encoded.dictionary, np.cumsum([source.count for source in sources])
    lookup = np.full((len(words), len(sources)), -1, np.int32)
    for number, rows in enumerate(np.split(encoded.indices.to_numpy(), starts[:-1])):
        lookup[rows, number] = np.arange(len(rows))
    ranked = np.array([_is_ranked(vocabulary) for vocabulary in vocabularies])
    order = common_first(lookup, pc.index_in(pc.utf8_lower(words), words).fill_null(-1).to_numpy(), ranked)
    present = lookup >= 0
    counts = present.sum(axis=1)
    if shared_only:
        order = order[counts[order] == len(sources)]
    with part.writing("words.parquet") as path:
        pq.write_table(pa.table({"word": words.take(order)}), path, use_dictionary=False)
    _save_maps(part, lookup[order], [source.count for source in sources])
    overlap = _overlap(present) | {"frequency_order": ranked.tolist()}
    return {"words": len(order), "overlap": overlap}


def _is_ranked(words: pa.Array) -> bool:
    spellings = (words, pc.utf8_lower(words))
    ascending = max(pc.mean(pc.less_equal(each[:-1], each[1:])).as_py() or 0.0 for each in spellings)
    return in_frequency_order(pc.utf8_length(words).to_numpy(), ascending)


def _lay_out(part: Part, union: Union, indexes: Sequence[Index]) -> None:
    sources, lookup = [index.prepared.loaded for index in indexes], union.lookup()
    position, placed = np.full(union.count, -1, np.int32), 0
    for number in sorted(range(len(sources)), key=lambda number: (-sources[number].count, sources[number].key)):
        rows = union.rows_of(number)[indexes[number].order()]
        rows = rows[position[rows] < 0]
        position[rows] = np.arange(placed, placed + len(rows))
        placed += len(rows)
    part.save("position", position)
    _save_maps(part, lookup[np.argsort(position)], [source.count for source in sources])


def _save_maps(part: Part, lookup: np.ndarray, counts: Sequence[int]) -> None:
    part.save("lookup", lookup)
    for number, count in enumerate(counts):
        rows, present = np.full(count, -1, np.int32), np.flatnonzero(lookup[:, number] >= 0)
        rows[lookup[present, number]] = present
        part.save(f"rows-{number}", rows)
