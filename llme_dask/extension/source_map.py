"""One source's fitted map into the target's space."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from llme_dask.kernels.cells import Cells, build_cells
from llme_dask.kernels.linear import mapped
from llme_dask.kernels.network import Network, network_outputs
from llme_dask.kernels.placement import correction
from llme_dask.kernels.rows import centred_rows
from llme_dask.kernels.search import cell_neighbours, exact_neighbours


@dataclass(frozen=True)
class Anchors:
    """The shared words, whose known errors correct the words near them."""

    inputs: np.ndarray  # (n_shared, source_dim)
    errors: np.ndarray  # (n_shared, target_dim)
    cells_of_row: np.ndarray  # (n_shared, 2)
    k: np.ndarray  # ()
    reach: np.ndarray  # (), for `cell_neighbours`; 0 to search exactly

    @cached_property
    def _cells(self) -> Cells:
        """Packed on first use, so that a saved mapper does not depend on the search's byte layout."""
        return build_cells(self.inputs, np.arange(len(self.inputs)), self.cells_of_row)

    def corrections(self, inputs: np.ndarray) -> np.ndarray:
        """What to add to a map's image of each row of `inputs`."""
        no_rows = np.full(len(inputs), -1, np.int32)
        k = int(self.k)
        if self.reach:
            near = cell_neighbours(inputs, no_rows, self.inputs, k, self._cells, float(self.reach))
        else:
            near = exact_neighbours(inputs, no_rows, self.inputs, k)
        # The kernel wants words and neighbours in one table, so the anchors in use are copied beside the words.
        used, places = np.unique(near, return_inverse=True)
        table = np.concatenate([self.inputs[used], inputs])
        rows = np.arange(len(used), len(table), dtype=np.int32)
        return correction(table, rows, places.reshape(near.shape), used, self.errors)


_OPTIONAL = {"network": (Network, Network._fields), "anchors": (Anchors, [field.name for field in fields(Anchors)])}


@dataclass(frozen=True)
class SourceMap:
    """A sum of up to three terms: linear, network and local. Every mapper has this form, blends included."""

    mean: np.ndarray  # (source_dim,) of unit rows
    linear: np.ndarray  # (source_dim + 1, target_dim)
    length: np.ndarray  # (source_dim + 1, 1), to the logarithm of the length
    network: Network | None = None
    anchors: Anchors | None = None

    def apply(self, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From unit source rows, the expected unit target rows (so shorter than 1), and their log lengths."""
        inputs = centred_rows(unit, self.mean)
        images = mapped(inputs, self.linear)
        if self.network:
            images += network_outputs(inputs, self.network)
        if self.anchors:
            images += self.anchors.corrections(inputs)
        return images, mapped(inputs, self.length)[:, 0]

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"mean": self.mean, "linear": self.linear, "length": self.length}
        for name, (_, members) in _OPTIONAL.items():
            if group := getattr(self, name):
                arrays |= {f"{name}.{member}": getattr(group, member) for member in members}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        groups: dict[str, Any] = {
            name: kind(*(arrays[f"{name}.{member}"] for member in members))
            for name, (kind, members) in _OPTIONAL.items()
            if f"{name}.{members[0]}" in arrays
        }
        return cls(arrays["mean"], arrays["linear"], arrays["length"], **groups)
