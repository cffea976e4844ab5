"""Turns words into the texts that a model sees, and texts into pooled vectors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llme_dask.encoders.files import require_runtime
from llme_dask.encoders.model import TOKENIZER, Model
from llme_dask.encoders.runtimes import load_runtime
from llme_dask.errors import LlmeError
from llme_dask.kernels.rows import row_ranges

_MOST_TOKENS = 256
_POOLINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda states: states.mean(axis=1, dtype=np.float32),
    "max": lambda states: states.max(axis=1),
    "cls": lambda states: states[:, 0],
    "lasttoken": lambda states: states[:, -1],
}


def texts_of(model: Model, words: pa.Array) -> pa.Array:
    """`New_York` as `New York`, and in lower case if the model ignores case, so that equal texts are encoded once."""
    tokenizer = _tokenizer(model)
    texts = words
    for _ in range(2):  # matches cannot overlap, so one pass leaves the second underscore of `John_F_Kennedy`
        texts = pc.replace_substring_regex(texts, r"([^_])_([^_])", r"\1 \2")
    ignores_case = tokenizer.normalizer and tokenizer.normalizer.normalize_str("A").islower()
    return pc.utf8_lower(texts) if ignores_case or model.recipe.lowercase else texts


def encode(model: Model, texts: Sequence[str]) -> np.ndarray:
    """Each text's output, (n_texts, dim) float32. Texts of one length go together, so nothing is padded."""
    if not texts:
        return np.zeros((0, model.dim), np.float32)
    recipe = model.recipe
    dim = model.token_dim
    vectors = np.zeros((len(texts), dim), np.float32)
    tokenizer = _tokenizer(model)
    runtime = load_runtime(model)
    tokens = [tokenizer.encode(recipe.prompt + text).ids for text in texts]
    lengths = np.array([len(ids) for ids in tokens])
    # As sentence-transformers counts a prompt: with the token that opens a text, and without the one that ends it.
    skipped = 0 if recipe.pool_prompt or not recipe.prompt else len(tokenizer.encode(recipe.prompt).ids) - 1
    for length in np.unique(lengths[lengths > skipped]):
        rows = np.flatnonzero(lengths == length)
        for span in row_ranges(len(rows), max(1, runtime.tokens_at_once // length)):
            states = runtime.states(np.array([tokens[row] for row in rows[span]], np.int64))
            if states.shape[1:] != (length, dim) or not np.isfinite(states).all():
                raise LlmeError(f"{model.name} is not a sentence encoder: it gives no {dim} numbers a token")
            vectors[rows[span]] = _POOLINGS[recipe.pooling](states if recipe.pooling == "cls" else states[:, skipped:])
    for layer in model.layers:
        vectors = layer.apply(model.original, vectors)
    return vectors


def _tokenizer(model: Model) -> Any:
    require_runtime("tokenizers")
    from tokenizers import Tokenizer

    path = model.files.path(TOKENIZER)
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the only type that the library raises
        raise LlmeError(f"cannot read {TOKENIZER} of {model.name}: {error}") from None
    tokenizer.no_padding()
    tokenizer.enable_truncation(min(_MOST_TOKENS, model.most_tokens or _MOST_TOKENS))
    return tokenizer
