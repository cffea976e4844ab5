"""What follows a transformer in a sentence-transformers model: its pooling, and any dense layers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from llme_dask.config.knowledge import Encoder, Pooling
from llme_dask.encoders.files import CONFIG, SAFETENSORS, ModelFiles, require_runtime
from llme_dask.errors import LlmeError
from llme_dask.kernels.rows import unit_rows

MODULES = "modules.json"
_POOLING_FLAGS = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean"}
_ROOT_OF_LENGTH = "mean_sqrt_len_tokens"
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"Identity": np.asarray, "Tanh": np.tanh}


@dataclass(frozen=True)
class Dense:
    """A linear layer with an activation."""

    weights: str  # the file
    activation: str
    dim: int
    unit_input: bool  # a Normalize module comes before it

    def apply(self, files: ModelFiles, vectors: np.ndarray) -> np.ndarray:
        from safetensors.numpy import load_file

        try:
            tensors = load_file(files.path(self.weights))
            linear = (unit_rows(vectors) if self.unit_input else vectors) @ tensors["linear.weight"].T
        except Exception as error:  # the library's errors have no base class of their own
            raise LlmeError(f"cannot run {self.weights} of the encoder {files.location}: {error}") from None
        return _ACTIVATIONS[self.activation](linear + tensors.get("linear.bias", 0)).astype(np.float32)


def read_head(files: ModelFiles, encoder: Encoder) -> tuple[Pooling, bool, tuple[Dense, ...]]:
    """The pooling, whether it covers the prompt, and the dense layers. A module that cannot be run is refused."""
    pooling: dict[str, Any] = {}
    layers = []
    kind = ""
    for module in files.read_json(MODULES) or []:
        before = kind
        kind = module["type"].rpartition(".")[2]
        folder = module["path"]
        if kind == "Pooling":
            pooling = files.read_json(f"{folder}/{CONFIG}") or {}
        elif kind == "Dense":
            layers.append(_dense(files, folder, before == "Normalize"))
        elif kind not in ("Transformer", "Normalize"):
            raise LlmeError(f"{encoder.name} has a {kind} module, which llme cannot run; choose another encoder")
    mode = encoder.pooling or _mode_of(pooling, encoder, bool(layers))
    return mode, pooling.get("include_prompt", True), tuple(layers)


def _dense(files: ModelFiles, folder: str, unit_input: bool) -> Dense:
    require_runtime("safetensors")
    for name in (CONFIG, SAFETENSORS):
        files.path(f"{folder}/{name}")
    config = files.read_json(f"{folder}/{CONFIG}")
    if (activation := config.get("activation_function", "Tanh").rpartition(".")[2]) not in _ACTIVATIONS:
        raise LlmeError(f"the encoder {files.location} has a Dense module with {activation}, which llme cannot run")
    return Dense(f"{folder}/{SAFETENSORS}", activation, config["out_features"], unit_input)


def _mode_of(config: dict[str, Any], encoder: Encoder, length_matters: bool) -> Pooling:
    flags = [key.removeprefix("pooling_mode_") for key, on in config.items() if key.startswith("pooling_mode_") and on]
    named = config.get("pooling_mode") or [_POOLING_FLAGS.get(flag, flag) for flag in flags]
    modes: list[Any] = [named] if isinstance(named, str) else named
    if modes == [_ROOT_OF_LENGTH] and not length_matters:
        return "mean"
    if len(modes) != 1 or modes[0] not in get_args(Pooling):
        fault = f"pools by {' and '.join(modes)}, which is not supported" if modes else "does not say how it pools"
        raise LlmeError(
            f"{encoder.name} {fault}; set its `pooling` to one of {', '.join(get_args(Pooling))}, "
            f"as in -s {encoder.name} pooling=mean"
        )
    return modes[0]
