"""The union in the order in which it is computed."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from llme_dask.engine.executor import part_rows
from llme_dask.kernels.rows import blocks_of
from llme_dask.partitions.union import RowMaps

_PART_ROWS = 16384


@dataclass(frozen=True)
class Layout(RowMaps):
    """The union in four runs, each with similar words adjacent, which keeps sparse reads close.

    First come the words that several sources know, then those of one source that keep the eigensolver's rows, then the
    placed words that stand for all placed words in the solver, and then the other placed words. Each source's rows are
    renumbered too: its candidates, then its other words of the first three runs, then the rest, each by cell.
    """

    shared: int  # where the first run ends
    solved: int  # where the second ends
    counted: int  # where the third ends
    host: int | None  # the source that stays put
    placed_sources: list[int]
    candidates: list[int]  # how many of each source's first rows are searched for neighbours
    anchoring: list[int]  # how many of each source's first rows the solver reads
    orders: list[str]  # a fingerprint of each source's own order, candidates and cells

    def published(self) -> np.ndarray:
        """The published row of each row here."""
        return self.files.array("published")

    def origin(self, source: int) -> np.ndarray:
        """The row in the loaded source of each of its rows here."""
        return self.files.array(f"origin-{source}")

    def destination(self, source: int) -> np.ndarray:
        """The inverse of `origin`."""
        return self.files.array(f"destination-{source}")

    def ids(self, source: int) -> np.ndarray:
        """The `Prepared.ids` of a source's rows here."""
        return self.files.array(f"ids-{source}")

    def cells(self, source: int) -> np.ndarray:
        """The two cells of each of a source's rows."""
        return self.files.array(f"cells-{source}")

    def pull(self, source: int) -> np.ndarray:
        """The diagonal of the source's D, by its rows."""
        return self.files.array(f"pull-{source}")

    def attestation(self) -> np.ndarray:
        return self.files.array("attestation")

    def importance(self) -> np.ndarray:
        """ω of the counted words. One that stands for several counts for them all."""
        return self.files.array("importance")

    def sole_source(self) -> np.ndarray:
        return self.files.array("sole")

    def partitions(self, values_per_row: int) -> list[slice]:
        """Row ranges that each lie within one run."""
        size = min(part_rows(self.count, values_per_row), _PART_ROWS)
        # Shared words cost the most, so they are cut finer unless they give enough tasks anyway.
        sizes = min(size, max(_PART_ROWS // 2, self.shared // 48)), size, size, size
        runs = zip(pairwise((0, self.shared, self.solved, self.counted, self.count)), sizes, strict=True)
        return [span for ends, most in runs for span in blocks_of(slice(*ends), most)]
