"""Writes a text encoder as a folder that model2vec and sentence-transformers load."""

import json
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from llme_dask.errors import LlmeError
from llme_dask.kernels.axes import principal_axes
from llme_dask.kernels.rows import row_ranges
from llme_dask.result.frequency import zipf_probabilities
from llme_dask.result.parts import sketch_of
from llme_dask.result.text import TextEncoder
from llme_dask.result.tokenizer import tokenizer_of
from llme_dask.store.folder import Folder, is_partial

_CONFIG = "config.json"
_TENSORS = "model.safetensors"
FILES = (_CONFIG, "tokenizer.json", "modules.json", "README.md", _TENSORS)
_BLOCK_ROWS = 8192
_COMMON_TOKENS = 30_000
_MODULES = [
    {"idx": 0, "name": "0", "path": ".", "type": "sentence_transformers.models.StaticEmbedding"},
    {"idx": 1, "name": "1", "path": "1_Normalize", "type": "sentence_transformers.models.Normalize"},
]
_CARD = """\
---
{language}library_name: model2vec
pipeline_tag: sentence-similarity
tags:
- embeddings
- static-embeddings
- sentence-transformers
---

# Static text embeddings made by llme

This model has {tokens:,} tokens of {dim} dimensions, stored as {kind}. A text's vector is the sum of the rows of its
lower-cased tokens, at unit length. The words' weights are folded into the rows. Unknown tokens are skipped.

```python
from model2vec import StaticModel
from sentence_transformers import SentenceTransformer

StaticModel.from_pretrained(folder).encode(["Where is my card?"])
SentenceTransformer(folder).encode(["Where is my card?"])
```

## Sources

{origin}

The sources' licences apply to this model. Check them before you share it.
"""


def check_destination(folder: Folder) -> None:
    """Only an empty folder or an earlier export may be written to."""
    if folder.is_local and Path(folder.url).is_file():
        raise LlmeError(f"{folder.url} is a file; a model is written to a folder")
    config = folder.read_json(_CONFIG)
    ours = isinstance(config, dict) and config.get("written_by") == "llme"
    if ours:
        return
    names = [name for name in folder.sizes() if not is_partial(name)]
    if names:
        raise LlmeError(f"{folder.url} holds other files, such as {min(names)}; choose an empty or new folder")


def write_model2vec(
    encoder: TextEncoder,
    folder: Folder,
    origin: str,
    *,
    version: str | None = None,
    language: str | None = None,
    dim: int | None = None,
    first: int | None = None,
    int8: bool = False,
) -> int:
    """Write the `first` commonest tokens, and return how many there are. `origin` is Markdown for the model card."""
    tokens = list(islice(encoder.tokens(), first))
    if not tokens:
        raise LlmeError("none of the words can be a token of a text, so there is no model to write")
    axes = _leading_axes(encoder, tokens, dim or encoder.dim)
    tokenizer, row_tokens = tokenizer_of(encoder.vocabulary, tokens)
    # The tensors are removed first and written last, so that an export that is cut short cannot be loaded.
    folder.remove(_TENSORS)
    config: dict[str, Any] = {"model_type": "model2vec", "architectures": ["StaticModel"], "hidden_dim": axes.shape[1]}
    config |= {"normalize": True, "max_length": None, "written_by": "llme"}
    if version:
        config["llme_version"] = version
    folder.write_json(_CONFIG, config)
    folder.write_json("modules.json", _MODULES)
    folder.write_text("tokenizer.json", json.dumps(tokenizer, separators=(",", ":")))
    kind = "int8" if int8 else "float32"
    language_line = f"language: {json.dumps(language)}\n" if language else ""  # quoted, as YAML reads `no` as false
    card = _CARD.format(tokens=len(tokens), dim=axes.shape[1], kind=kind, origin=origin, language=language_line)
    folder.write_text("README.md", card)
    with folder.writing(_TENSORS) as path:
        _write_tensors(path, encoder, row_tokens, axes, int8)
    return len(tokens)


def _leading_axes(encoder: TextEncoder, tokens: Sequence[str], dim: int) -> np.ndarray:
    """The `dim` directions in which running text varies most, or the identity if none is left out."""
    if dim >= encoder.dim:
        return np.eye(encoder.dim, dtype=np.float32)
    rows = encoder.token_vectors(tokens[:_COMMON_TOKENS])
    rows *= np.sqrt(zipf_probabilities(np.arange(len(rows))), dtype=np.float32)[:, None]
    _, axes = principal_axes(rows.T @ rows, dim)
    return axes.astype(np.float32)


def _write_tensors(path: Path, encoder: TextEncoder, tokens: Sequence[str], axes: np.ndarray, int8: bool) -> None:
    """Stream a safetensors file. Its first row is zero, for the unknown token. Rows of bytes each have a weight."""
    count = len(tokens) + 1
    dim = axes.shape[1]
    row_bytes = dim if int8 else 4 * dim
    table_start = 4 * count if int8 else 0
    tensors: dict[str, Any] = {}
    if int8:
        tensors["weights"] = {"dtype": "F32", "shape": [count], "data_offsets": [0, table_start]}
    offsets = [table_start, table_start + count * row_bytes]
    tensors["embeddings"] = {"dtype": "I8" if int8 else "F32", "shape": [count, dim], "data_offsets": offsets}
    header = json.dumps(tensors).encode()
    header += b" " * (-len(header) % 8)
    scales = [np.zeros(1, "<f4")]
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header + bytes(table_start + row_bytes))
        for span in row_ranges(len(tokens), _BLOCK_ROWS):
            block = encoder.token_vectors(tokens[span]) @ axes
            if int8:
                sketch = sketch_of(block)
                block = sketch["codes"]
                scales.append(sketch["scale"].copy())
            file.write(block.tobytes())
        if int8:
            file.seek(8 + len(header))
            file.write(np.concatenate(scales).tobytes())
