"""A miniature encoder, whose output the tests can work out by hand."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SPECIAL = ["[UNK]", "[CLS]", "[SEP]"]
MEAN = {"pooling_mode": "mean"}


def write_encoder(folder, words, vectors, *, pooling=MEAN, prompt=None, cased=False):
    """A token's state is its own vector plus half the mean of its text's. Returns a function from tokens to states."""
    tokens, dim = [*SPECIAL, *words], vectors.shape[1]
    table = np.vstack([np.random.default_rng(0).standard_normal((3, dim)) / 10, vectors]).astype(np.float32)
    tokenizer = Tokenizer(models.WordLevel({token: row for row, token in enumerate(tokens)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.enable_padding(length=16)
    if not cased:
        tokenizer.normalizer = normalizers.Lowercase()
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["own"]),
        helper.make_node("ReduceMean", ["own"], ["mean"], axes=[1]),
        helper.make_node("Mul", ["mean", "half"], ["context"]),
        helper.make_node("Add", ["own", "context"], ["states"]),
    ]
    graph = helper.make_graph(
        nodes,
        "miniature",
        [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["b", "t"])
            for name in ("input_ids", "attention_mask")
        ],
        [helper.make_tensor_value_info("states", TensorProto.FLOAT, ["b", "t", dim])],
        [numpy_helper.from_array(table, "table"), numpy_helper.from_array(np.array(0.5, np.float32), "half")],
    )
    (folder / "onnx").mkdir(parents=True, exist_ok=True)
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), folder / "onnx/model.onnx"
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    files = {"config.json": {"hidden_size": dim}}
    if pooling:
        (folder / "1_Pooling").mkdir(exist_ok=True)
        files["modules.json"] = [{"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}]
        files["1_Pooling/config.json"] = pooling
    if prompt:
        files["config_sentence_transformers.json"] = {"prompts": {"query": prompt}, "default_prompt_name": "query"}
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))

    def states(text):
        own = table[[tokens.index(token) for token in ["[CLS]", *text.split(), "[SEP]"]]]
        return own + own.mean(axis=0) / 2

    return states


def write_lesson(folder, words, count, dim=8):
    """An encoder of these words and `count` texts of them. Returns the options that fit a text model to those."""
    rng = np.random.default_rng(0)
    write_encoder(folder / "teacher", words, rng.standard_normal((len(words), dim)))
    (folder / "texts.txt").write_text("".join(" ".join(text) + "\n" for text in rng.choice(words, (count, 6))))
    return {"encoder": str(folder / "teacher"), "texts": str(folder / "texts.txt")}
