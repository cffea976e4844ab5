"""A job: sources, an output folder and options, gathered from arguments and a config file."""

import os
import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from llme_dask.config.knowledge import Encoder, listed, model_location
from llme_dask.config.languages import listed_dictionaries
from llme_dask.config.locations import Location, absolute
from llme_dask.config.release import Release
from llme_dask.config.resources import Resources, overriding
from llme_dask.config.settings import Settings
from llme_dask.config.source import Source, SourceLike, as_source
from llme_dask.errors import LlmeError

MAX_SOURCES = 62
_Named = TypeVar("_Named", Source, Encoder)


@dataclass(frozen=True)
class Job:
    sources: tuple[Source, ...]
    out: str
    settings: Settings
    release: Release
    resources: Resources
    given: Mapping[str, Any] = field(default_factory=dict, compare=False)  # the settings before a preset adds its own


def make_job(
    sources: Iterable[SourceLike], out: Location | None, *, config: Location | None = None, **given: Any
) -> Job:
    """Combine arguments with a config file. Arguments win, and `None` means "not given"."""
    options = overriding(read_config(config), {name: value for name, value in given.items() if value is not None})
    if isinstance(sources, str | os.PathLike):
        raise LlmeError("sources must be a list, even of one source")
    chosen = choose_sources(sources, options.pop("sources", []))
    configured_out = options.pop("out", None)
    out = out or configured_out
    if not out:
        raise LlmeError("no output folder: give --out, or `out` in the config file")
    release = Release.taken_from(options)
    resources = Resources.taken_from(options)
    settings = Settings.checked(options)
    if len(chosen) + len(settings.encoder) > MAX_SOURCES:
        raise LlmeError(f"give at most {MAX_SOURCES} sources and encoders together")
    if settings.encoder:
        options["encoder"] = named_apart(settings.encoder, chosen)
        settings = Settings.checked(options)
    return Job(chosen, absolute(out), settings, release, resources, options)


def choose_sources(given: Iterable[SourceLike], configured: list[dict[str, Any]]) -> tuple[Source, ...]:
    """The given sources, or else the configured ones. A given source takes the options configured for its path."""
    by_path = {entry["path"]: entry for entry in configured}
    sources = []
    for source in map(as_source, list(given) or configured):
        options = source.model_dump(exclude_unset=True) | {"path": absolute(source.path)}
        options |= {name: absolute(options[name]) for name in ("keep", "word_list") if options.get(name)}
        if not source.has_own_language:
            options.pop("language", None)
        combined = as_source(by_path.get(options["path"], {}) | options)
        sources.append(combined.with_default_language(source.language))
    if not 1 <= len(sources) <= MAX_SOURCES:
        raise LlmeError(f"give between 1 and {MAX_SOURCES} sources, as arguments or as [[sources]] in the config file")
    return tuple(named_apart(sources))


def named_apart(sources: Sequence[_Named], others: Iterable[Source] = ()) -> list[_Named]:
    """Number the repeats of a name, and any name that one of `others` has."""
    seen = Counter(other.name for other in others)
    named = []
    for source in sources:
        name = source.name
        while seen[name]:
            seen[source.name] += 1
            name = f"{source.name}-{seen[source.name]}"
        seen[name] += 1
        named.append(source.model_copy(update={"name": name}))
    return named


def read_config(path: Location | None) -> dict[str, Any]:
    """Read a TOML config. Its keys may be spelt as flags are, and its paths are relative to the file."""
    if path is None:
        return {}
    try:
        config = _underscored(tomllib.loads(Path(path).read_text("utf-8-sig")))
    except (OSError, ValueError) as error:
        raise LlmeError(f"cannot read the config file {path}: {error}") from None
    entries = config.get("sources", [])
    if not isinstance(entries, list):
        raise LlmeError(f"{path}: `sources` must be a list of paths, or [[sources]] tables")
    config["sources"] = [_underscored(entry) if isinstance(entry, dict) else {"path": entry} for entry in entries]
    if not all(isinstance(entry.get("path"), str) for entry in config["sources"]):
        raise LlmeError(f"{path}: every source needs a `path`")
    _locate_paths(config, Path(path).parent)
    return config


def _locate_paths(config: dict[str, Any], base: Path) -> None:
    """Make the config's paths absolute, in place. A value of the wrong shape is left for the options to refuse."""
    for table in [config, *config["sources"]]:
        for key in table.keys() & {"path", "keep", "word_list", "out", "gate_benchmarks"}:
            table[key] = absolute(str(table[key]), base)
    encoders = listed(config.get("encoder"))
    if isinstance(encoders, list):
        config["encoder"] = [_located_encoder(entry, base) for entry in encoders]
    for key in ("links", "texts"):
        files = listed(config.get(key))
        if isinstance(files, list):
            config[key] = [absolute(str(entry), base) for entry in files]
    for key in config.keys() & {"dictionary", "parallel"}:
        config[key] = [_located_dictionary(entry, base) for entry in listed_dictionaries(config[key])]


def _located_dictionary(entry: Any, base: Path) -> Any:
    match entry:
        case [source, target, str(path)]:
            return [source, target, absolute(path, base)]
        case {"path": str(path)}:
            return entry | {"path": absolute(path, base)}
    return entry


def _located_encoder(entry: Any, base: Path) -> dict[str, Any]:
    table = entry if isinstance(entry, dict) else {"model": entry}
    return table | {"model": model_location(table["model"], base)} if isinstance(table.get("model"), str) else table


def _underscored(table: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in table.items()}
