"""Calling a stage runs nothing yet. It records a call, and returns a stand-in for the result.

Methods and jobs are therefore plain functions that call stages and pass the results on. Their calls are the only list
of stages: the run, the memory plan, the progress display and a version's fingerprint each walk that list.
"""

import inspect
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, TypeVar, cast

from llme_dask.engine.costs import Cost
from llme_dask.engine.executor import StageExecutor
from llme_dask.engine.tasks import STAGE_VERSIONS

Parameters = ParamSpec("Parameters")
Value = TypeVar("Value")
CostFunction = Callable[..., Cost | list[Cost]]

_numbers = itertools.count()
_language: ContextVar[str | None] = ContextVar("language", default=None)


@dataclass(frozen=True)
class StageFunction(Generic[Parameters, Value]):
    """A declared stage. Callers leave out its first parameter, the executor."""

    name: str
    version: int
    function: Callable[Concatenate[StageExecutor, Parameters], Value]
    cost: CostFunction
    each_source: bool

    def __call__(self, *arguments: Parameters.args, **settings: Parameters.kwargs) -> Value:
        given = inspect.signature(self.function).bind(None, *arguments, **settings)
        given.apply_defaults()
        call = Call(self.function, given.args[1:], given.kwargs, self)
        if self.each_source:
            call.source = _source_name(call.arguments[0])
        return cast(Value, Pending(call))


def pipeline_stage(
    name: str, *, version: int, cost: CostFunction, each_source: bool = False
) -> Callable[[Callable[Concatenate[StageExecutor, Parameters], Value]], StageFunction[Parameters, Value]]:
    """Declare a function as a stage. Its positional parameters are data, and its keyword-only ones are settings.

    Parameters
    ----------
    version
        Raise it when the stage's files or result change, so that old work is not reused.
    cost
        Estimates the stage from `Sizes`, and may also take any of the stage's parameters. Where that is another
        stage's result, it gets the `Cost.result` of that stage.
    each_source
        The stage works on one source, which is its first argument. Its cost gets the sizes of that source alone.
    """

    def declare(function: Callable[Concatenate[StageExecutor, Parameters], Value]) -> StageFunction[Parameters, Value]:
        _, *wanted = inspect.signature(cost).parameters
        if unknown := set(wanted) - inspect.signature(function).parameters.keys():
            raise TypeError(f"the cost of the {name} stage takes `{min(unknown)}`, which the stage does not")
        STAGE_VERSIONS[name] = version
        return StageFunction(name, version, function, cost, each_source)

    return declare


def deferred(function: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
    """Let a small function take the results of stages. It runs on the client, once those results exist."""

    @wraps(function)
    def record(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Value:
        return cast(Value, Pending(Call(function, arguments, keywords)))

    return record


@contextmanager
def for_language(code: str | None) -> Iterator[None]:
    """Mark the calls made inside as those of a further language. `None` stands for the first one."""
    token = _language.set(code)
    try:
        yield
    finally:
        _language.reset(token)


@dataclass(eq=False)
class Call:
    """One call of a stage, or of a deferred function."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    stage: StageFunction[Any, Any] | None = None
    source: str | None = None
    language: str | None = field(default_factory=_language.get)
    number: int = field(default_factory=lambda: next(_numbers))  # orders the calls as they were made
    outcome: Future[Any] = field(default_factory=Future)

    @property
    def inputs(self) -> list["Call"]:
        """The calls whose results this one takes."""
        return _calls_in((self.arguments, self.keywords))


class Pending:
    """Stands in for a call's result, whose type it has for mypy. It can be passed on, and so can its attributes."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return Pending(Call(getattr, (self, name), {}))

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("this result does not exist yet; pass it to a stage, or to a `deferred` function")

    __bool__ = __call__ = __eq__ = __getitem__ = __iter__ = __len__ = __str__ = _refuse


def calls_behind(results: Any) -> list[Call]:
    """Every call that these pending results need, in the order in which the calls were made."""
    found: set[Call] = set()
    waiting = _calls_in(results)
    while waiting:
        call = waiting.pop()
        if call not in found:
            found.add(call)
            waiting += call.inputs
    return sorted(found, key=lambda call: call.number)


def stage_calls(results: Any) -> list[tuple[StageFunction[Any, Any], Call]]:
    """Those of `calls_behind` that are stages, each with its stage."""
    return [(call.stage, call) for call in calls_behind(results) if call.stage]


def described(results: Any) -> list[Any]:
    """For a fingerprint: each stage behind these results, with its version, its settings and its inputs."""
    calls = calls_behind(results)
    places = {call: place for place, call in enumerate(calls)}
    return [
        [stage.name, stage.version, repr(sorted(call.keywords.items())), [places[each] for each in call.inputs]]
        for stage, call in stage_calls(results)
    ]


def replacing_pending(value: Any, replacement: Callable[[Call], Any]) -> Any:
    """A copy of `value` with each pending result replaced, also inside lists, tuples and dicts."""
    if isinstance(value, Pending):
        return replacement(value._call)
    if type(value) is dict:
        return {key: replacing_pending(item, replacement) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [replacing_pending(item, replacement) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return value


def _calls_in(value: Any) -> list[Call]:
    calls: list[Call] = []
    replacing_pending(value, calls.append)
    return calls


def _source_name(first_argument: Any) -> str | None:
    if isinstance(first_argument, Pending):
        return first_argument._call.source
    return first_argument.name
