"""What a model's own files say about running it: its weights, pooling and prompt."""

from dataclasses import asdict, dataclass
from importlib.util import find_spec
from typing import Any, get_args

from llme_dask.config.knowledge import Encoder, Pooling
from llme_dask.encoders.files import CONFIG, ModelFiles
from llme_dask.errors import LlmeError, log
from llme_dask.store import key_of

TOKENIZER = "tokenizer.json"
SAFETENSORS = "model.safetensors"
_ONNX_FILES = ("onnx/model.onnx", "model.onnx")
_POOLING_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean",  # it differs only in length
}
_USUAL_MODULES = ("Transformer", "Pooling", "Normalize")


@dataclass(frozen=True)
class Recipe:
    """Everything that a word's vector depends on."""

    revision: str
    file: str
    pooling: Pooling
    prompt: str
    pool_prompt: bool  # whether the prompt's tokens count in the pooling
    lowercase: bool

    @property
    def key(self) -> str:
        return key_of(asdict(self))


@dataclass(frozen=True)
class Model:
    name: str
    files: ModelFiles
    recipe: Recipe
    dim: int
    size: int  # of the weights, in bytes


def find_model(encoder: Encoder) -> Model:
    """Fetch a model and read its configuration. None of its code is fetched or run."""
    require_runtime("tokenizers")
    files = ModelFiles.pinned(encoder.model, encoder.revision)
    files.path(CONFIG)
    config = files.read_json(CONFIG)
    if not isinstance(dim := config.get("hidden_size") or config.get("dim") or config.get("d_model"), int):
        raise LlmeError(f"{encoder.model} is not a transformer; to use a table of vectors, give it as a source")
    files.path(TOKENIZER)
    weights = _weights(files, encoder.file)
    pooling = _pooling_config(files, encoder)
    prompts = files.read_json("config_sentence_transformers.json") or {}
    own_prompt = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or ""
    recipe = Recipe(
        revision=files.revision([CONFIG, TOKENIZER, *weights]),
        file=weights[0],
        pooling=encoder.pooling or _pooling_of(pooling, encoder),
        prompt=own_prompt if encoder.prompt is None else encoder.prompt,
        pool_prompt=pooling.get("include_prompt", True),
        lowercase=(files.read_json("sentence_bert_config.json") or {}).get("do_lower_case", False),
    )
    return Model(encoder.name, files, recipe, dim, sum(files.path(name).stat().st_size for name in weights))


def require_runtime(*packages: str) -> None:
    if missing := [package for package in packages if not find_spec(package)]:
        raise LlmeError(f"an encoder needs {missing[0]}: pip install 'llme-dask[encoder]'")


def onnx_files(files: ModelFiles, name: str) -> list[str]:
    """An ONNX file, and the file beside it that holds the weights of a model of over 2 GB."""
    files.path(name)
    return [name, *([data] if files.has(data := f"{name}_data") else [])]


def _weights(files: ModelFiles, chosen: str | None) -> list[str]:
    name = chosen or next(filter(files.has, (*_ONNX_FILES, SAFETENSORS)), None)
    if name is None or not (name.endswith(".onnx") or name == SAFETENSORS):
        raise LlmeError(f"the encoder {files.location} needs its weights as an ONNX file or as {SAFETENSORS}")
    if name != SAFETENSORS:
        require_runtime("onnxruntime")
        return onnx_files(files, name)
    if not (find_spec("torch") and find_spec("transformers")):
        raise LlmeError(
            f"the encoder {files.location} has no {_ONNX_FILES[0]}, and its {SAFETENSORS} needs PyTorch: "
            "pip install torch transformers"
        )
    return [name]


def _pooling_config(files: ModelFiles, encoder: Encoder) -> dict[str, Any]:
    paths = {module["type"].rpartition(".")[2]: module["path"] for module in files.read_json("modules.json") or []}
    if others := [kind for kind in paths if kind not in _USUAL_MODULES]:
        log.warning(f"{encoder.name} is used up to its pooling, without its {' and '.join(others)} module")
    return (files.read_json(f"{paths['Pooling']}/{CONFIG}") if "Pooling" in paths else None) or {}


def _pooling_of(config: dict[str, Any], encoder: Encoder) -> Pooling:
    if not config:
        log.info(f"{encoder.name} names no pooling, so the mean of its tokens is taken.")
        return "mean"
    flags = [key.removeprefix("pooling_mode_") for key, on in config.items() if key.startswith("pooling_mode_") and on]
    named = config.get("pooling_mode") or [_POOLING_FLAGS.get(flag, flag) for flag in flags]
    modes: list[Any] = [named] if isinstance(named, str) else named
    if len(modes) != 1 or modes[0] not in get_args(Pooling):
        raise LlmeError(
            f"{encoder.name} pools by {' and '.join(modes) or 'nothing'}, which is not supported; "
            f"set its `pooling` to one of {', '.join(get_args(Pooling))}"
        )
    return modes[0]
