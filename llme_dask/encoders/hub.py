"""Lists and fetches a model's files on the Hugging Face hub, and tells a passing fault from a lasting one."""

import json
from contextlib import suppress
from pathlib import Path

from llme_dask.errors import LlmeError, TransientError, is_transient
from llme_dask.store.files import writing_file
from llme_dask.store.hub import disable_hub_telemetry

CONFIG = "config.json"


def fetch(repository: str, name: str, revision: str | None) -> Path:
    """A file's path in the hub client's cache, where it is downloaded unless it is there already."""
    from huggingface_hub import errors, hf_hub_download

    disable_hub_telemetry()
    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the client lets through the errors of whichever libraries it downloads with
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
        is_refusal = isinstance(cause, errors.HfHubHTTPError | errors.HFValidationError) and not is_transient(error)
        if not is_refusal:
            message = f"cannot fetch {name} of the encoder {repository} from the hub: {cause or error}"
            raise TransientError(message) from None
        model = f"{repository} at {revision}" if revision else repository
        if name == CONFIG:
            raise LlmeError(f"the encoder {model} is not a folder, and the hub has no such model open to you") from None
        raise LlmeError(f"the hub refuses to give {name} of the encoder {model}: {cause}") from None


def list_files(repository: str, revision: str | None) -> tuple[str, frozenset[str]]:
    """A revision's commit, and the names of its files.

    The list is kept in the cache, so that the model loads when the hub is out of reach. The cached files themselves
    are no such list: one that is missing there may only not have been fetched yet.
    """
    from huggingface_hub import constants, model_info

    snapshot = fetch(repository, CONFIG, revision).parent
    commit = snapshot.name
    kept_list = snapshot.parents[1] / f"llme-files-{commit}.json"
    if kept_list.exists():
        return commit, frozenset(json.loads(kept_list.read_bytes()))
    if constants.HF_HUB_OFFLINE:  # the user says that the cache has all there is to have
        return commit, frozenset(path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*"))

    try:
        files = model_info(repository, revision=commit, timeout=30).siblings or ()
    except Exception as error:
        kind = TransientError if is_transient(error) else LlmeError
        raise kind(
            f"cannot ask the hub which files the encoder {repository} has; if this machine has them all already, "
            f"set HF_HUB_OFFLINE=1. The cause: {error}"
        ) from None
    names = [file.rfilename for file in files]
    with suppress(OSError), writing_file(kept_list) as path:  # the cache may be read-only
        path.write_text(json.dumps(names))
    return commit, frozenset(names)
