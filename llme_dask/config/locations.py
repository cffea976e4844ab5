"""Paths and URLs as users give them."""

import os
import re
from pathlib import Path

Location = str | os.PathLike[str]
# In these schemes a bare name before @ is a container or a model, not a token.
_NAMES_BEFORE_AT = ("abfs", "abfss", "wasb", "wasbs", "hf")


def absolute(location: Location, base: Path = Path()) -> str:
    """Workers have their own working directories, so local paths are pinned down first."""
    text = os.fspath(location)
    return text if "://" in text else os.path.abspath(base / Path(text).expanduser())  # noqa: PTH100 - keeps links


def without_secrets(text: str) -> str:
    """A location or a message, with each URL's user, password and query left out. Show and store only this."""
    text = re.sub(r"\b(\w+)://([^/?\s]*)@", _without_user, text)
    return re.sub(r"(://[^?\n]*)\?\S*", r"\1", text)


def _without_user(start: re.Match[str]) -> str:
    scheme, user = start.groups()
    return start[0] if scheme in _NAMES_BEFORE_AT and ":" not in user else f"{scheme}://"
