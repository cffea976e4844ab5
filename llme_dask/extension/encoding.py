"""Makes an encoder a source for `extend`: it encodes the words to add, and some of the target's to learn from."""

from collections.abc import Set
from dataclasses import dataclass

import pyarrow as pa

from llme_dask import formats
from llme_dask.config.source import Source
from llme_dask.encoders.model import find_model
from llme_dask.engine.context import JobContext
from llme_dask.engine.costs import Sizes
from llme_dask.stages.load.encode import Encoded, encode_words
from llme_dask.store import key_of


@dataclass(frozen=True)
class _Listed:
    key: str
    listed: pa.ChunkedArray

    @property
    def count(self) -> int:
        return len(self.listed)

    def words(self, span: slice) -> pa.ChunkedArray:
        return self.listed[span]


def encode_wanted(context: JobContext, target: Source, wanted: Set[str]) -> list[Encoded]:
    """One source per encoder of the job, with the target's first `encoder_words` words and then the `wanted`."""
    settings = context.job.settings
    models = [find_model(encoder) for encoder in settings.encoder]
    count = min(settings.encoder_words, target.first or settings.encoder_words)
    leading = target.model_copy(update={"first": count})
    known = [word for batch in formats.read_batches(leading, lambda _: None, compose=True) for word in batch.words]
    words = list(dict.fromkeys([*known, *sorted(word.strip() for word in wanted)]))
    listed = _Listed(key_of(words), pa.chunked_array([words], pa.large_string()))
    encoded = [encode_words(model, listed, most_words=None) for model in models]
    return context.run_in_memory(encoded, Sizes(words=len(words)))
