"""What a model's own files say about running it: its weights, pooling and prompt."""

import mmap
import posixpath
import re
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from typing import Any

from llme_dask.config.knowledge import Encoder, Pooling
from llme_dask.encoders import settings
from llme_dask.encoders.files import HUB, SAFETENSORS, ModelFiles, require_runtime
from llme_dask.encoders.head import MODULES, Dense, read_head
from llme_dask.encoders.hub import CONFIG
from llme_dask.encoders.settings import read_settings
from llme_dask.errors import LlmeError, TransientError
from llme_dask.store import key_of

TOKENIZER = "tokenizer.json"
_ONNX_FILES = ("onnx/model.onnx", "model.onnx")
# Older models name the file of the transformer's settings after their architecture.
_ARCHITECTURES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# How ONNX stores the name of a file of weights: the key `location`, the value's length, and the value.
_EXTERNAL_FILE = re.compile(rb"\x0a\x08location\x12([\x01-\x7f])")


@dataclass(frozen=True)
class Recipe:
    """Everything that a word's vector depends on."""

    revision: str
    file: str
    pooling: Pooling
    prompt: str
    pool_prompt: bool  # whether the prompt's tokens count in the pooling
    lowercase: bool
    dense: str = ""  # the fingerprint of what follows the pooling: dense layers, and a cut to fewer dimensions

    @property
    def key(self) -> str:
        fields = asdict(self)
        if self.lowercase or (self.prompt and not self.pool_prompt):
            # Work folders may hold vectors of such models that were made by other rules, and must not be reused.
            fields["rules"] = 2
        return key_of(fields)


@dataclass(frozen=True)
class Model:
    name: str
    files: ModelFiles
    recipe: Recipe
    token_dim: int
    size: int  # of the weights, in bytes
    most_tokens: int | None  # that the model was made for
    original: ModelFiles  # holds the dense layers
    layers: tuple[Dense, ...]
    dim: int  # of the output


def find_model(encoder: Encoder) -> Model:
    """Fetch a model and read its configuration. None of its code is fetched or run."""
    require_runtime("tokenizers")
    files = ModelFiles.pinned(encoder.model, encoder.revision)
    files.require(CONFIG)
    config = files.read_json(CONFIG)
    token_dim = config.get("hidden_size") or config.get("dim") or config.get("d_model")
    if not isinstance(token_dim, int):
        raise LlmeError(f"{encoder.model} is not a transformer; to use a table of vectors, give it as a source")
    files.require(TOKENIZER)
    weights = _weights(files, encoder.file)

    original = files
    if not (encoder.pooling or files.has(MODULES)):
        original = _original(files, config.get("_name_or_path", ""), encoder.name)
    head = read_head(original, encoder)
    model_settings = read_settings(original, "config_sentence_transformers.json", settings.MODEL)
    transformer_settings = _transformer_settings(original)

    dim = head.layers[-1].dim if head.layers else token_dim
    after_pooling: list[Any] = [(asdict(layer), original.revision([layer.weights])) for layer in head.layers]
    truncated_dim = model_settings.get("truncate_dim")
    if truncated_dim and truncated_dim < dim:
        dim = truncated_dim
        after_pooling.append(dim)

    prompts = model_settings.get("prompts") or {}
    own_prompt = prompts.get(model_settings.get("default_prompt_name")) or ""
    recipe = Recipe(
        revision=files.revision([CONFIG, TOKENIZER, *weights]),
        file=weights[0],
        pooling=head.pooling,
        prompt=own_prompt if encoder.prompt is None else encoder.prompt,
        pool_prompt=head.pools_prompt,
        lowercase=transformer_settings.get("do_lower_case", False),
        dense=key_of(after_pooling) if after_pooling else "",
    )
    size = sum(files.path(name).stat().st_size for name in weights)
    most_tokens = transformer_settings.get("max_seq_length") or config.get("max_position_embeddings")
    return Model(encoder.name, files, recipe, token_dim, size, most_tokens, original, head.layers, dim)


def _transformer_settings(files: ModelFiles) -> dict[str, Any]:
    for architecture in _ARCHITECTURES:
        name = f"sentence_{architecture}_config.json"
        if files.has(name):
            return read_settings(files, name, settings.TRANSFORMER)
    return {}


def onnx_files(files: ModelFiles, name: str) -> list[str]:
    """An ONNX file, and the files beside it in which it keeps weights."""
    if not files.path(name).stat().st_size:
        raise LlmeError(f"{name} of the encoder {files.location} is empty")
    with files.path(name).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as graph:
        others = {graph[found.end() : found.end() + ord(found[1])] for found in _EXTERNAL_FILE.finditer(graph)}
    names = [name, *sorted(posixpath.normpath(posixpath.join(name, "..", other.decode())) for other in others)]
    files.require(*names)
    return names


def _original(files: ModelFiles, repository: str, name: str) -> ModelFiles:
    """The hub model that these files were converted from. A conversion often leaves out the pooling."""
    if not _HUB_NAME.fullmatch(repository):
        return files
    try:
        return ModelFiles.pinned(HUB + repository, None)
    except TransientError as error:
        raise TransientError(
            f"{name} takes its pooling from {repository}, which it was converted from. Try again, or give the "
            f"pooling, as in -s {name} pooling=mean. The cause: {error}"
        ) from None
    except LlmeError:
        return files  # which name no pooling, so the user is asked for it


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
