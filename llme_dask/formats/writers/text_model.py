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
from llme_dask.result.reader import Result
from llme_dask.result.summary import size_text
from llme_dask.result.text import TextEncoder
from llme_dask.store import Folder
from llme_dask.store.manifest import Manifest
from llme_dask.store.text_facts import is_fitted


def export_text_model(source: Source, dest: str, *, dim: int | None = None, int8: bool = False) -> None:
    """Write a source as a model. `source.first` counts tokens here, and all words still shape the whitening."""
    folder = Folder(absolute(dest))
    refuse_overwriting([(folder / name).url for name in model2vec.FILES], [source])
    model2vec.check_destination(folder)
    result = open_result(source)
    encoder = _encoder_of(source, result, dim)
    origin = f"- {_code(source.name)}" if result is None else _origin(result.version, result.manifest)
    version = None if result is None else result.version
    language = source.language if result is None else result.language
    count = model2vec.write_model2vec(
        encoder, folder, origin, version=version, language=language, dim=dim, first=source.first, int8=int8
    )
    size = size_text(sum(folder.sizes().values()))
    log.info(
        "Wrote %s tokens of %d dimensions to %s (%s)", f"{count:,}", dim or encoder.dim, without_secrets(dest), size
    )


def _encoder_of(source: Source, result: Result | None, dim: int | None) -> TextEncoder:
    """A result's own encoder where the options allow it, and otherwise a plain one made from the source's rows."""
    whole = source.model_copy(update={"first": None})
    language = source.language
    if result is not None:
        language = result.language
        changes_rows = not whole.model_dump(exclude_defaults=True).keys() <= {"path", "name", "language"}
        has_fit = is_fitted(result.manifest.get("text", {}))
        if has_fit and changes_rows:
            raise LlmeError(
                "a text model that was fitted with --texts or --parallel takes only --first, --dim and --int8; "
                "other options would lose its fit"
            )
        if has_fit and dim is not None and dim > result.dim:
            raise LlmeError(f"--dim {dim} is more than the {result.dim} dimensions of {source.name}")
        if has_fit or (dim is None and not changes_rows):
            return result.text_encoder
    batches = list(read_batches(whole) if dim is None else reduced_batches(whole, dim))
    words = [word for batch in batches for word in batch.words]
    vectors = np.concatenate([batch.vectors for batch in batches])
    return TextEncoder.from_table(words, vectors, language)


def _origin(version: str, manifest: Manifest) -> str:
    """The sources by name. A model is shared, so it holds no local path."""
    if "tie" in manifest and len(manifest["sources"]) == 1:  # a further language's lone source is not merged
        lines = [f"Version `{version}`, from:", ""]
    else:
        lines = [f"Version `{version}` of a merge by the method `{manifest['settings']['method']}`, from:", ""]
    for source in manifest["sources"]:
        address = f", from {_code(without_secrets(source['path']))}" if source["path"].startswith("hf://") else ""
        lines.append(f"- {_code(source['name'])}: {source['words']:,} words of {source['dim']} dimensions{address}")
    if "language" in manifest:
        lines += ["", _language_paragraph(manifest)]
    return "\n".join(lines)


def _language_paragraph(manifest: Manifest) -> str:
    sentences = [f"This model is for texts in the language `{manifest['language']}`."]
    if "tie" in manifest:
        others = " and ".join(map(_code, manifest["tie"]["tied_to"]))
        sentences.append(f"Its words were mapped onto those of {others}.")
    fit = manifest.get("text", {}).get("parallel")
    if fit and fit["used"]:
        sentences.append(f"It was fitted on {fit['pairs']:,} translated texts.")
    if "tie" in manifest or "languages" in manifest:
        sentences.append("Its vectors can be compared with those of the same version's other languages, unless either")
        sentences.append("model was exported with `--dim`.")
    return " ".join(sentences)


def _code(text: str) -> str:
    return "`" + re.sub(r"[`\s]", " ", text) + "`"
