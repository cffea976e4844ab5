"""Turns words into the texts that a model sees, and texts into pooled vectors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llme_dask.encoders.files import require_runtime
from llme_dask.encoders.model import TOKENIZER, Model, Recipe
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
    tokenizer = _tokenizer(model)
    runtime = load_runtime(model)
    pool = _POOLINGS[recipe.pooling]
    unpooled = _unpooled_tokens(recipe, tokenizer)
    tokens = [_tokenize(recipe, tokenizer, text).ids for text in texts]
    lengths = np.array([len(ids) for ids in tokens])

    vectors = np.zeros((len(texts), model.token_dim), np.float32)
    for length in np.unique(lengths[lengths > unpooled]):
        rows = np.flatnonzero(lengths == length)
        for span in row_ranges(len(rows), max(1, runtime.tokens_at_once // length)):
            states = runtime.states(np.array([tokens[row] for row in rows[span]], np.int64))
            if states.shape[1:] != (length, model.token_dim) or not np.isfinite(states).all():
                raise LlmeError(
                    f"{model.name} is not a sentence encoder: it should give {model.token_dim} finite numbers for "
                    "each token, and does not"
                )
            vectors[rows[span]] = pool(states[:, unpooled:])
    for layer in model.layers:
        vectors = layer.apply(model.original, vectors)
    return np.ascontiguousarray(vectors[:, : model.dim])


def _tokenize(recipe: Recipe, tokenizer: Any, text: str) -> Any:
    prompted = recipe.prompt + text
    return tokenizer.encode(prompted.lower() if recipe.lowercase else prompted)


def _unpooled_tokens(recipe: Recipe, tokenizer: Any) -> int:
    """How many of a text's first tokens the pooling leaves out, as sentence-transformers counts them.

    They are the prompt's, with any special token that opens a text, and without one that ends it.
    """
    if recipe.pool_prompt or not recipe.prompt:
        return 0
    is_special = _tokenize(recipe, tokenizer, "").special_tokens_mask
    ends_with_special = is_special[-1:] == [1]
    return len(is_special) - 1 if ends_with_special else len(is_special)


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
