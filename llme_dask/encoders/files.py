"""A model's files, in a folder or on the Hugging Face hub."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import xxhash

from llme_dask.encoders import hub
from llme_dask.errors import LlmeError

HUB = "hf://"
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
            commit, names = hub.list_files(location.removeprefix(HUB), revision)
            return cls(location, commit, names)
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
        return hub.fetch(self.location.removeprefix(HUB), name, self.commit)

    def require(self, *names: str) -> None:
        """Fetch these files, or say which one the model lacks."""
        for name in names:
            self.path(name)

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
    for package in packages:
        if not find_spec(package):
            raise LlmeError(f"an encoder needs {package}: pip install 'llme-dask[encoder]'")
