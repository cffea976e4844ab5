"""Sources that are folders: a finished result, Parquet parts, a spaCy model, or a model with a token table."""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any

import fsspec
import numpy as np

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError, TransientError
from llme_dask.formats.containers.matrices import Matrix, npy_header, safetensors_header
from llme_dask.formats.containers.transport import is_cached_copy, is_directory, is_web, locate
from llme_dask.formats.readers.arrays import choose_tensor
from llme_dask.formats.readers.naming import picked_rows
from llme_dask.formats.readers.parquet import split_parquet
from llme_dask.formats.readers.tokens import whole_words, wordpiece_tokenizer
from llme_dask.formats.rows import Notices, Position, Rows, optional, parsing, rows_per_block
from llme_dask.kernels.rows import row_ranges
from llme_dask.result.reader import Result, is_result, load

_SPACY_FILES = ("vectors", "key2row", "strings.json", "vectors.cfg")
_TOKENIZER_FILES = ("tokenizer.json", "vocab.txt")
_SHARD_INDEX = "model.safetensors.index.json"
_PART = re.compile(r"(?i)(^|[\W_])(part|data|chunk|shard|batch)[\W_]?\d|\d-of-\d|^\d+[_.]|[0-9a-f]{12}|=")
_TOKEN_TABLE = re.compile(
    r"(^|\.)(word_embeddings?|wte|shared|embed_tokens|embed_in|tok_embeddings|token_embedding)\.weight$"
    r"|^embeddings$|^embedding\.weight$"
)


@dataclass(frozen=True)
class SourceFolder:
    """`entries` holds the store's facts about each file that reading depends on, by file name."""

    format: str
    files: fsspec.AbstractFileSystem
    entries: dict[str, dict[str, Any]]

    @property
    def locations(self) -> list[str]:
        return [self.files.unstrip_protocol(entry["name"]) for entry in self.entries.values()]

    def open(self, name: str) -> IO[bytes]:
        # No read-ahead: only the token table of a model's weights is fetched.
        return self.files.open(self.entries[name]["name"], "rb", cache_type="none")

    def read(self, name: str) -> bytes:
        return self.files.cat_file(self.entries[name]["name"])


def find_folder(source: Source) -> SourceFolder | None:
    """Tell what kind of folder a source is, or return None for a file."""
    files, path = locate(source.path)
    if is_web(source.path) or files.info(path)["type"] != "directory":
        if source.format in ("spacy", "model"):
            raise LlmeError(f"the {source.format} format is a folder, and this is a file")
        return None
    if is_result(source.path):
        return SourceFolder("result", files, {})
    folder = None
    try:
        folder = _find_model(files, path, depth=2) or _find_parts(files, path)
    except LlmeError:
        if not is_cached_copy(source.path, files):
            raise
    if not folder and is_cached_copy(source.path, files):
        raise TransientError("the Hugging Face hub is out of reach, and this machine's cache lacks some of the files")
    if not folder:
        raise LlmeError(
            "this folder is not a finished result, the parts of a Parquet table, a spaCy model with vectors, "
            "or a model with tokenizer.json and safetensors weights; name a file in it"
        )
    if source.format not in (None, folder.format):
        raise LlmeError(f"the format is given as {source.format}, but this is a {folder.format} folder")
    return folder


def _find_model(files: fsspec.AbstractFileSystem, path: str, depth: int) -> SourceFolder | None:
    entries = {PurePosixPath(entry["name"]).name: entry for entry in files.ls(path, detail=True)}
    if entries.keys() >= set(_SPACY_FILES[:3]):
        return SourceFolder("spacy", files, {name: entries[name] for name in _SPACY_FILES if name in entries})
    weights = _weight_files(files, entries)
    tokenizer = next((name for name in _TOKENIZER_FILES if name in entries), None)
    if weights and tokenizer:
        return SourceFolder("model", files, {name: entries[name] for name in [tokenizer, *weights]})
    # Where spaCy, its installed packages and sentence-transformers nest their tables.
    inner = [name for name in entries if re.fullmatch(r"vocab|0_\w+|\w+-\d+\.\d+\.\d+", name)]
    if depth and len(inner) == 1 and is_directory(files, entries[inner[0]]["name"]):
        return _find_model(files, entries[inner[0]]["name"], depth - 1)
    return None


def _weight_files(files: fsspec.AbstractFileSystem, entries: dict[str, dict[str, Any]]) -> list[str]:
    """A model's one file of weights, or the shards that its index names, or else all its safetensors files."""
    if "model.safetensors" in entries:
        return ["model.safetensors"]
    if _SHARD_INDEX not in entries:
        return sorted(name for name in entries if name.endswith(".safetensors"))
    with parsing(_SHARD_INDEX):
        shard_of = json.loads(files.cat_file(entries[_SHARD_INDEX]["name"]))["weight_map"]
        needed = {shard for name, shard in shard_of.items() if _TOKEN_TABLE.search(name)}
        if missing := needed - entries.keys():
            raise LlmeError(f"{min(missing)}, which holds the token table, is missing")
        return sorted(entries.keys() & set(shard_of.values()))


def _find_parts(files: fsspec.AbstractFileSystem, path: str) -> SourceFolder | None:
    """Parquet files that Spark, Dask or Arrow wrote as one table, in the order of their numbers."""
    found: dict[str, dict[str, Any]] = {}
    for entry in files.ls(path, detail=True):
        name = PurePosixPath(entry["name"]).name
        if entry["type"] == "directory" and "=" in name:  # a partition, such as lang=en
            if inner := _find_parts(files, entry["name"]):
                found |= {f"{name}/{part}": facts for part, facts in inner.entries.items()}
        elif name.lower().endswith((".parquet", ".parq", ".pq")) and not name.startswith((".", "_")):
            found[name] = entry
    # Files with names of their own, such as glove50.parquet, are separate sources.
    if not found or not all(_PART.search(name) for name in found):
        return None
    order = sorted(found, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
    return SourceFolder("parquet", files, {name: found[name] for name in order})


def read_parts(folder: SourceFolder, source: Source, notices: Notices) -> Iterator[Rows]:
    position = Position()
    for piece in split_parquet(folder.locations, source, notices, lambda dim: sys.maxsize):
        yield from piece.read(source, notices, position)


def open_result(source: Source) -> Result | None:
    """The result that a source is, if any, in the source's language. One that has no languages may be given any."""
    if not is_result(source.path):
        return None
    result = load(source.path)
    return result.in_language(source.language) if source.language and result.language else result


def read_result(result: Result, every_row: bool) -> Iterator[Rows]:
    """Every row in its order, or else the words that are not retired, commonest first."""
    batches = result.batches()
    done = 0
    if not every_row and not np.array_equal(result.common_rows, np.arange(len(result))):
        rows = result.common_rows
        spans = row_ranges(len(rows), 8 * rows_per_block(result.dim))
        batches = ((result.words_at(rows[span]), result.take(rows[span])) for span in spans)
    for words, vectors in batches:
        yield Rows(list(words), vectors, range(done + 1, done + len(words) + 1))
        done += len(words)


def read_spacy(folder: SourceFolder, source: Source, notices: Notices) -> Iterator[Rows]:
    """Each row under its first word, then the words that a pruned table points at another word's row."""
    strings = optional("spacy.strings", "a spaCy model").StringStore(json.loads(folder.read("strings.json")))
    if "vectors.cfg" in folder.entries and json.loads(folder.read("vectors.cfg")).get("mode") == "floret":
        raise LlmeError("this spaCy model has floret vectors, which come with no list of words")
    import srsly

    first_words: dict[int, str] = {}
    further_words = []
    for key, row in srsly.msgpack_loads(folder.read("key2row")).items():
        if key not in strings:
            notices.add("vectors whose word is not in strings.json were dropped", f"row {row + 1}")
        elif row in first_words:
            further_words.append((row, strings[key]))
        else:
            first_words[row] = strings[key]
    if not first_words:
        raise LlmeError("this spaCy model has no word vectors; the md and lg models do")
    yield from _spacy_rows(folder, list(first_words.items()))
    if further_words:
        yield from _spacy_rows(folder, further_words)
        kind = f"words that share another word's vector come last (--first {len(first_words)} leaves them out)"
        notices.add(kind, repr(further_words[0][1]), count=len(further_words))


def _spacy_rows(folder: SourceFolder, wanted: list[tuple[int, str]]) -> Iterator[Rows]:
    with folder.open("vectors") as stream:
        matrix = npy_header(stream)
        matrix.check(None)
        yield from picked_rows(matrix.blocks(stream), wanted)


def read_model(folder: SourceFolder, source: Source, notices: Notices) -> Iterator[Rows]:
    """The whole-word rows of a model's token table."""
    tokenizer_file, *weight_files = folder.entries
    tensors: dict[str, tuple[str, Matrix]] = {}
    for file in weight_files:
        with folder.open(file) as stream:
            matrices, _, _ = safetensors_header(stream)
        tensors |= {name: (file, matrix) for name, matrix in matrices.items()}
    likely = [name for name in tensors if _TOKEN_TABLE.search(name)]
    # An encoder and a decoder may each store a copy of the table that they share.
    name = choose_tensor([name for name in likely if "shared" in name] or likely, tensors, source)
    file, table = tensors[name]
    table.check(None)
    with parsing(tokenizer_file):
        has_mapping = name == "embeddings" and "mapping" in tensors
        _, with_row_per_token = tensors["mapping" if has_mapping else name]
        parse = json.loads if tokenizer_file.endswith(".json") else wordpiece_tokenizer
        words = whole_words(parse(folder.read(tokenizer_file)), with_row_per_token.shape[0])
    with folder.open(file) as stream:

        def per_token(name: str) -> np.ndarray:
            _, matrix = tensors[name]
            stream.seek(matrix.offset)
            if len(matrix.shape) != 1 or not all(0 <= token < matrix.shape[0] for token, _ in words):
                raise LlmeError(f"the tensor {name!r} does not have one value for each token")
            return matrix.values(stream, matrix.shape[0])

        # model2vec may keep a weight per token, and let tokens share rows.
        scale: dict[str, float] = {}
        if name == "embeddings" and "weights" in tensors:
            weights = per_token("weights")
            scale = {word: weights[token] for token, word in reversed(words)}
        if has_mapping:
            mapping = per_token("mapping")
            words = [(int(mapping[token]), word) for token, word in words]
        stream.seek(table.offset)
        for rows in picked_rows(table.blocks(stream), words):
            factors = np.array([scale.get(word, 1) for word in rows.words], np.float32)
            yield rows._replace(vectors=rows.vectors * factors[:, None])
