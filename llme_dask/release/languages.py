"""Checks a further language's map against the one that it had in the last version."""

from collections.abc import Iterator

from llme_dask.stages.languages.checking import assured_precision
from llme_dask.store.manifest import Manifest, MapFacts, by_language

_LEAST_SHARE_OF_PRECISION = 0.6
_LEAST_SHARE_OF_COSINE = 0.8


def language_faults(manifest: Manifest, before: Manifest | None) -> Iterator[str]:
    """Each reason not to publish a version's further languages. `before` is the version that it follows."""
    earlier = by_language(before) if before else {}
    for code, own in manifest.get("languages", {}).items():
        if code in earlier:
            for fault in (_precision_fault(own["tie"], earlier[code].get("tie")), _drift_fault(own, manifest)):
                if fault:
                    yield f"in {code}, {fault}"


def _precision_fault(facts: MapFacts, earlier: MapFacts | None) -> str | None:
    if earlier is None:
        return None
    # Words that are spelt alike are easier than a dictionary's, so their precision is no standard for one.
    if earlier["listed"] is None and facts["listed"] is not None:
        return None
    if assured_precision(facts) >= _LEAST_SHARE_OF_PRECISION * assured_precision(earlier):
        return None
    return (
        f"the map translates worse than the last version's: its precision is {_described(facts)}, "
        f"and was {_described(earlier)} (check the dictionary)"
    )


def _described(facts: MapFacts) -> str:
    return f"{facts['precision']:.0%} on {facts['held_out']:,} held-out words of {facts['pairs']:,} pairs"


def _drift_fault(own: Manifest, first: Manifest) -> str | None:
    """A changed map moves a language's words without changing their neighbours. They may move as the first's do."""
    changes = own.get("changes")
    if not changes or not changes["rows_kept"] or changes["mean_cosine"] is None:
        return None
    first_cosine = first["changes"]["mean_cosine"] if "changes" in first else None
    if first_cosine is None or changes["mean_cosine"] >= _LEAST_SHARE_OF_COSINE * first_cosine:
        return None
    return (
        f"the words have moved too far for stored vectors to stay usable: their mean cosine to their last vectors is "
        f"{changes['mean_cosine']:.2f}, against {first_cosine:.2f} in {first['language']} (check the dictionary)"
    )
