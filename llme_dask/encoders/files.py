"""A model's files, in a folder or on the Hugging Face hub."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import xxhash

from llme_dask.errors import LlmeError, TransientError
from llme_dask.store.hub import disable_hub_telemetry

HUB = "hf://"
CONFIG = "config.json"
SAFETENSORS = "model.safetensors"


@dataclass(frozen=True)
class ModelFiles:
    """Fetches only the files that are asked for. A hub model is pinned to a commit, so all workers get the same."""

    location: str
    commit: str | None = None
    names: frozenset[str] = frozenset()  # of the commit's files

    @classmethod
    def pinned(cls, location: str, revision: str | None) -> Self:
        if location.startswith(HUB):
            return cls(location, *_list_on_hub(location.removeprefix(HUB), revision))
        if not Path(location).is_dir():
            raise LlmeError(f"the encoder {location} is neither a folder nor a hub name such as OWNER/MODEL")
        if revision:
            raise LlmeError(f"the encoder {location} is a folder, so it has no revision {revision}")
        return cls(location)

    def has(self, name: str) -> bool:
        return name in self.names if self.commit else Path(self.location, name).is_file()

    def path(self, name: str) -> Path:
        """A file's path on this machine."""
        if not self.has(name):
            raise LlmeError(f"the encoder {self.location} has no {name}")
        if not self.commit:
            return Path(self.location, name)
        from huggingface_hub import hf_hub_download

        disable_hub_telemetry()
        try:
            return Path(hf_hub_download(self.location.removeprefix(HUB), name, revision=self.commit))
        except OSError as error:
            raise TransientError(f"cannot fetch {name} of the encoder {self.location}: {error}") from None

    def read_json(self, name: str) -> Any:
        """A file's content, or None if the model has no such file."""
        try:
            return json.loads(self.path(name).read_bytes()) if self.has(name) else None
        except ValueError as error:
            raise LlmeError(f"{name} of the encoder {self.location} is not JSON: {error}") from None

    def revision(self, names: Iterable[str]) -> str:
        """The hub's commit, or a hash of these files of a folder."""
        if self.commit:
            return self.commit
        digest = xxhash.xxh3_128()
        for name in names:
            with self.path(name).open("rb") as file:
                digest.update(hashlib.file_digest(file, xxhash.xxh3_128).digest())
        return digest.hexdigest()


def require_runtime(*packages: str) -> None:
    if missing := [package for package in packages if not find_spec(package)]:
        raise LlmeError(f"an encoder needs {missing[0]}: pip install 'llme-dask[encoder]'")


def _list_on_hub(repository: str, revision: str | None) -> tuple[str, frozenset[str]]:
    """A revision's commit and files. With the hub out of reach, its client answers from its cache."""
    from huggingface_hub import errors, hf_hub_download, model_info

    disable_hub_telemetry()
    try:
        folder = Path(hf_hub_download(repository, CONFIG, revision=revision)).parent
    except errors.LocalEntryNotFoundError as error:
        raise TransientError(f"cannot get the encoder {repository} from the hub: {error.__cause__ or error}") from None
    except (errors.HfHubHTTPError, errors.HFValidationError):
        which = f"{repository} at {revision}" if revision else repository
        raise LlmeError(f"the encoder {which} is not a folder, and the hub has no such model open to you") from None
    try:
        names = [file.rfilename for file in model_info(repository, revision=folder.name, timeout=30).siblings or ()]
    except Exception:  # the client lets through the errors of whichever HTTP library it uses
        names = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
    return folder.name, frozenset(names)
