"""Tells the user how far to trust the new words."""

from collections.abc import Iterator
from typing import Any

from llme_dask.extension.extending import Extension

_HEADINGS = (
    "Source",
    "Shared",
    "Supplied",
    "Tested",
    "Cosine",
    "Chance",
    "Top 10 kept",
    "Presence",
    "Length",
    "Mapper",
)
_LEAST_MARGIN = 0.1


def describe(extension: Extension) -> Iterator[str]:
    quality = extension.quality
    rows = [
        (name, f"{own['shared_words']:,}", f"{extension.supplied[name]:,}", *_measures(own), _blend(own["blend"]))
        for name, own in quality["sources"].items()
    ]
    together = quality.get("together")
    if together:
        alone = f"(the best source alone: cosine {together['best_alone']:.3f})"
        rows.append(("two or more", "", "", *_measures(together), alone))
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
    yield "Some of the target's own words were hidden and then predicted. New words are often rarer, and may do worse."
    for first, *figures, last in (_HEADINGS, *rows):
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), last])
    yield "Cosine compares a prediction with the true vector. Chance is what guessing the average vector would score."
    yield "Presence (how often a word is among another's ten nearest) and Length are 1 if as for the true vectors."
    for name, own in quality["sources"].items():
        if own["cosine"] - own["chance"] < _LEAST_MARGIN * (1 - own["chance"]):
            yield f"Do not trust the words from {name}: it predicts the target little better than chance."


def _measures(own: dict[str, Any]) -> tuple[str, ...]:
    return (
        f"{own['test_words']:,}",
        f"{own['cosine']:.3f}",
        f"{own['chance']:.3f}",
        f"{own['neighbours_kept']:.0%}",
        f"{own['presence']:.2f}",
        f"{own['length']:.2f}",
    )


def _blend(weights: dict[str, float]) -> str:
    if len(weights) == 1:
        return next(iter(weights))
    total = sum(weights.values())
    return ", ".join(f"{weight / total:.0%} {name}" for name, weight in weights.items())
