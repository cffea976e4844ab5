"""Reads a published version. Imports neither Dask nor Prefect."""

import os
import zlib
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from llme_dask.config.locations import Location, absolute
from llme_dask.errors import LlmeError
from llme_dask.store import Folder
from llme_dask.store.manifest import Manifest, read_manifest
from llme_dask.store.output import find_version

_SCANS_BEFORE_INDEX = 8
_SCAN_ROWS = 2048


def word_hashes(words: Iterable[str]) -> np.ndarray:
    """Stored beside the words, so that a lookup need not visit every row group."""
    return np.array([zlib.crc32(word.encode(errors="surrogatepass")) for word in words], "<u4")


def is_result(path: Location) -> bool:
    """Whether `path` is an output folder with a published version, or one of its versions."""
    location = Folder(absolute(path))
    if os.fspath(path).startswith(("hf://", "http://", "https://")) or not location.filesystem.isdir(location.url):
        return False
    return find_version(location) is not None


def load(path: Location, *, case_fallback: bool = False) -> "Result":
    """Open the latest version in an output folder, or one version's own folder.

    With `case_fallback`, an unknown word is also tried in lower case, capitalised and in upper case.
    """
    version = find_version(Folder(absolute(path)))
    if version is None:
        raise LlmeError(f"{path} holds no finished result")
    return Result(version, case_fallback=case_fallback)


class Result:
    """A merged embedding. Vectors stay on disk until they are asked for."""

    def __init__(self, version: Folder, *, case_fallback: bool = False) -> None:
        self.manifest: Manifest = read_manifest(version)
        self.version: str = version.name
        self.dim: int = self.manifest["dim"]
        self._case_fallback = case_fallback
        self._scans = 0
        # Every file is opened now, so that a later clean-up cannot disturb this reader.
        try:
            names = self.manifest["parts"]
            self._parts = [pq.ParquetFile(version.path(f"{name}.parquet"), memory_map=True) for name in names]
            self._sketches = [version.array(f"{name}.sketch") for name in names]
            self._hashes = [version.array(f"{name}.hashes") for name in names]
            self.rotation = version.array("rotation") if "rotation.npy" in self.manifest["files"] else None
        except (OSError, ValueError, EOFError) as error:
            raise LlmeError(f"{version.url} is damaged ({error}); run the merge again to rebuild it") from None
        self._starts = np.cumsum([0] + [part.metadata.num_rows for part in self._parts])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self._rows([word])[0] >= 0

    def __getitem__(self, words: str | Iterable[str]) -> np.ndarray:
        """One word's vector, or a row for each of several. Raises `KeyError` for an unknown word."""
        if isinstance(words, str):
            return self[[words]][0]
        return self._vectors(self._known_rows(list(words)))

    def __repr__(self) -> str:
        return f"<llme result {self.version}: {len(self):,} words x {self.dim}>"

    @cached_property
    def words(self) -> list[str]:
        """Every word, in row order."""
        # Row groups are so small that threads cost more than they save.
        return [word for part in self._parts for word in part.read(["word"], use_threads=False)["word"].to_pylist()]

    def embed(self, tokens: Iterable[str]) -> np.ndarray:
        """The mean vector of the known tokens, at unit length; zeros if none is known."""
        if isinstance(tokens, str):
            raise TypeError("embed takes a list of tokens, not one string")
        rows = self._rows(list(tokens))
        total = self._vectors(rows[rows >= 0]).sum(axis=0)
        return total / (np.linalg.norm(total) or np.float32(1))

    def most_similar(self, word: str | np.ndarray, n: int = 10) -> list[tuple[str, float]]:
        """The `n` words with the highest cosine to a word (itself left out) or to a vector."""
        own = self._known_rows([word]) if isinstance(word, str) else np.empty(0, np.int64)
        query = self._vectors(own)[0] if len(own) else np.asarray(word, np.float32)
        query = query / (np.linalg.norm(query) or np.float32(1))
        n = min(n, len(self) - len(own))
        if n <= 0:
            return []
        # The byte sketches pick candidates. Rounding moves a score by about 0.3 of a row's scale; 2 is ample.
        rough = np.concatenate(
            [
                sketch["codes"][start : start + _SCAN_ROWS].astype(np.float32) @ query
                for sketch in self._sketches
                for start in range(0, len(sketch), _SCAN_ROWS)
            ]
        )
        rough[own] = -np.inf
        floor = np.partition((rough - 2) * self._scales, -n)[-n]
        rows = np.flatnonzero((rough + 2) * self._scales >= floor)
        cosines = self._vectors(rows) @ query
        best = np.argsort(-cosines, kind="stable")[:n]
        return list(zip(self._words_at(rows[best]), cosines[best].tolist(), strict=True))

    def batches(self) -> Iterator[tuple[list[str], np.ndarray]]:
        """Stream all words and vectors, in row order."""
        for part in self._parts:
            for batch in part.iter_batches(8192, columns=["word", "vector"]):
                yield batch["word"].to_pylist(), batch["vector"].flatten().to_numpy().reshape(-1, self.dim)

    @cached_property
    def _scales(self) -> np.ndarray:
        return np.concatenate([sketch["scale"] for sketch in self._sketches])

    @cached_property
    def _all_hashes(self) -> np.ndarray:
        return np.concatenate(self._hashes)

    @cached_property
    def _row_of(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words)}

    def _rows(self, words: list[str]) -> np.ndarray:
        """Each word's row, or -1."""
        spellings = [(w, w.lower(), w.capitalize(), w.upper()) if self._case_fallback else (w,) for w in words]
        self._scans += 1
        if self._scans > _SCANS_BEFORE_INDEX:
            row_of = self._row_of
        else:
            # A scan is far quicker than building the dictionary, for a program that asks only once or twice.
            wanted = word_hashes(s for group in spellings for s in group)
            rows = np.flatnonzero(np.isin(self._all_hashes, wanted, kind="sort"))
            row_of = dict(zip(self._words_at(rows), rows.tolist(), strict=True))
        return np.array([next((row_of[s] for s in group if s in row_of), -1) for group in spellings], np.int64)

    def _known_rows(self, words: list[str]) -> np.ndarray:
        rows = self._rows(words)
        if (rows < 0).any():
            raise KeyError(words[rows.argmin()])
        return rows

    def _vectors(self, rows: np.ndarray) -> np.ndarray:
        vectors = np.empty((len(rows), self.dim), np.float32)
        for places, column, offsets in self._groups(rows, "vector"):
            vectors[places] = column.flatten().to_numpy().reshape(-1, self.dim)[offsets]
        return vectors

    def _words_at(self, rows: np.ndarray) -> list[str]:
        words = np.empty(len(rows), object)
        for places, column, offsets in self._groups(rows, "word"):
            words[places] = column.to_numpy(zero_copy_only=False)[offsets]
        return words.tolist()

    def _groups(self, rows: np.ndarray, name: str) -> Iterator[tuple[np.ndarray, pa.Array, np.ndarray]]:
        """For each row group that holds some of `rows`: their places in `rows`, its column, and their rows in it."""
        parts = np.searchsorted(self._starts, rows, side="right") - 1
        groups, offsets = np.divmod(rows - self._starts[parts], self.manifest["row_group"])
        order = np.lexsort((groups, parts))
        for here in np.split(order, np.flatnonzero(np.diff(parts[order]) | np.diff(groups[order])) + 1):
            if len(here):
                table = self._parts[parts[here[0]]].read_row_group(groups[here[0]], [name], use_threads=False)
                yield here, table[name].combine_chunks(), offsets[here]
