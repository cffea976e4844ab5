"""Keeps the credentials in URLs out of Prefect and the watcher's record, and gives them back to a run."""

import json
import os
from collections.abc import Mapping
from typing import Any, TypeVar

from llme_dask.errors import without_secrets

from .parameters import texts_in, with_texts

_VARIABLE = "LLME_PRIVATE_URLS"
Value = TypeVar("Value")


class Credentials:
    """Knows the private URLs that `llme serve` was given, and those in a deployment's parameters and its config.

    Each has a public name, such as `private1+https://host/file`, since two may differ only in what is secret.
    """

    def __init__(self, parameters: Mapping[str, Any], config: Mapping[str, Any] | None = None) -> None:
        inherited = json.loads(os.environ.get(_VARIABLE, "[]"))
        texts = dict.fromkeys(texts_in([inherited, parameters, config]))
        private = (text for text in texts if without_secrets(text) != text)
        self._public = {url: f"private{number}+{without_secrets(url)}" for number, url in enumerate(private, 1)}

    def environment(self) -> dict[str, str]:
        """What hands these URLs to child processes. Only this user can read a process's environment."""
        return {_VARIABLE: json.dumps(list(self._public))}

    def hidden(self, value: Value) -> Value:
        """A copy of the value with public names in place of the private URLs."""
        return with_texts(value, lambda text: without_secrets(_renamed(text, self._public)))

    def restored(self, value: Value) -> Value:
        """A copy of the value with the private URLs in place of their public names."""
        private = {name: url for url, name in self._public.items()}
        return with_texts(value, lambda text: _renamed(text, private))


def _renamed(text: str, names: Mapping[str, str]) -> str:
    """A folder's new name also holds for all that lies below it."""
    if text in names:
        return names[text]
    for old in sorted(names, key=len, reverse=True):
        folder = f"{old.rstrip('/')}/"
        if text.startswith(folder):
            return f"{names[old].rstrip('/')}/{text.removeprefix(folder)}"
    return text
