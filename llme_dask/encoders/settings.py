"""The settings of sentence-transformers that llme knows. Any other might change the vectors, so it is refused."""

import json
from collections.abc import Mapping
from typing import Any

from llme_dask.encoders.files import ModelFiles
from llme_dask.errors import LlmeError

# For each setting, the values that llme can run. ANY means that llme follows it, or that it changes no vector.
Known = Mapping[str, tuple[Any, ...] | None]
ANY = None
_UNSET: tuple[Any, ...] = (None, {})
_POOLED_VECTOR = (None, "sentence_embedding")
_PLAIN_TEXT = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}

MODEL: Known = {
    "__version__": ANY,
    "requirements": ANY,
    "similarity_fn_name": ANY,
    "prompts": ANY,
    "default_prompt_name": ANY,
    "truncate_dim": ANY,
    "model_type": ("SentenceTransformer",),
}
TRANSFORMER: Known = {
    "max_seq_length": ANY,
    "do_lower_case": ANY,
    "unpad_inputs": ANY,
    "query_length": ANY,
    "document_length": ANY,
    "transformer_task": ("feature-extraction",),
    "modality_config": (_PLAIN_TEXT,),
    "module_output_name": ("token_embeddings",),
    "query_expansion": _UNSET,
    "processing_kwargs": _UNSET,
    "model_args": _UNSET,
    "model_kwargs": _UNSET,
    "tokenizer_args": _UNSET,
    "processor_kwargs": _UNSET,
    "config_args": _UNSET,
    "config_kwargs": _UNSET,
}
# Older models turn a pooling on with one of these flags, in place of naming it.
POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
POOLING: Known = dict.fromkeys(
    ["embedding_dimension", "word_embedding_dimension", "pooling_mode", "include_prompt", *POOLING_FLAGS], ANY
)
NORMALIZE: Known = {"module_input_name": _POOLED_VECTOR, "module_output_name": _POOLED_VECTOR}
DENSE: Known = {
    "in_features": ANY,
    "out_features": ANY,
    "bias": ANY,
    "activation_function": ANY,
    "use_residual": ANY,
    "module_input_name": _POOLED_VECTOR,
    "module_output_name": _POOLED_VECTOR,
}


def read_settings(files: ModelFiles, name: str, known: Known) -> dict[str, Any]:
    """The settings in the file `name`, or none if the model has no such file."""
    settings = files.read_json(name) or {}
    if not isinstance(settings, dict):
        raise LlmeError(f"{name} of the encoder {files.location} should hold settings by name, as a JSON object")
    for setting, value in settings.items():
        allowed = known.get(setting, ())
        if allowed is not None and value not in allowed:
            raise LlmeError(
                f"the encoder {files.location} sets {setting} to {json.dumps(value)} in {name}, which llme cannot "
                "run; choose another encoder"
            )
    return settings
