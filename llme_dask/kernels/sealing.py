"""Encrypts each text's vector with that text as the key, because much of a text can be recovered from its vector."""

import hashlib
from collections.abc import Sequence

import numpy as np


def seal(vectors: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    """Turn (len(texts), dim) float32 `vectors` into random bits of the same shape and type."""
    row_bytes = vectors.shape[1] * vectors.itemsize
    key_stream = b"".join(hashlib.shake_128(text.encode()).digest(row_bytes) for text in texts)
    keys = np.frombuffer(key_stream, np.uint32).reshape(vectors.shape)
    return (vectors.view(np.uint32) ^ keys).view(np.float32)


def unseal(sealed: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    """Give back exactly the vectors that were sealed with these texts. Exclusive or undoes itself."""
    return seal(sealed, texts)
