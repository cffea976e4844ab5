"""The checks on a new version that need no labels, and so are always on."""

from collections.abc import Iterator

import numpy as np

from llme_dask.config.settings import Settings
from llme_dask.kernels.influence import LEAST_AGREEMENT, unresolved_conflicts
from llme_dask.release.languages import language_faults
from llme_dask.result.summary import alignment_fault
from llme_dask.stages.load.overlap import FEW_SHARED, two_sides
from llme_dask.store.manifest import Changes, Manifest, by_language

_DEFAULT_ROUNDS = Settings.model_fields["max_rounds"].default
_LEAST_SHARE_OF_WORDS = 0.2  # enough for a source that is too small to share `FEW_SHARED` words
_LEAST_SHARE_OF_NEIGHBOURS = 0.5
# Of the trial search's score. It stands for a loss of about three points on real texts, as
# benchmarks/stored_index.py measures.
MOST_SEARCH_CHANGE = 0.12


def faults(manifest: Manifest, before: Manifest | None, keep_rows: bool = False) -> Iterator[str]:
    """Each reason not to publish a version. `before` is the manifest of the one that it follows."""
    now = by_language(manifest)
    earlier = by_language(before) if before else {}
    for code, own in now.items():
        for fault in _own_faults(own, earlier.get(code, before)):
            yield f"in {code}, {fault}" if len(now) > 1 else fault
    yield from language_faults(manifest, before)
    if keep_rows:
        # A version that names no language stands for the other's first language.
        kept = {*now, None} if "language" in manifest else {next(iter(earlier), None)}
        lost = [str(code) for code in earlier if code not in kept]
        if lost:
            yield f"it lost the language {' and '.join(lost)}"


def _own_faults(manifest: Manifest, before: Manifest | None) -> Iterator[str]:
    """The faults of one language."""
    yield from _solver_faults(manifest)
    yield from _overlap_faults(manifest)
    yield from _agreement_faults(manifest)
    changes = manifest.get("changes")
    if before and changes and changes["rows_kept"]:
        yield from _alignment_faults(changes, manifest["dim"])
        yield from _shrunk_sources(manifest, before)
        yield from _stored_index_faults(manifest, changes)


def _solver_faults(manifest: Manifest) -> Iterator[str]:
    rounds = manifest["settings"].get("max_rounds", 0)
    if rounds < _DEFAULT_ROUNDS:  # the user has chosen a rough result
        return
    for stage in manifest["stages"]:
        if not stage.get("converged", True):
            yield f"the eigensolver did not converge in {rounds} rounds (raise --max-rounds to go further)"


def _overlap_faults(manifest: Manifest) -> Iterator[str]:
    shared = np.array(manifest["overlap"]["shared"])
    enough = np.minimum(FEW_SHARED, _LEAST_SHARE_OF_WORDS * shared.diagonal()[:, None])
    names = [source["name"] for source in manifest["sources"]]
    if sides := two_sides(shared >= enough, names):
        yield (
            f"{sides[0]} shares too few words with {sides[1]} to be merged with it "
            "(if they only spell words differently, see --lowercase and --strip-prefix)"
        )


def _agreement_faults(manifest: Manifest) -> Iterator[str]:
    names = [source["name"] for source in manifest["sources"]]
    for stage in manifest["stages"]:
        if "agreement" in stage:
            agreements = np.array(stage["agreement"], float)
            for first, second in unresolved_conflicts(agreements)[:1]:
                yield (
                    f"{names[first]} and {names[second]} do not agree on which words are similar "
                    f"(the correlation is {agreements[first, second]:.3f}, and at least {LEAST_AGREEMENT} is needed), "
                    "and no other source shows which is right; check that each word is on the row of its own vector"
                )
                return
            if "source_weights" not in stage:  # the method lowers no vote, so an outvoted source would count in full
                for odd in np.flatnonzero(np.fmax.reduce(agreements, axis=1) < LEAST_AGREEMENT):
                    yield (
                        f"{names[odd]} does not agree with any other source on which words are similar; "
                        "check that each word is on the row of its own vector"
                    )


def _alignment_faults(changes: Changes, dim: int) -> Iterator[str]:
    previous = f"version {changes['previous']}"
    if fault := alignment_fault(changes, dim):
        yield f"it is not aligned with {previous}, as {fault}"
    if changes["lost"] > changes["kept"]:
        yield f"it lost {changes['lost']:,} of the {changes['lost'] + changes['kept']:,} words of {previous}"
    # A good new source reorders half of the ten nearest, so a neighbour is lost only if it is no longer close by.
    neighbours = changes["neighbours"]
    if neighbours and neighbours["share_near"] < _LEAST_SHARE_OF_NEIGHBOURS:
        yield f"its words lost {1 - neighbours['share_near']:.0%} of the neighbours that they had in {previous}"


def _shrunk_sources(manifest: Manifest, before: Manifest) -> Iterator[str]:
    """Finds a file that was copied only in part, even where other sources have the words that it lost."""
    earlier_counts = {source["name"]: source["words"] for source in before["sources"]}
    for source in manifest["sources"]:
        earlier_count = earlier_counts.get(source["name"], 0)
        if source["words"] < earlier_count / 2:
            yield f"{source['name']} has {source['words']:,} words, and had {earlier_count:,}"


def _stored_index_faults(manifest: Manifest, changes: Changes) -> Iterator[str]:
    change = manifest.get("text", {}).get("search_change", 0)
    if change > MOST_SEARCH_CHANGE:
        yield (
            f"its text vectors differ too much from those that were stored with version {changes['previous']} "
            f"(the score of a trial search changed by {change:.1%}, and the limit is {MOST_SEARCH_CHANGE:.0%}), "
            "so encode your texts again with the new version before you switch to it"
        )
