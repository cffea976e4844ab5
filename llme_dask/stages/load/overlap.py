"""Checks that the sources share enough words to be merged."""

from collections.abc import Sequence

import numpy as np

from llme_dask.errors import LlmeError, log
from llme_dask.kernels.vocabulary import linked_groups

FEW_SHARED = 100
_ADVICE = "if they only spell words differently, see --lowercase and --strip-prefix"


def require_shared_words(shared: np.ndarray, names: Sequence[str]) -> None:
    """Refuse sources that no chain of shared words joins to the others, and warn where they share too few.

    `shared` counts the words that each two sources share.
    """
    if sides := two_sides(shared > 0, names):
        raise LlmeError(
            f"no word of {sides[0]} is in {sides[1]}, so nothing shows how their spaces fit together; {_ADVICE}"
        )
    if sides := two_sides(shared >= np.minimum(FEW_SHARED, shared.diagonal()[:, None]), names):
        log.warning(
            f"{sides[0]} shares fewer than {FEW_SHARED} words with {sides[1]}, which is too few to merge them "
            f"well; {_ADVICE}"
        )


def two_sides(linked: np.ndarray, names: Sequence[str]) -> tuple[str, str] | None:
    """The names of the smallest group of sources that is apart from the others, and those others' names."""
    groups = linked_groups(linked)
    if not groups.any():
        return None
    smallest = min(np.unique(groups)[::-1], key=lambda group: (groups == group).sum())
    inside = [name for name, group in zip(names, groups, strict=True) if group == smallest]
    outside = [name for name in names if name not in inside]
    return " or ".join(inside), " or ".join(outside)
