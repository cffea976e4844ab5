"""A fitted mapper: every source's map, and how their predictions combine. Imports no Dask."""

import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from llme_dask.config.locations import Location, absolute
from llme_dask.errors import LlmeError
from llme_dask.extension.source_map import SourceMap
from llme_dask.kernels.blend import source_shares
from llme_dask.kernels.rows import row_ranges, unit_rows
from llme_dask.kernels.spread import Axes, spread_out
from llme_dask.store import Folder
from llme_dask.store.files import writing_file

_FORMAT = 1
BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False, repr=False)
class Mapper:
    """Predicts target vectors from source vectors. `sources`, `dim`, `quality`, `predict` and `save` are public."""

    sources: tuple[str, ...]
    quality: dict[str, Any]
    maps: tuple[SourceMap, ...]
    grams: np.ndarray  # for `source_shares`
    axes: Axes
    powers: np.ndarray  # (n_sources,) for `spread_out`
    length_range: np.ndarray  # the least and greatest log length

    def __repr__(self) -> str:
        return f"<llme mapper from {', '.join(self.sources)} to {self.dim} dimensions>"

    @property
    def dim(self) -> int:
        return len(self.axes.strengths)

    def predict(self, vectors: ArrayLike | Mapping[str, ArrayLike]) -> np.ndarray:
        """The target vector of one source vector, or of each row of a matrix.

        With several sources, give `{name: vectors}` for any of them, with the same words in the same rows and a
        row of zeros where a source lacks the word. A word that none has gets zeros.
        """
        if not isinstance(vectors, Mapping):
            if len(self.sources) > 1:
                names = ", ".join(self.sources)
                raise LlmeError(f"say whose vectors these are, as {{name: vectors}}; the names are {names}")
            vectors = {self.sources[0]: vectors}
        given = {name: self._checked(name, rows) for name, rows in vectors.items()}
        shapes = {rows.shape[:-1] for rows in given.values()}
        if len(shapes) != 1:
            raise LlmeError("give at least one source, and the same number of rows for each")
        (shape,) = shapes
        tables = [np.atleast_2d(given[name]) if name in given else None for name in self.sources]
        lookup = np.full((shape[0] if shape else 1, len(tables)), -1)
        for column, table in zip(lookup.T, tables, strict=True):
            if table is not None:
                column[:] = np.where(table.any(axis=1), np.arange(len(table)), -1)
        return self.predict_rows(tables, lookup)[0].reshape(*shape, self.dim)

    def predict_rows(self, tables: Sequence[Any], lookup: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Vectors and each source's share in them, from each word's row in each source's table (or -1)."""
        shares = source_shares(self.grams, lookup >= 0)
        vectors = np.zeros((len(lookup), self.dim), np.float32)
        for block in row_ranges(len(lookup), BLOCK_ROWS):
            images = vectors[block]
            log_lengths = np.zeros(shares[block].shape, np.float32)
            for number, source_map in enumerate(self.maps):
                words = np.flatnonzero(shares[block, number])
                if len(words):
                    unit = unit_rows(tables[number][lookup[block, number][words]])
                    own_images, own_log_lengths = source_map.apply(unit)
                    log_lengths[words, number] = own_log_lengths
                    images[words] += shares[block][words, number, None] * unit_rows(own_images)
            vectors[block] = self.finish(images, log_lengths, shares[block])
        return vectors, shares

    def finish(self, images: np.ndarray, log_lengths: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Give combined directions their spread and length. The last two arguments have a column per source."""
        lengths = np.exp((shares * log_lengths).sum(axis=1, keepdims=True).clip(*self.length_range))
        return spread_out(images, self.axes, shares @ self.powers) * lengths

    def _checked(self, name: str, vectors: ArrayLike) -> np.ndarray:
        if name not in self.sources:
            raise LlmeError(f"this mapper has no source {name!r}, only {', '.join(self.sources)}")
        rows = np.asarray(vectors, np.float32)
        dim = len(self.maps[self.sources.index(name)].mean)
        if rows.ndim not in (1, 2) or rows.shape[-1] != dim:
            raise LlmeError(f"{name} has vectors of {dim} dimensions, but these have the shape {rows.shape}")
        if not np.isfinite(rows).all():
            raise LlmeError(f"the vectors of {name} hold a value that is not a finite number")
        return rows

    def save(self, path: Location) -> None:
        """Write one NumPy .npz file of plain arrays, for `load_mapper`."""
        with writing_file(path) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **self.to_arrays())

    def to_arrays(self) -> dict[str, np.ndarray]:
        about = json.dumps({"llme_mapper": _FORMAT, "sources": self.sources, "quality": self.quality})
        arrays = {"about": np.frombuffer(about.encode(), np.uint8), "grams": self.grams, "powers": self.powers}
        arrays |= {"length_range": self.length_range} | self.axes._asdict()
        for number, source_map in enumerate(self.maps):
            arrays |= {f"{number}.{name}": array for name, array in source_map.to_arrays().items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        about = json.loads(arrays["about"].tobytes())
        if about["llme_mapper"] > _FORMAT:
            raise LlmeError(f"the mapper has format version {about['llme_mapper']}; upgrade llme to read it")
        maps = []
        for number in range(len(about["sources"])):
            prefix = f"{number}."
            own_arrays = {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
            maps.append(SourceMap.from_arrays(own_arrays))
        return cls(
            sources=tuple(about["sources"]),
            quality=about["quality"],
            maps=tuple(maps),
            grams=arrays["grams"],
            axes=Axes(arrays["directions"], arrays["strengths"]),
            powers=arrays["powers"],
            length_range=arrays["length_range"],
        )


def load_mapper(path: Location) -> Mapper:
    """Open a mapper that `llme extend --save-mapper` or `Mapper.save` wrote. Nothing is unpickled."""
    folder, name = os.path.split(absolute(path))
    try:
        with np.lib.npyio.NpzFile(Folder(folder).path(name).open("rb"), own_fid=True) as arrays:
            return Mapper.from_arrays(arrays)
    except OSError as error:
        raise LlmeError(f"cannot read {path}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError):
        raise LlmeError(f"{path} is not a saved mapper, or is damaged") from None
