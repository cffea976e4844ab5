"""A flow's parameters: how Prefect is shown them, and how they combine with the config file."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import Field
from pydantic.fields import FieldInfo

from llme_dask.config.job import read_config
from llme_dask.config.options import Options
from llme_dask.config.source import Source, as_source

Function = TypeVar("Function", bound=Callable[..., Any])


def parameters_of(*groups: type[Options], defaults: dict[str, Any]) -> Callable[[Function], Function]:
    """Show Prefect one parameter per field, in place of the function's `**options`.

    One that is left out arrives as `None`, so that a preset or a config file can supply it.
    `defaults` names the fields whose default is not the group's own.
    """

    def decorate(function: Function) -> Function:
        own = [p for p in inspect.signature(function).parameters.values() if p.kind is not p.VAR_KEYWORD]
        fields = [field for group in groups for field in group.model_fields.items()]
        parameters = own + [_parameter(name, field, defaults.get(name, field.default)) for name, field in fields]
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return function

    return decorate


def _parameter(name: str, field: FieldInfo, default: Any) -> inspect.Parameter:
    kind: Any = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    text = f"{field.description} Default: {default}." if default not in (None, {}) else field.description
    annotation = Annotated[kind | None, Field(description=text, json_schema_extra=field.json_schema_extra)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def given_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that have a value. `prefect deploy` turns an unset variable into an empty path, which is none."""
    given = {name: value for name, value in parameters.items() if value is not None}
    for name in ("sources", "out", "config"):
        if given.get(name) == "":
            del given[name]
    return given


def options_of(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A run's options: its parameters, and for the rest its config file's."""
    given = given_parameters(parameters)
    return read_config(given.get("config")) | given


def configured_sources(parameters: Mapping[str, Any]) -> dict[str, Source]:
    """The config file's sources by path, in its order."""
    entries = read_config(parameters.get("config")).get("sources", [])
    return {source.path: source for source in map(as_source, entries)}


def texts_in(value: Any) -> Iterator[str]:
    """Every string in a parameter's value, however deep in lists and tables."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(each)


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of the value in which each of those strings, and each key, is changed."""
    if isinstance(value, Mapping):
        return {change(name): with_texts(each, change) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [with_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
