"""Any source as a text model, in model2vec's format."""

import re

import numpy as np

from llme_dask.config.locations import absolute
from llme_dask.config.source import Source
from llme_dask.errors import LlmeError, log, without_secrets
from llme_dask.formats.readers.folders import open_result
from llme_dask.formats.readers.reading import read_batches
from llme_dask.formats.writers.overwriting import refuse_overwriting
from llme_dask.formats.writers.reduction import reduced_batches
from llme_dask.result import model2vec
from llme_dask.result.summary import size_text
from llme_dask.result.text import TextEncoder
from llme_dask.store import Folder
from llme_dask.store.manifest import Manifest


def export_text_model(source: Source, dest: str, *, dim: int | None = None, int8: bool = False) -> None:
    """`source.first` counts tokens here. The whitening still comes from all the words, as it does in `encode`."""
    folder = Folder(absolute(dest))
    refuse_overwriting([(folder / name).url for name in model2vec.FILES], [source])
    model2vec.check_destination(folder)
    result = open_result(source)
    whole = source.model_copy(update={"first": None})
    is_whole = whole.model_dump(exclude_defaults=True).keys() <= {"path", "name", "language"}
    fit = None if result is None else result.manifest.get("text", {}).get("fit")
    is_fitted = fit is not None and fit["used"]
    if result is not None and is_whole and (is_fitted or dim is None):
        encoder = result.text_encoder
        if dim is not None and dim > encoder.dim:
            raise LlmeError(f"--dim {dim} is more than the {encoder.dim} dimensions of {source.name}")
    elif is_fitted:
        raise LlmeError("a fitted text model takes only --first, --dim and --int8; other options would lose its fit")
    else:
        batches = list(read_batches(whole) if dim is None else reduced_batches(whole, dim))
        words = [word for batch in batches for word in batch.words]
        vectors = np.concatenate([batch.vectors for batch in batches])
        encoder = TextEncoder.from_table(words, vectors, source.language if result is None else result.language)
    origin = f"- {_code(source.name)}" if result is None else _origin(result.version, result.manifest)
    version = None if result is None else result.version
    count = model2vec.write_model2vec(encoder, folder, origin, version=version, dim=dim, first=source.first, int8=int8)
    size = size_text(sum(folder.sizes().values()))
    log.info(
        "Wrote %s tokens of %d dimensions to %s (%s)", f"{count:,}", dim or encoder.dim, without_secrets(dest), size
    )


def _origin(version: str, manifest: Manifest) -> str:
    """The sources by name. A model is shared, so it holds no local path."""
    lines = [f"Version `{version}` of a merge by the method `{manifest['settings']['method']}`, from:", ""]
    for source in manifest["sources"]:
        address = f", from {_code(without_secrets(source['path']))}" if source["path"].startswith("hf://") else ""
        lines.append(f"- {_code(source['name'])}: {source['words']:,} words of {source['dim']} dimensions{address}")
    return "\n".join(lines)


def _code(text: str) -> str:
    return "`" + re.sub(r"[`\s]", " ", text) + "`"
