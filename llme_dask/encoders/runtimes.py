"""Loads a transformer as a function from token ids, (n_texts, n_tokens), to states, (n_texts, n_tokens, dim)."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from llme_dask.encoders.files import SAFETENSORS, require_runtime
from llme_dask.encoders.hub import CONFIG
from llme_dask.encoders.model import Model, onnx_files
from llme_dask.errors import LlmeError

# A processor is quickest while a batch's states stay in its cache; a GPU needs far more work to fill it.
_CPU_TOKENS_AT_ONCE = 256
_GPU_TOKENS_AT_ONCE = 16384
_AMX_TOKENS_AT_ONCE = 1024
_CUDA = "CUDAExecutionProvider"
_LOADING = threading.Lock()  # a second thread would find transformers half imported


class Runtime(NamedTuple):
    states: Callable[[np.ndarray], np.ndarray]
    tokens_at_once: int


def load_runtime(model: Model) -> Runtime:
    """On a GPU if there is one, and otherwise on one thread, as Dask runs a task per core."""
    if model.recipe.file != SAFETENSORS:
        return _onnx(model)
    with _LOADING:
        return _torch(model)


def _onnx(model: Model) -> Runtime:
    require_runtime("onnxruntime")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    providers = [name for name in (_CUDA, "CPUExecutionProvider") if name in onnxruntime.get_available_providers()]
    path = model.files.path(onnx_files(model.files, model.recipe.file)[0])
    try:
        session = onnxruntime.InferenceSession(path, options, providers)
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        raise LlmeError(f"cannot load {model.recipe.file} of {model.name}: {error}") from None
    names = [each.name for each in session.get_inputs()]
    first = session.get_outputs()[0]

    def states(ids: np.ndarray) -> np.ndarray:
        known = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.tile(np.arange(ids.shape[1]), (len(ids), 1)),
        }
        unknown = set(names) - known.keys()
        if unknown:
            raise LlmeError(f"{model.name} is not a sentence encoder: it asks for the input {min(unknown)}")
        return session.run([first.name], {name: known[name] for name in names})[0]

    is_on_gpu = _CUDA in session.get_providers()
    return Runtime(states, _GPU_TOKENS_AT_ONCE if is_on_gpu else _CPU_TOKENS_AT_ONCE)


def _torch(model: Model) -> Runtime:
    import torch
    import transformers

    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    model.files.require(CONFIG)
    folder = model.files.path(SAFETENSORS).parent
    device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        network = transformers.AutoModel.from_pretrained(folder, trust_remote_code=False, use_safetensors=True)
    except (OSError, ValueError) as error:
        raise LlmeError(f"cannot load {model.name}: {error}") from None
    if network.config.is_encoder_decoder:
        network = network.get_encoder()
    network = network.to(device, torch.float32).eval()
    # Intel's AMX multiplies bfloat16 several times as fast. Other processors would only emulate it.
    amx = (
        device == "cpu"
        and hasattr(torch.cpu, "get_capabilities")
        and bool(torch.cpu.get_capabilities().get("amx_bf16"))
    )
    tokens_at_once = _GPU_TOKENS_AT_ONCE if device == "cuda" else _CPU_TOKENS_AT_ONCE
    if amx:
        tokens_at_once = _AMX_TOKENS_AT_ONCE
        for layer in network.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.bfloat16()

    def states(ids: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=amx):
            return network(input_ids=torch.from_numpy(ids).to(device))[0].float().cpu().numpy()

    return Runtime(states, tokens_at_once)
