"""What follows a transformer in a sentence-transformers model: its pooling, and any dense layers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

import numpy as np

from llme_dask.config.knowledge import Encoder, Pooling
from llme_dask.encoders import settings
from llme_dask.encoders.files import SAFETENSORS, ModelFiles, require_runtime
from llme_dask.encoders.hub import CONFIG
from llme_dask.encoders.settings import read_settings
from llme_dask.errors import LlmeError
from llme_dask.kernels.rows import unit_rows

MODULES = "modules.json"
_MODULE_ORDER = {"Transformer": 0, "Pooling": 1, "Dense": 2, "Normalize": 2}
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"Identity": np.asarray, "Tanh": np.tanh}


@dataclass(frozen=True)
class Dense:
    """A linear layer with an activation."""

    weights: str  # the file
    activation: str
    dim: int
    unit_input: bool  # a Normalize module comes before it
    residual: bool  # its input is added to its output

    def apply(self, files: ModelFiles, vectors: np.ndarray) -> np.ndarray:
        from safetensors.numpy import load_file

        path = files.path(self.weights)
        inputs = unit_rows(vectors) if self.unit_input else vectors
        try:
            tensors = load_file(path)
            linear = inputs @ tensors["linear.weight"].T + tensors.get("linear.bias", 0)
            outputs = _ACTIVATIONS[self.activation](linear)
            if self.residual and inputs.shape == outputs.shape:
                outputs = outputs + inputs
            elif self.residual:
                outputs = outputs + inputs @ tensors["residual.weight"].T
        except Exception as error:  # the library's errors have no base class of their own
            raise LlmeError(f"cannot run {self.weights} of the encoder {files.location}: {error}") from None
        return outputs.astype(np.float32)


class Head(NamedTuple):
    pooling: Pooling
    pools_prompt: bool  # whether the prompt's tokens count in the pooling
    layers: tuple[Dense, ...]


class _Module(NamedTuple):
    kind: str
    folder: str


def read_head(files: ModelFiles, encoder: Encoder) -> Head:
    """Read the model's modules. One that llme cannot run as sentence-transformers does is refused."""
    pooling_settings: dict[str, Any] = {}
    layers = []
    previous_kind = None
    for kind, folder in _modules(files, encoder.name):
        if kind == "Pooling":
            pooling_settings = read_settings(files, f"{folder}/{CONFIG}", settings.POOLING)
        elif kind == "Dense":
            layers.append(_dense(files, folder, unit_input=previous_kind == "Normalize"))
        elif kind == "Normalize":
            read_settings(files, f"{folder}/{CONFIG}", settings.NORMALIZE)
        previous_kind = kind
    pooling = encoder.pooling or _own_pooling(pooling_settings, encoder.name, length_matters=bool(layers))
    return Head(pooling, pooling_settings.get("include_prompt", True), tuple(layers))


def _modules(files: ModelFiles, name: str) -> list[_Module]:
    """The modules in order, which must be the transformer, the pooling, and then any that act on the pooled vector."""
    modules: list[_Module] = []
    for entry in files.read_json(MODULES) or []:
        kind = entry["type"].rpartition(".")[2]
        # Another package's class may have the same name, and do something else.
        if not entry["type"].startswith("sentence_transformers.") or kind not in _MODULE_ORDER:
            raise LlmeError(f"{name} has the module {entry['type']}, which llme cannot run; choose another encoder")
        if modules and kind in ("Transformer", "Pooling") and _MODULE_ORDER[modules[-1].kind] >= _MODULE_ORDER[kind]:
            raise LlmeError(
                f"{name} has a {modules[-1].kind} module before its {kind} module, which llme cannot run; "
                "choose another encoder"
            )
        if kind == "Transformer" and entry["path"] not in ("", "."):
            raise LlmeError(f"{name} keeps its transformer in {entry['path']}; llme needs it in the model's top folder")
        modules.append(_Module(kind, entry["path"]))
    return modules


def _dense(files: ModelFiles, folder: str, *, unit_input: bool) -> Dense:
    require_runtime("safetensors")
    files.require(f"{folder}/{CONFIG}", f"{folder}/{SAFETENSORS}")
    config = read_settings(files, f"{folder}/{CONFIG}", settings.DENSE)
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS:
        raise LlmeError(f"the encoder {files.location} has a Dense module with {activation}, which llme cannot run")
    residual = config.get("use_residual", False)
    return Dense(f"{folder}/{SAFETENSORS}", activation, config["out_features"], unit_input, residual)


def _own_pooling(config: dict[str, Any], name: str, *, length_matters: bool) -> Pooling:
    modes: Any = config.get("pooling_mode")
    if not modes:
        modes = [mode for flag, mode in settings.POOLING_FLAGS.items() if config.get(flag)]
    elif isinstance(modes, str):
        modes = [modes]
    if modes == ["mean_sqrt_len_tokens"] and not length_matters:
        return "mean"  # which has the same direction
    if len(modes) != 1 or modes[0] not in get_args(Pooling):
        fault = f"pools by {' and '.join(modes)}, which is not supported" if modes else "does not say how it pools"
        raise LlmeError(
            f"{name} {fault}; set its `pooling` to one of {', '.join(get_args(Pooling))}, as in -s {name} pooling=mean"
        )
    return modes[0]
