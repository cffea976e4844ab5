"""Encode: a sentence encoder's output for each of a vocabulary's first words, as one more source."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from llme_dask.encoders.encoding import encode, texts_of
from llme_dask.encoders.files import SAFETENSORS
from llme_dask.encoders.model import Model
from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import Stage, StageExecutor, part_rows
from llme_dask.kernels.rows import row_ranges
from llme_dask.partitions.loaded import Loaded, shard_rows
from llme_dask.partitions.words import mapped_words, save_words
from llme_dask.store import Folder, Part, RowParts

_TORCH_MEMORY = 450 * MIB
MOST_TEXTS = 8192  # a task's share: seconds to minutes of work, which is all that a kill loses
TEXTS = "text"  # the name under which `encode_texts` reads them
_TOKENS_A_WORD = 4
Encode = Callable[[Model, list[str]], np.ndarray]


class Vocabulary(Protocol):
    @property
    def key(self) -> str: ...

    @property
    def count(self) -> int: ...

    def words(self, span: slice) -> pa.ChunkedArray: ...


class Encoding(TypedDict):
    recipe: str
    texts: int  # distinct ones
    part_rows: int
    encoded: int  # the texts that no earlier run had encoded


@dataclass(frozen=True)
class Encoded(Loaded):
    """Words that share a text share a stored vector."""

    texts: RowParts

    @property
    def shards(self) -> list[slice]:
        return row_ranges(self.count, shard_rows(self.dim))

    def words(self, shard: int) -> pa.ChunkedArray:
        return mapped_words(self.files, "word")[self.shards[shard]].cast(pa.string())

    def blocks(self, shard: int) -> Iterator[np.ndarray]:
        yield self.texts.take(self.files.array("text_of_word")[self.shards[shard]])


def encoding_cost(model: Model, texts: int, tokens_a_text: int) -> Cost:
    """Each task loads its own copy of a model, and loading holds the weights twice."""
    loading = 2 * model.size
    if model.recipe.file == SAFETENSORS:
        loading += _TORCH_MEMORY
    memory = loading + 80 * MIB + 150 * texts + 8 * min(texts, MOST_TEXTS) * model.dim
    # A token passes once through all but the table of tokens.
    seconds = texts * tokens_a_text * 4.5e-12 * model.size
    return Cost(memory, max(8, texts // MOST_TEXTS), 4.0 * texts * model.dim, seconds, lowered_by="a smaller --encoder")


def _cost(sizes: Sizes, model: Model, most_words: int | None) -> Cost:
    return encoding_cost(model, min(sizes.words, most_words or sizes.words), _TOKENS_A_WORD)


@pipeline_stage("encode", version=3, cost=_cost, each_source=True)
def encode_words(executor: StageExecutor, model: Model, vocabulary: Vocabulary, *, most_words: int | None) -> Encoded:
    """Encode the vocabulary's first words, or all of them."""
    count = min(vocabulary.count, most_words or vocabulary.count)
    with executor.stage(model.recipe.key, vocabulary.key, count, returns=Encoding) as stage:
        if not stage.done:
            texts = stage.one(_list_texts, model, vocabulary, count, name="texts")["texts"]
            stage.result = encode_texts(stage, model, stage.files, texts)
    return Encoded(model.name, stage.key, stage.files, count, model.dim, parts_of(stage.files, stage.result))


def encode_texts(stage: Stage[Encoding], model: Model, listing: Folder, count: int, how: Encode = encode) -> Encoding:
    """Encode the texts that `listing` holds. What an earlier run in this folder encoded the same way is copied."""
    parts = RowParts(stage.files, count, min(MOST_TEXTS, part_rows(count)))
    stage.one(_hash_texts, listing, name="hashes")
    done = stage.map(_encode, parts.ranges, model, listing, _earlier(stage.executor, model.recipe.key), how)
    return Encoding(recipe=model.recipe.key, texts=count, part_rows=parts.size, encoded=sum(d["encoded"] for d in done))


def parts_of(files: Folder, encoding: Encoding) -> RowParts:
    return RowParts(files, encoding["texts"], encoding["part_rows"])


def text_hashes(texts: Sequence[str]) -> np.ndarray:
    return np.array([xxhash.xxh3_64_intdigest(text.encode()) for text in texts], np.uint64)


def _earlier(executor: StageExecutor, recipe: str) -> list[RowParts]:
    """The sound, finished stages with this recipe, largest first."""
    output = executor.output
    found = []
    for key in sorted((output.root / "work" / executor.name).sizes()):
        work = output.work(executor.name, key)
        if work.files.has("hashes.npy") and (receipt := work.receipt()) and receipt["facts"]["recipe"] == recipe:
            found.append(parts_of(work.files, receipt["facts"]))
    return sorted(found, key=lambda parts: -parts.count)


def _list_texts(part: Part, model: Model, vocabulary: Vocabulary, count: int) -> dict[str, int]:
    words = vocabulary.words(slice(0, count)).cast(pa.large_string()).combine_chunks()
    texts = texts_of(model, words).dictionary_encode()
    save_words(part, "word", words)
    save_words(part, TEXTS, texts.dictionary)
    part.save("text_of_word", texts.indices.to_numpy())
    return {"texts": len(texts.dictionary)}


def _hash_texts(part: Part, listing: Folder) -> None:
    texts = mapped_words(listing, TEXTS)
    blocks = (text_hashes(texts[span].to_pylist()) for span in row_ranges(len(texts), MOST_TEXTS))
    part.save_blocks("hashes", (len(texts),), np.uint64, blocks)


def _encode(
    part: Part, span: slice, model: Model, listing: Folder, earlier: Sequence[RowParts], how: Encode
) -> dict[str, int]:
    texts = mapped_words(listing, TEXTS)[span]
    hashes = pa.array(part.work.files.array("hashes")[span])
    vectors = np.empty((len(texts), model.dim), np.float32)
    is_new = np.ones(len(texts), bool)
    for parts in earlier:
        if is_new.any():
            there = pc.index_in(hashes, pa.array(parts.files.array("hashes"))).fill_null(-1).to_numpy()
            here = np.flatnonzero((there >= 0) & is_new)
            vectors[here] = parts.take(there[here])
            is_new[here] = False
    vectors[is_new] = how(model, texts.filter(is_new).to_pylist())
    part.save(part.name, vectors)
    return {"encoded": int(is_new.sum())}
