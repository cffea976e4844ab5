"""Writes a whole result into a folder, following an earlier one: its rows, its text model and, last, its manifest."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, NamedTuple, cast

import numpy as np

from llme_dask.engine.calls import deferred
from llme_dask.partitions.vectors import Vectors
from llme_dask.release.texts import Lesson, fit_text_model
from llme_dask.result.reader import Result
from llme_dask.stages.load.union import Union
from llme_dask.stages.publish.align import Alignment, align
from llme_dask.stages.publish.ranks import rank_words
from llme_dask.stages.publish.version import ROW_GROUP, Written, publish
from llme_dask.stages.text.model import store_text_model
from llme_dask.stages.text.whitening import whiten_tokens
from llme_dask.stages.update.insert import Inserted
from llme_dask.stages.update.patch import patch_rows
from llme_dask.stages.update.text import keep_text_model
from llme_dask.store import FORMAT_VERSION, Folder, Output
from llme_dask.store.manifest import (
    FORMAT_WITH_REFERENCES,
    MANIFEST,
    Changes,
    Manifest,
    Overlap,
    Provenance,
    StageRecord,
    UpdateFacts,
    read_manifest,
    version_of,
)
from llme_dask.store.text_facts import TextFacts
from llme_dask.store.work import Files

_JUDGED_WORDS = 1000
_ID_DIGITS = 4


class Draft(NamedTuple):
    """One language's result, with all its files but the manifest."""

    folder: Folder
    manifest: Manifest


def write_result(
    folder: Folder,
    union: Union,
    vectors: Vectors,
    provenance: Provenance,
    *,
    names: Sequence[str],
    lesson: Lesson | None,
    previous: Folder | None,
    keep_rows: bool,
    first: Draft | None,
) -> Draft:
    """Call the stages that write a result which is rotated onto `previous`, and has its rows too if `keep_rows`.

    `names` are the sources'. A further language is turned as the `first` one was, and shares its text model's map.
    """
    first_result = _opened(first) if first else None
    rotation = _rotation_of(first_result)
    alignment = align(union, vectors, previous, rotation, keep_rows=keep_rows) if previous else None
    ranks = rank_words(union, vectors)
    whitening = whiten_tokens(union, vectors, ranks)
    rows = publish(folder, union, vectors, ranks, alignment, rotation, names=names)
    manifest = _manifest_of_rows(provenance, union, vectors, rows, alignment)
    fitted = fit_text_model(folder, manifest, lesson, first_result) if lesson else None
    text_model = store_text_model(folder, manifest, whitening, previous, first_result, fitted)
    return Draft(folder, _with_text_model(manifest, text_model))


def write_update(
    folder: Folder,
    union: Union,
    inserted: Inserted,
    provenance: Provenance,
    facts: UpdateFacts,
    names: Sequence[str],
    keep_rows: bool,
) -> Draft:
    """Call the stages that write an update, which shares what has not changed with the version that it follows."""
    rows = patch_rows(folder, union, inserted.vectors, rank_words(union, inserted.vectors), names=names)
    manifest = _manifest_of_update(provenance, union, inserted, rows, facts, keep_rows)
    text_model = keep_text_model(folder, manifest, inserted.vectors.changes)
    return Draft(folder, _with_text_model(manifest, text_model))


@deferred
def _opened(draft: Draft) -> Result:
    return Result(draft.folder, manifest=draft.manifest)


@deferred
def _rotation_of(result: Result | None) -> np.ndarray | None:
    return None if result is None or result.rotation is None else np.array(result.rotation)


@deferred
def _manifest_of_rows(
    provenance: Provenance, union: Union, vectors: Vectors, rows: Written, alignment: Alignment | None
) -> Manifest:
    manifest = _new_manifest(provenance, union, rows, vectors.dim)
    if alignment:
        manifest["changes"] = alignment.changes
    return manifest


@deferred
def _manifest_of_update(
    provenance: Provenance, union: Union, inserted: Inserted, rows: Written, facts: UpdateFacts, keep_rows: bool
) -> Manifest:
    previous = inserted.vectors.changes.previous
    changes: Changes = {
        **inserted.vectors.changes.facts["vocabulary"],
        **inserted.facts,
        "previous": version_of(previous.files).name,
        "previous_dim": previous.dim,
        "rotated": True,  # it lies in the same space
        "rows_kept": keep_rows,
    }
    return _new_manifest(provenance, union, rows, previous.dim) | {"changes": changes, "update": facts}


def _new_manifest(provenance: Provenance, union: Union, rows: Written, dim: int) -> Manifest:
    return {
        "format_version": FORMAT_VERSION,
        "llme_version": version("llme-dask"),
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "words": rows.words,
        "dim": dim,
        "ids": _look_like_ids(union.words(slice(0, _JUDGED_WORDS)).to_pylist()),
        **provenance,
        "overlap": cast(Overlap, union.overlap),
        "stages": [],
        "parts": rows.parts,
        "row_group": ROW_GROUP,
        "files": rows.files,
    }


def _look_like_ids(words: Sequence[str]) -> bool:
    """Whether nearly all are numbers, or have several digits, as `SKU-00417` has."""
    ids = [word for word in words if word.isdigit() or sum(map(str.isdigit, word)) >= _ID_DIGITS]
    return len(ids) >= 0.9 * len(words)


@deferred
def _with_text_model(manifest: Manifest, text_model: tuple[Files, TextFacts]) -> Manifest:
    files, facts = text_model
    return manifest | {"files": manifest["files"] | files, "text": facts}


def finish_version(output: Output, drafts: Sequence[Draft], records: Sequence[dict[str, Any]]) -> Folder:
    """Write the manifests, with the stages' `records`. The first language's comes last, as it lists the others."""
    first, *further = drafts
    for draft in further:
        code = draft.manifest["language"]
        first.manifest.setdefault("languages", {})[code] = _finish_result(output, draft, records, code)
    _finish_result(output, first, records, None)
    return first.folder


def _finish_result(output: Output, draft: Draft, records: Sequence[dict[str, Any]], language: str | None) -> Manifest:
    """Write the manifest, which makes the result whole, and return it as it is stored."""
    folder, manifest = draft
    manifest["stages"] = [cast(StageRecord, record) for record in records if record.get("language") == language]
    if any("folder" in file for file in manifest["files"].values()):
        manifest["format_version"] = FORMAT_WITH_REFERENCES
    # A version that was made before keeps its own record.
    earlier = folder.read_json(MANIFEST)
    if not isinstance(earlier, dict) or any(earlier.get(key) != manifest.get(key) for key in ("files", "languages")):
        write_manifest(output, folder, manifest)
    folder.make_read_only()
    return read_manifest(folder)


def write_manifest(output: Output, folder: Folder, manifest: Manifest) -> None:
    output.check_permit()
    folder.write_json(MANIFEST, manifest, durable=True)
    folder.make_read_only()
