"""What a re-run keeps of an earlier run's weights."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from llme_dask.engine.executor import Earlier, Stage
from llme_dask.kernels.identity import places_in
from llme_dask.store import Folder, Part, RowParts


@dataclass(frozen=True)
class KeptWeights:
    """An earlier run's weights: a row for each word in each source, under the id of all that they follow from."""

    rows: RowParts
    files: Folder  # where `_sort_ids` wrote

    @classmethod
    def of(cls, stage: Stage[Any], earlier: Earlier) -> Self:
        ends = stage.one(_sort_ids, earlier, name="kept-ids")["ends"]
        return cls(RowParts(earlier.files, ends[-1], ends[-1], (0, *ends[:-1]), "listed"), stage.files)

    @staticmethod
    def save(part: Part, ids: np.ndarray, weights: np.ndarray) -> None:
        part.save(f"{part.name}.ids", ids)
        part.save(part.name.replace("part", "listed"), weights.astype(np.float16))

    def places(self, ids: np.ndarray) -> np.ndarray:
        """Each id's place in `rows`, or -1."""
        return places_in(self.files.array("kept-ids"), ids, self.files.array("kept-ids.order"))


def _sort_ids(part: Part, earlier: Earlier) -> dict[str, list[int]]:
    parts = [np.array(earlier.files.array(f"part-{n:05}.ids")) for n in range(earlier.result["parts"])]
    ids = np.concatenate(parts)
    order = np.argsort(ids)
    part.save(part.name, ids[order])
    part.save(f"{part.name}.order", order.astype(np.int32))
    return {"ends": np.cumsum(list(map(len, parts))).tolist()}
