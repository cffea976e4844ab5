"""Model folders: token tables and spaCy."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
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


def test_model2vec_respells_wordpiece_as_unigram(tmp_path):
    vocab = [[token, -1.0] for token in ("[UNK]", "▁fern", "s", "▁tree▁fern")]
    steps = {"pre_tokenizer": {"type": "Metaspace"}, "decoder": {"type": "WordPiece", "prefix": "##"}}
    saved(tmp_path, "tokenizer.json", json.dumps({"model": {"type": "Unigram", "vocab": vocab}, **steps}))
    save_file({"embeddings": TABLE[:4]}, tmp_path / "model.safetensors")
    assert_reads(tmp_path, ["fern", "tree fern"], TABLE[[1, 3]])


def test_added_tokens_are_words_unless_special_or_past_the_table(tmp_path):
    added = [{"id": n, "content": text, "special": n == 2} for n, text in [(1, "café"), (2, "<s>"), (7, "late")]]
    tokenizer = {"model": {"vocab": {"Ġfern": 0}}, "decoder": {"type": "ByteLevel"}, "added_tokens": added}
    saved(tmp_path, "tokenizer.json", json.dumps(tokenizer))
    save_file({"wte.weight": TABLE}, tmp_path / "model.safetensors")
    assert_reads(tmp_path, ["fern", "café"], TABLE[:2])
    saved(tmp_path, "tokenizer.json", '{"model": []}')
    assert "tokenizer.json is damaged" in refusal(tmp_path)


@pytest.mark.parametrize("vocabulary", ["fern 90\nmo@@ 80\nss 70\n", "[UNK]\n▁fern\ns\n"])
def test_a_vocab_txt_of_another_tokenizer_is_refused(vocabulary, tmp_path):
    saved(tmp_path, "vocab.txt", vocabulary)
    save_file({"embeddings": TABLE[:3]}, tmp_path / "model.safetensors")
    assert "not WordPiece" in refusal(tmp_path)


def test_the_shard_index_says_which_weights_count(tmp_path):
    save_tokenizer(tmp_path, "ByteLevel")
    saved(tmp_path, "model.safetensors.index.json", json.dumps({"weight_map": {"wte.weight": "a.safetensors"}}))
    save_file({"wte.weight": -TABLE}, tmp_path / "stale.safetensors")
    assert "a.safetensors, which holds the token table, is missing" in refusal(tmp_path)
    save_file({"wte.weight": TABLE}, tmp_path / "a.safetensors")
    assert_reads(tmp_path, ["fern", "café"], TABLE[[1, 4]])


def test_parquet_parts_are_one_table_and_other_files_are_not(tmp_path):
    def save(name, rows):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        table = pa.table({"word": WORDS, "vector": VECTORS.tolist()})
        pq.write_table(table[rows], tmp_path / name)

    for name, rows in {"part.0": slice(0), "part.2": slice(1), "part.10": slice(1, 4)}.items():
        save(f"dask/{name}.parquet", rows)
    saved(tmp_path / "dask", "_SUCCESS", "")
    assert_reads(tmp_path / "dask")
    save("spark/lang=de/part-00000-c000.snappy.parquet", slice(2))
    save("spark/lang=en/part-00000-c000.snappy.parquet", slice(2, 4))
    assert_reads(tmp_path / "spark")
    saved(tmp_path / "dask", "part.11.parquet", "cut")
    assert refusal(tmp_path / "dask").startswith("part.11.parquet: the Parquet file is truncated")
    save("sources/glove50.parquet", slice(4))
    save("sources/glove100.parquet", slice(4))
    assert "this folder is not" in refusal(tmp_path / "sources")
