"""Model folders: token tables and spaCy."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from llme_dask.config.source import Source
from llme_dask.formats import fingerprint
from tests.formats.reading import VECTORS, WORDS, assert_reads, refusal, saved

TABLE = np.arange(1, 15, dtype=np.float32).reshape(7, 2)
TOKENIZERS = {
    "WordPiece": (["[CLS]", "fern", "##s", "[unused3]", "café"], {"prefix": "##"}, "bert.word_embeddings.weight"),
    "ByteLevel": (["Ġ<s>", "Ġfern", "s", "Ġ", "ĠcafÃ©", "ĠÃ", "ĠĊ"], {}, "transformer.wte.weight"),
    "Metaspace": (["▁<pad>", "▁fern", "s", "▁", "▁café"], {"replacement": "▁"}, "shared.weight"),
}


def save_tokenizer(folder, kind):
    tokens, decoder, _ = TOKENIZERS[kind]
    vocab = [[token, -1.0] for token in tokens] if kind == "Metaspace" else {t: n for n, t in enumerate(tokens)}
    special = [{"id": 0, "content": tokens[0], "special": True}]
    content = {"model": {"vocab": vocab}, "decoder": {"type": kind, **decoder}, "added_tokens": special}
    saved(folder, "tokenizer.json", json.dumps(content))


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_whole_words_of_a_token_table(kind, tmp_path):
    save_tokenizer(tmp_path, kind)
    save_file({"position_embeddings.weight": -TABLE}, tmp_path / "model-1-of-2.safetensors")
    save_file({"bias": np.ones(3), TOKENIZERS[kind][2]: TABLE}, tmp_path / "model-2-of-2.safetensors")
    assert_reads(tmp_path, ["fern", "café"], TABLE[[1, 4]])
    assert_reads(tmp_path, ["fern", "café"], -TABLE[[1, 4]], tensor="position_embeddings.weight")


def test_model2vec_with_shared_rows_and_weights(tmp_path):
    (folder := tmp_path / "0_StaticEmbedding").mkdir()
    save_tokenizer(folder, "WordPiece")
    tensors = {"embeddings": TABLE[:2], "mapping": np.array([0, 1, 0, 0, 1]), "weights": np.array([1, 2, 1, 1, 0.5])}
    save_file(tensors, folder / "model.safetensors")
    assert_reads(tmp_path, ["fern", "café"], [2 * TABLE[1], TABLE[1] / 2])


def test_a_tokenizer_that_does_not_fit_the_table(tmp_path):
    assert "this folder is not" in refusal(tmp_path)
    saved(tmp_path, "vocab.txt", "[PAD]\nfern\n##s\n")
    save_file({"embeddings": TABLE[:3]}, tmp_path / "model.safetensors")
    assert_reads(tmp_path, ["fern"], TABLE[[1]])
    before = fingerprint(Source(path=tmp_path))
    saved(tmp_path, "vocab.txt", "[PAD]\nfern\n##s\nmoss\n")
    assert "does not have" in refusal(tmp_path)
    assert fingerprint(Source(path=tmp_path)) != before


def test_spacy(tmp_path):
    import spacy

    nlp = spacy.blank("xx")
    nlp.to_disk(tmp_path)
    assert "no word vectors" in refusal(tmp_path)
    words = [*WORDS[:3], "NOUN"]  # spaCy numbers its own symbols instead of hashing them.
    for word, vector in zip(words, VECTORS, strict=True):
        nlp.vocab.set_vector(word, vector)
    nlp.vocab.vectors.add(nlp.vocab.strings.add("bracken"), row=0)
    nlp.to_disk(tmp_path)
    assert_reads(tmp_path, [*words, "bracken"], VECTORS[[0, 1, 2, 3, 0]], "--first 4")
