"""Embed and teach: the encoder's vector for each sampled text, which is what the text model is fitted to.

Encoding is slow, so `embed` keeps the vectors for later runs, each encrypted with its own text.
`teach` decrypts them for this run alone.
"""

from dataclasses import dataclass

import numpy as np

from llme_dask.encoders.encoding import encode
from llme_dask.encoders.model import Model
from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.rows import centred_rows, unit_rows
from llme_dask.kernels.sealing import seal, unseal
from llme_dask.partitions.words import mapped_words
from llme_dask.stages.load.encode import MOST_TEXTS, TEXTS, Encoding, encode_texts, encoding_cost, parts_of
from llme_dask.stages.text.sample import RANDOM_TEXTS, Sample
from llme_dask.store import Part, RowParts

_TOKENS_A_TEXT = 12


@dataclass(frozen=True)
class Sealed:
    """The encoder's vectors for a sample, which only the sample's texts can decrypt."""

    key: str
    parts: RowParts
    dim: int


@dataclass(frozen=True)
class Taught:
    """The vectors that a sample's texts should get: an encoder's, or the first language's for their translations."""

    key: str
    parts: RowParts
    dim: int

    def mean(self, rows: np.ndarray) -> np.ndarray:
        return unit_rows(self.parts.take(rows)).mean(axis=0)

    def targets(self, rows: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """The vectors of these texts, centred and at unit length."""
        return centred_rows(unit_rows(self.parts.take(rows)), mean)


def _embed_cost(sizes: Sizes, model: Model) -> Cost:
    return encoding_cost(model, sizes.texts + RANDOM_TEXTS, _TOKENS_A_TEXT)


@pipeline_stage("embed", version=1, cost=_embed_cost)
def embed_texts(executor: StageExecutor, model: Model, sample: Sample) -> Sealed:
    """Encode the texts that no earlier run in this folder has encoded the same way, and copy the others."""
    with executor.stage(model.recipe.key, sample.key, returns=Encoding) as stage:
        if not stage.done:
            stage.result = encode_texts(stage, model, sample.files, sample.count, _encode_and_seal)
    return Sealed(stage.key, parts_of(stage.files, stage.result), model.dim)


def _encode_and_seal(model: Model, texts: list[str]) -> np.ndarray:
    return seal(np.ascontiguousarray(encode(model, texts), np.float32), texts)


def _teach_cost(sizes: Sizes) -> Cost:
    texts = sizes.texts + RANDOM_TEXTS
    dim = sizes.teacher_dim
    memory = 30 * MIB + 16 * dim * min(texts, MOST_TEXTS)
    return Cost(memory, task_count(texts, MOST_TEXTS), 4.0 * dim * texts, 2e-8 * dim * texts)


@pipeline_stage("teach", version=2, cost=_teach_cost)
def teach(executor: StageExecutor, sealed: Sealed, sample: Sample) -> Taught:
    """Decrypt the vectors. They are deleted with the texts when the run ends; see `store.output.PRIVATE_STAGES`."""
    with executor.stage(sealed.key) as stage:
        if not stage.done:
            stage.map(_unseal_part, sealed.parts.ranges, sealed, sample)
    parts = RowParts(stage.files, sealed.parts.count, sealed.parts.size)
    return Taught(stage.key, parts, sealed.dim)


def _unseal_part(part: Part, span: slice, sealed: Sealed, sample: Sample) -> None:
    texts = mapped_words(sample.files, TEXTS)[span].to_pylist()
    part.save(part.name, unseal(sealed.parts.read(span), texts))
