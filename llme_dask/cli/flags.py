"""Turns groups of options into command-line flags."""

from collections.abc import Callable, Collection, Iterable
from functools import wraps
from typing import Any, Literal, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from llme_dask.config.job import choose_sources, named_apart, read_config
from llme_dask.config.knowledge import Encoder, EncoderSettings
from llme_dask.config.languages import Dictionary
from llme_dask.config.options import Options
from llme_dask.config.resources import cluster_options
from llme_dask.config.settings import Settings
from llme_dask.config.source import Source, as_source
from llme_dask.errors import LlmeError

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_SOURCE_ONLY = ("path", "name", "weight")


def flags_of(*groups: type[Options], skip: Collection[str] = (), short: dict[str, str] | None = None) -> Decorator:
    """Add a flag per field. One that the user leaves out arrives as `None`, so a config file can supply it."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        fields = [field for group in groups for field in group.model_fields.items() if field[0] not in skip]
        for name, field in reversed(fields):
            function = _flag(name, field, [short[name]] if short and name in short else [])(function)
        return function

    return decorate


def _flag(name: str, field: FieldInfo, aliases: list[str]) -> Decorator:
    flag = name.replace("_", "-")
    text = field.description or ""
    if field.annotation in (bool, bool | None):
        spelling = f"--{flag}/--no-{flag}" if field.default is not False else f"--{flag}"
        return click.option(spelling, name, is_flag=True, default=None, help=text)
    if get_origin(field.annotation) is list:
        shape: Any = {"nargs": 3, "metavar": "FROM TO FILE"} if field.annotation == list[Dictionary] else {}
        return click.option(f"--{flag}", name, multiple=True, callback=_located, help=f"{text} Repeatable.", **shape)
    if name == "cluster_option":
        text += " Repeatable."
        return click.option(f"--{flag}", name, multiple=True, metavar="KEY=VALUE", callback=_table, help=text)
    if name == "landmarks":
        return click.option(f"--{flag}", name, metavar="N|all", help=f"{text}  [default: {field.default}]")
    kinds = (field.annotation, *get_args(field.annotation))
    listed: Any = field.json_schema_extra or {}
    choices = next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), listed.get("enum"))
    kind = next((kind for kind in kinds if kind in (int, float)), str)
    if field.default is not None:
        text += f"  [default: {field.default}]"
    return click.option(*aliases, f"--{flag}", name, type=click.Choice(choices, False) if choices else kind, help=text)


def _located(context: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> list[Any] | None:
    """A repeated flag's values with their paths made absolute, as `serve` hands them to other processes."""
    name = str(flag.name)
    return Settings.checked({name: values}).model_dump(exclude_defaults=True).get(name)


def _table(context: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> dict[str, Any] | None:
    return cluster_options(values) or None


def takes_sources(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the reading flags and `--config`, and turn the `sources` argument into a tuple of `Source`.

    The command declares its own `sources` argument, and receives `config` as a path or `None`.
    """

    @click.option("--config", metavar="FILE.toml", help="Read sources and options from this file; flags win.")
    @flags_of(Source, skip=_SOURCE_ONLY)
    @click.option(
        "-s",
        "--source-option",
        type=(str, str),
        multiple=True,
        metavar="NAME KEY=VALUE",
        help="Set name, weight or a reading option for one source or encoder, such as: -s glove weight=2",
    )
    @wraps(function)
    def with_sources(sources: str | Iterable[str], source_option: Iterable[tuple[str, str]], **options: Any) -> Any:
        for_all = {name: options.pop(name) for name in Source.model_fields if name not in _SOURCE_ONLY}
        for_all = {name: value for name, value in for_all.items() if value is not None}
        paths = [sources] if isinstance(sources, str) else list(sources)
        configured = read_config(options["config"])
        given_encoders = (options["encoder"] or configured.get("encoder")) if "encoder" in options else None
        listed = configured.get("sources", [])
        # `extend` can work from an encoder alone.
        chosen = choose_sources(paths, listed) if paths or listed or not given_encoders else ()
        language = for_all.pop("language", None)
        own = {source.name: source.model_dump(exclude_defaults=True) | for_all for source in chosen}
        encoders = _encoder_entries(given_encoders, chosen)
        for name, assignment in source_option:
            _set_option(own | encoders, name, assignment)
        if encoders:
            options["encoder"] = list(encoders.values())
        finished = [as_source(entry).with_default_language(language) for entry in own.values()]
        return function(sources=choose_sources(finished, []) if finished else (), **options)

    return with_sources


def _set_option(entries: dict[str, dict[str, Any]], name: str, assignment: str) -> None:
    """Apply one `-s NAME KEY=VALUE` to the source or encoder that has this name or path."""
    key, equals, value = assignment.partition("=")
    entry = entries.get(name) or entries.get(as_source(name).name)
    if entry is None or not equals:
        raise LlmeError(f"-s {name} {assignment}: give one of {', '.join(entries)}, then KEY=VALUE")
    entry[key.replace("-", "_")] = value


def _encoder_entries(given: Any, sources: Iterable[Source]) -> dict[str, dict[str, Any]]:
    encoders: list[Encoder] = named_apart(EncoderSettings.checked({"encoder": given}).encoder, sources)
    return {encoder.name: encoder.model_dump(exclude_defaults=True) for encoder in encoders}
