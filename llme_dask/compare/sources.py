"""Finds a merge's sources, so that they can be scored beside it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from llme_dask import formats
from llme_dask.config.source import Source
from llme_dask.errors import LlmeError, TransientError, log
from llme_dask.evaluation.embeddings import Embedding
from llme_dask.partitions.loaded import Loaded
from llme_dask.stages.load.source import load_source, stored_source
from llme_dask.store.manifest import version_of
from llme_dask.store.output import output_of


@dataclass(frozen=True, eq=False)
class LoadedSource(Embedding):
    """A source as the load stage stored it, which reads many times faster than text and cannot have changed."""

    loaded: Loaded

    @property
    def merged(self) -> None:
        return None

    @property
    def fingerprint(self) -> str:
        return self.loaded.key

    def check(self) -> None:
        """Do nothing: the files were checked against the stage's receipt."""

    def batches(self, warn: Callable[[str], None] = log.warning) -> Iterator[tuple[list[str], np.ndarray]]:
        for shard in range(len(self.loaded.shards)):
            yield self.loaded.words(shard).to_pylist(), np.concatenate(list(self.loaded.blocks(shard)))


def source_embeddings(merge: Embedding, taken: Iterable[str] = ()) -> tuple[list[Embedding], list[str]]:
    """Find a merge's sources as it read them, and say why any are missing. Their names avoid those in `taken`."""
    rows: list[Embedding] = []
    absences = []
    taken = set(taken)
    for entry in (entry for entry in merge.manifest["sources"] if "encoder" not in entry):
        source = Source.taken_from(dict(entry))
        named = source.model_copy(update={"name": f"{source.name} (source)"}) if source.name in taken else source
        try:
            loaded = _loaded(merge, source.name)
            if loaded:
                rows.append(LoadedSource(named, loaded))
            elif formats.same_content(formats.fingerprint(source), entry["fingerprint"]):
                rows.append(Embedding(named))
            else:
                raise LlmeError(f"{source.path} has changed since the merge")
        except TransientError:
            raise
        except (LlmeError, OSError) as error:
            absences.append(f"{named.name} is left out: {error}")
            log.warning(absences[-1])
    return rows, absences


def _loaded(merge: Embedding, name: str) -> Loaded | None:
    """Open the shards that the merge loaded this source into, if its work folder still has them."""
    output = None if merge.merged is None else output_of(version_of(merge.merged.folder))
    for record in merge.manifest["stages"]:
        if output and record["stage"] == load_source.name and record["source"] == name:
            return stored_source(output, name, record["key"])
    return None
