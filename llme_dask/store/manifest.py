"""A version's manifest: what it holds, and reading it. It is a plain dict, as stored in JSON."""

from functools import cache
from typing import Any, NotRequired, TypedDict, cast, get_origin, get_type_hints, is_typeddict

from llme_dask.errors import LlmeError
from llme_dask.store.folder import Folder
from llme_dask.store.text_facts import TextFacts
from llme_dask.store.work import Files, are_sound

FORMAT_VERSION = 2
FORMAT_WITH_REFERENCES = 3  # the same, but some files lie in the folders of earlier versions
MANIFEST = "manifest.json"
LANGUAGES = "languages"


class EncoderEntry(TypedDict, total=False):
    """The rest of the encoder's recipe stands beside these keys."""

    revision: str | None
    file: str
    pooling: str
    prompt: str


class SourceEntry(TypedDict):
    """The reading options that differ from their defaults stand beside these keys."""

    name: str
    path: str
    weight: float
    fingerprint: str
    words: int
    dim: int
    encoder: NotRequired[EncoderEntry]


class LinksEntry(TypedDict):
    path: str
    fingerprint: str


class RecordedSettings(TypedDict):
    """The other settings that the version's method and inputs used stand beside these keys."""

    method: str
    dim: NotRequired[int]
    max_rounds: NotRequired[int]
    tolerance: NotRequired[float | None]


class StageRecord(TypedDict):
    """What a stage cost. The rest of its own result stands beside these keys."""

    stage: str
    source: str | None
    key: str
    reused: bool
    seconds: float
    task_seconds: float
    peak_memory: int
    disk_bytes: int
    recall: NotRequired[float]  # of a search
    agreement: NotRequired[list[list[float | None]]]  # between each two sources, if they share enough words
    source_weights: NotRequired[list[float]]  # each source's vote, which follows from the agreement
    converged: NotRequired[bool]  # this and the following, of the solver
    error: NotRequired[float]
    residual: NotRequired[float]
    error_by_round: NotRequired[list[float]]
    residual_by_round: NotRequired[list[float]]


class Overlap(TypedDict):
    shared: list[list[int]]  # the words that each two sources share
    only: list[int]  # the words that each source alone has
    by_source_count: list[int]  # the words that one source has, that two have, and so on
    frequency_order: list[bool]  # whether each source lists common words first


class MovedWord(TypedDict):
    word: str
    share_kept: float
    before: list[str]
    after: list[str]


class NeighbourChanges(TypedDict):
    words: int  # how many were compared
    k: int
    share_kept: float
    share_near: NotRequired[float]  # that are at least still close by
    moved_most: list[MovedWord]


class WordChanges(TypedDict):
    kept: int
    gained: int
    lost: int
    retired: int
    gained_examples: list[str]
    lost_examples: list[str]


class Changes(WordChanges):
    """How a version differs from the one that it follows."""

    previous: str
    previous_dim: int
    rotated: bool
    rows_kept: bool
    mean_cosine: float | None
    neighbours: NeighbourChanges | None


class UpdateFacts(TypedDict):
    """Only a version that was made by an update has these."""

    merge: str  # the id of the last full merge
    placed: int  # the words that this update gave a new vector
    changed_since_merge: int  # words that were placed or lost, added up over the updates
    source_shares: list[float]  # the same for each source, as a share of its words or of its shared words
    votes: list[float]  # each source's, in the full merge


class DictionaryEntry(LinksEntry):
    source: str  # the languages of its columns
    target: str


class MapFacts(TypedDict):
    """How a further language was mapped into the space of the first."""

    tied_to: list[str]  # the languages that its pairs lead to
    listed: int | None  # the pairs in its dictionaries; none if words that are spelt alike stood in for them
    pairs: int  # that were used
    held_out: int  # words, on which the precision at 1 was measured before they joined the fit
    precision: float


class Provenance(TypedDict):
    """What a version was made from."""

    fingerprint: str
    setup: NotRequired[str]  # a fingerprint of the same, less the content of the sources
    settings: RecordedSettings
    sources: list[SourceEntry]
    links: NotRequired[list[LinksEntry]]
    texts: NotRequired[list[str]]  # the fingerprints of the files that the text model was fitted on
    ordered_columns: NotRequired[bool]
    language: NotRequired[str]
    dictionaries: NotRequired[list[DictionaryEntry]]  # of the first language
    tie: NotRequired[MapFacts]  # the map of a further language


class Manifest(Provenance):
    format_version: int
    llme_version: str
    created: str
    words: int
    dim: int
    ids: NotRequired[bool]  # its words look like the ids of items, which changes only what llme prints
    overlap: Overlap
    stages: list[StageRecord]
    parts: list[str]
    row_group: int
    files: Files
    changes: NotRequired[Changes]
    update: NotRequired[UpdateFacts]
    text: NotRequired[TextFacts]
    scores: NotRequired[dict[str, float]]
    languages: NotRequired[dict[str, "Manifest"]]  # copies of the further languages' own manifests


def by_language(manifest: Manifest) -> dict[str | None, Manifest]:
    """The manifest of each of a version's languages, the first one's first."""
    return {own.get("language"): own for own in (manifest, *manifest.get("languages", {}).values())}


def language_folders(version: Folder, manifest: Manifest) -> dict[str | None, Folder]:
    """Each language is a result of its own, and the first one's is the version itself."""
    folders = {manifest.get("language"): version}
    for code in manifest.get("languages", {}):
        folders[code] = language_folder(version, code)
    return folders


def language_folder(version: Folder, code: str | None) -> Folder:
    return version / LANGUAGES / str(code)


def version_of(result: Folder) -> Folder:
    """The version that a further language's folder lies in. Any other result is its own version."""
    root, _, code = result.url.rstrip("/").rpartition(f"/{LANGUAGES}/")
    if code == result.name and Folder(root).has(MANIFEST):
        return Folder(root)
    return result


def read_manifest(version: Folder) -> Manifest:
    """Raises `LlmeError` if the manifest is missing, damaged or of a newer format."""
    stored = _stored(version)
    if not isinstance(stored, dict):
        raise LlmeError(f"{version.url} has no readable {MANIFEST}; run the merge again to rebuild it")
    number = stored.get("format_version")
    if isinstance(number, int) and number > FORMAT_WITH_REFERENCES:
        raise LlmeError(f"{version.url} has format version {number}; upgrade llme to read it")
    if fault := _fault(stored, Manifest, "it"):
        raise LlmeError(f"the {MANIFEST} of {version.url} is damaged, as {fault}; run the merge again to rebuild it")
    return cast(Manifest, stored)


def whole_manifest(version: Folder) -> Manifest | None:
    """The manifest, if it and every file that it lists, in any language, are sound."""
    stored = _stored(version)
    if _fault(stored, Manifest, "it") or not are_sound(version, stored["files"]):
        return None
    for code in stored.get("languages", ()):
        if not whole_manifest(language_folder(version, code)):
            return None
    return stored


def _stored(version: Folder) -> Any:
    """The manifest's JSON, with what an earlier format left unsaid."""
    stored = version.read_json(MANIFEST)
    if isinstance(stored, dict) and stored.get("format_version") == 1 and isinstance(stored.get("changes"), dict):
        stored["changes"]["rows_kept"] = True
    return stored


_hints = cache(get_type_hints)


def _fault(value: Any, kind: Any, name: str) -> str | None:
    """Name the first place where a JSON value is not of its type. Pydantic would do, but a reader need not have it."""
    origin = dict if is_typeddict(kind) else get_origin(kind) or kind
    if origin in (dict, list, str, int) and not isinstance(value, origin):
        return f"{name} has a wrong value"
    if is_typeddict(kind):
        if missing := kind.__required_keys__ - value.keys():
            return f"{name} lacks `{min(missing)}`"
        faults = (_fault(value[key], hint, f"`{key}`") for key, hint in _hints(kind).items() if key in value)
    elif origin in (list, dict):
        items = value if origin is list else value.values()
        faults = (_fault(item, kind.__args__[-1], name) for item in items)
    else:
        return None
    return next(filter(None, faults), None)
