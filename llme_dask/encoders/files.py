"""A model's files, in a folder or on the Hugging Face hub."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import xxhash

from llme_dask.errors import LlmeError, TransientError

_HUB = "hf://"
CONFIG = "config.json"


@dataclass(frozen=True)
class ModelFiles:
    """Fetches only the files that are asked for. A hub model is pinned to a commit, so all workers get the same."""

    location: str
    commit: str | None = None
    names: frozenset[str] = frozenset()  # of the commit's files

    @classmethod
    def pinned(cls, location: str, revision: str | None) -> Self:
        if location.startswith(_HUB):
            return cls(location, *_list_on_hub(location.removeprefix(_HUB), revision))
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

        try:
            return Path(hf_hub_download(self.location.removeprefix(_HUB), name, revision=self.commit))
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


def _list_on_hub(repository: str, revision: str | None) -> tuple[str, frozenset[str]]:
    """A revision's commit and files. With the hub out of reach, those that were fetched before."""
    from huggingface_hub import errors, model_info, try_to_load_from_cache

    try:
        info = model_info(repository, revision=revision, timeout=30)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        which = f"{repository} at {revision}" if revision else repository
        raise LlmeError(f"the encoder {which} is not a folder, and the hub has no such model open to you") from None
    except Exception as error:  # the hub's client lets through the errors of whichever HTTP library it uses
        if not isinstance(cached := try_to_load_from_cache(repository, CONFIG, revision=revision), str):
            raise TransientError(f"cannot get the encoder {repository} from the hub: {error}") from None
        folder = Path(cached).parent
        return folder.name, frozenset(path.relative_to(folder).as_posix() for path in folder.rglob("*"))
    return str(info.sha), frozenset(file.rfilename for file in info.siblings or ())
