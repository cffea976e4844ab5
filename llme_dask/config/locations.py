"""Paths and URLs as users give them."""

import os
from pathlib import Path
from urllib.parse import urlsplit

Location = str | os.PathLike[str]


def absolute(location: Location, base: Path = Path()) -> str:
    """Workers have their own working directories, so local paths are pinned down first."""
    text = os.fspath(location)
    return text if "://" in text else os.path.abspath(base / Path(text).expanduser())  # noqa: PTH100 - keeps links


def without_secrets(location: str) -> str:
    """A URL less its password and query, which may hold a signature. Results are shared, so they store this."""
    if "://" not in location:
        return location
    parts = urlsplit(location)
    return location.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1).removesuffix(f"?{parts.query}")
