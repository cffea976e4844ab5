"""A job: sources, an output folder and options, gathered from arguments and a config file."""

import os
import tomllib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llme_dask.config.locations import Location, absolute
from llme_dask.config.settings import Release, Resources, Settings
from llme_dask.config.source import Source, SourceLike, as_source
from llme_dask.errors import LlmeError

MAX_SOURCES = 62


@dataclass(frozen=True)
class Job:
    sources: tuple[Source, ...]
    out: str
    settings: Settings
    release: Release
    resources: Resources


def make_job(
    sources: Iterable[SourceLike], out: Location | None, *, config: Location | None = None, **given: Any
) -> Job:
    """Combine arguments with a config file. Arguments win, and `None` means "not given"."""
    options = read_config(config) | {name: value for name, value in given.items() if value is not None}
    if isinstance(sources, str | os.PathLike):
        raise LlmeError("sources must be a list, even of one source")
    chosen = choose_sources(sources, options.pop("sources", []))
    configured_out = options.pop("out", None)
    if not (out := out or configured_out):
        raise LlmeError("no output folder: give --out, or `out` in the config file")
    release, resources = Release.taken_from(options), Resources.taken_from(options)
    return Job(chosen, absolute(out), Settings.checked(options), release, resources)


def choose_sources(given: Iterable[SourceLike], configured: list[dict[str, Any]]) -> tuple[Source, ...]:
    """The given sources, or else the configured ones. A given source takes the options configured for its path."""
    by_path = {entry["path"]: entry for entry in configured}
    sources = []
    for source in map(as_source, list(given) or configured):
        options = source.model_dump(exclude_unset=True) | {"path": absolute(source.path)}
        options |= {name: absolute(options[name]) for name in ("keep", "word_list") if options.get(name)}
        sources.append(as_source(by_path.get(options["path"], {}) | options))
    if not 1 <= len(sources) <= MAX_SOURCES:
        raise LlmeError(f"give between 1 and {MAX_SOURCES} sources, as arguments or as [[sources]] in the config file")
    return _named_apart(sources)


def _named_apart(sources: list[Source]) -> tuple[Source, ...]:
    seen: Counter[str] = Counter()
    named = []
    for source in sources:
        name = source.name
        while seen[name]:
            seen[source.name] += 1
            name = f"{source.name}-{seen[source.name]}"
        seen[name] += 1
        named.append(source.model_copy(update={"name": name}))
    return tuple(named)


def read_config(path: Location | None) -> dict[str, Any]:
    """Read a TOML config. Its keys may be spelt as flags are, and its paths are relative to the file."""
    if path is None:
        return {}
    try:
        config = _underscored(tomllib.loads(Path(path).read_text("utf-8-sig")))
    except (OSError, ValueError) as error:
        raise LlmeError(f"cannot read the config file {path}: {error}") from None
    if not isinstance(listed := config.get("sources", []), list):
        raise LlmeError(f"{path}: `sources` must be a list of paths, or [[sources]] tables")
    config["sources"] = [_underscored(entry) if isinstance(entry, dict) else {"path": entry} for entry in listed]
    if not all(isinstance(entry.get("path"), str) for entry in config["sources"]):
        raise LlmeError(f"{path}: every source needs a `path`")
    for table in [config, *config["sources"]]:
        for key in table.keys() & {"path", "keep", "word_list", "out", "gate_benchmarks"}:
            table[key] = absolute(str(table[key]), Path(path).parent)
    return config


def _underscored(table: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in table.items()}
