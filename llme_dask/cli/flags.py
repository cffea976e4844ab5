"""Turns groups of options into command-line flags."""

from collections.abc import Callable, Collection, Iterable
from functools import wraps
from typing import Any, Literal, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from llme_dask.config.job import choose_sources, read_config
from llme_dask.config.options import Options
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
    if field.annotation is bool:
        spelling = f"--{flag}/--no-{flag}" if field.default else f"--{flag}"
        return click.option(spelling, name, is_flag=True, default=None, help=text)
    kinds = (field.annotation, *get_args(field.annotation))
    choices = next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), None)
    kind = next((kind for kind in kinds if kind in (int, float)), str)
    if field.default is not None:
        text += f"  [default: {field.default}]"
    return click.option(*aliases, f"--{flag}", name, type=click.Choice(choices, False) if choices else kind, help=text)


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
        help="Set name, weight or a reading option for one source only, such as: -s glove weight=2",
    )
    @wraps(function)
    def with_sources(sources: str | Iterable[str], source_option: Iterable[tuple[str, str]], **options: Any) -> Any:
        for_all = {name: options.pop(name) for name in Source.model_fields if name not in _SOURCE_ONLY}
        for_all = {name: value for name, value in for_all.items() if value is not None}
        paths = [sources] if isinstance(sources, str) else sources
        chosen = choose_sources(paths, read_config(options["config"]).get("sources", []))
        entries = {source.name: source.model_dump(exclude_defaults=True) | for_all for source in chosen}
        for name, assignment in source_option:
            key, equals, value = assignment.partition("=")
            entry = entries.get(name) or entries.get(as_source(name).name)
            if entry is None or not equals:
                raise LlmeError(f"-s {name} {assignment}: give one of {', '.join(entries)}, then KEY=VALUE")
            entry[key.replace("-", "_")] = value
        return function(sources=choose_sources(entries.values(), []), **options)

    return with_sources
