"""One source's fitted map into the target's space."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from llme_dask.kernels.linear import mapped
from llme_dask.kernels.memory_search import MemorySearch
from llme_dask.kernels.neighbour_ridge import interpolate
from llme_dask.kernels.network import Network, network_outputs
from llme_dask.kernels.rows import centred_rows

_NEIGHBOUR_RIDGE = 1.0


@dataclass(frozen=True)
class Anchors:
    """The shared words. A map's errors on them are known, and correct the words near them."""

    search: MemorySearch  # among their source vectors
    errors: np.ndarray  # (n_shared, target_dim): the true vectors minus the map's images
    k: int  # how many correct each word

    def corrections(self, inputs: np.ndarray) -> np.ndarray:
        """What to add to a map's image of each row of `inputs`."""
        nearest = self.search.find(inputs, self.k)
        return interpolate(inputs, self.search.vectors, nearest, self.errors, _NEIGHBOUR_RIDGE)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "anchors.inputs": self.search.vectors,
            "anchors.errors": self.errors,
            "anchors.cells_of_row": self.search.cells_of_row,
            "anchors.k": np.array(self.k),
            "anchors.reach": np.array(self.search.reach),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        search = MemorySearch(arrays["anchors.inputs"], arrays["anchors.cells_of_row"], float(arrays["anchors.reach"]))
        return cls(search, arrays["anchors.errors"], int(arrays["anchors.k"]))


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
        if self.network:
            arrays |= {f"network.{name}": array for name, array in self.network._asdict().items()}
        if self.anchors:
            arrays |= self.anchors.to_arrays()
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        network = None
        if "network.hidden" in arrays:
            network = Network(*(arrays[f"network.{name}"] for name in Network._fields))
        anchors = Anchors.from_arrays(arrays) if "anchors.inputs" in arrays else None
        return cls(arrays["mean"], arrays["linear"], arrays["length"], network, anchors)
