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
    if together := quality.get("together"):
        alone = f"(the best source alone: cosine {together['best_alone']:.3f})"
        rows.append(("two or more", "", "", *_measures(together), alone))
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
    yield "Quality on held-out words that the target has too (words that it lacks are often rarer, and fare worse):"
    for first, *figures, last in (_HEADINGS, *rows):
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), last])
    yield "Cosine is to the true vector, and Chance that of the shared words' mean. Presence in other words' top tens"
    yield "and Length are relative to the true vectors', so 1 is best."
    for name, own in quality["sources"].items():
        if own["cosine"] - own["chance"] < _LEAST_MARGIN * (1 - own["chance"]):
            yield f"Do not trust the words from {name}: it predicts the target little better than chance."


def _measures(own: dict[str, Any]) -> tuple[str, ...]:
    shapes = {"test_words": ",", "cosine": ".3f", "chance": ".3f", "neighbours_kept": ".0%"}
    return tuple(format(own[name], shape) for name, shape in (shapes | {"presence": ".2f", "length": ".2f"}).items())


def _blend(weights: dict[str, float]) -> str:
    total = sum(weights.values())
    return ", ".join(name if len(weights) == 1 else f"{own / total:.0%} {name}" for name, own in weights.items())
