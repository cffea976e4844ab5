"""What a method is given, and what the job around it must know of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import NamedTuple

from llme_dask.config.methods import METHODS
from llme_dask.config.settings import Settings
from llme_dask.partitions.loaded import Loaded
from llme_dask.partitions.vectors import Vectors
from llme_dask.stages.load.union import Union


class Sources(NamedTuple):
    """The loaded sources of one language, with any encoders last."""

    loaded: list[Loaded]
    union: Union
    weights: tuple[float, ...]  # as the user gave them


Merge = Callable[[Sources, Settings], Vectors]


@dataclass(frozen=True)
class Method:
    merge: Merge
    fixed_dim: Callable[[Sequence[int]], int] | None
    linear: bool
    weighted: bool
    shared_words_only: bool


def method(
    *,
    fixed_dim: Callable[[Sequence[int]], int] | None = None,
    linear: bool = True,
    weighted: bool = True,
    shared_words_only: bool = False,
) -> Callable[[Merge], Method]:
    """Declare a function as a method. A version depends on just those settings that the function reads.

    Parameters
    ----------
    fixed_dim
        Gives the result's dimension from the sources' dimensions, if `--dim` does not choose it.
    linear
        The result cannot have more dimensions than the sources together.
    weighted
        The sources' weights matter.
    shared_words_only
        The union has only the words that all sources share.
    """
    return lambda merge: Method(merge, fixed_dim, linear, weighted, shared_words_only)


def method_of(settings: Settings) -> Method:
    return resolve_name(METHODS[settings.method])
