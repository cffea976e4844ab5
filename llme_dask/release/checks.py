"""The checks on a new version that need no labels, and so are always on."""

from collections.abc import Iterator

import numpy as np

from llme_dask.config.settings import Settings
from llme_dask.result.summary import alignment_fault
from llme_dask.stages.load.union import FEW_SHARED, two_sides
from llme_dask.store.manifest import Changes, Manifest, by_language

_DEFAULT_ROUNDS = Settings.model_fields["max_rounds"].default
_LEAST_SHARE_OF_WORDS = 0.2  # ties a source that is too small to share `FEW_SHARED` words


def faults(manifest: Manifest, before: Manifest | None, keep_rows: bool = False) -> Iterator[str]:
    """Each reason not to publish a version. `before` is the manifest of the one that it follows."""
    now = by_language(manifest)
    earlier = by_language(before) if before else {}
    for code, own in now.items():
        found = _own_faults(own, earlier.get(code, before))
        yield from (f"in {code}, {fault}" if len(now) > 1 else fault for fault in found)
    kept = {*now, None} if "language" in manifest else {next(iter(earlier), None)}
    if keep_rows and (lost := [str(code) for code in earlier if code not in kept]):
        yield f"it lost the language {' and '.join(lost)}"


def _own_faults(manifest: Manifest, before: Manifest | None) -> Iterator[str]:
    yield from _solver_faults(manifest)
    yield from _tie_faults(manifest)
    if before and (changes := manifest.get("changes")) and changes["rows_kept"]:
        yield from _alignment_faults(changes, manifest["dim"])
        yield from _shrunk_sources(manifest, before)


def _solver_faults(manifest: Manifest) -> Iterator[str]:
    """A user who lowers `max_rounds` has chosen a rough result."""
    if (rounds := manifest["settings"]["max_rounds"]) >= _DEFAULT_ROUNDS:
        for stage in manifest["stages"]:
            if not stage.get("converged", True):
                yield f"the eigensolver did not converge in {rounds} rounds (raise --max-rounds to go further)"


def _tie_faults(manifest: Manifest) -> Iterator[str]:
    shared = np.array(manifest["overlap"]["shared"])
    enough = np.minimum(FEW_SHARED, _LEAST_SHARE_OF_WORDS * shared.diagonal()[:, None])
    if sides := two_sides(shared >= enough, [source["name"] for source in manifest["sources"]]):
        yield (
            f"{sides[0]} shares too few words with {sides[1]} to tie their spaces together "
            "(if they only spell words differently, see --lowercase and --strip-prefix)"
        )


def _alignment_faults(changes: Changes, dim: int) -> Iterator[str]:
    previous = f"version {changes['previous']}"
    if fault := alignment_fault(changes, dim):
        yield f"it is not aligned with {previous}, as {fault}"
    if changes["lost"] > changes["kept"]:
        yield f"it lost {changes['lost']:,} of the {changes['lost'] + changes['kept']:,} words of {previous}"
    # A good new source reorders half of the ten nearest, so a neighbour is lost only if it is no longer close by.
    if (near := changes["neighbours"]) and near["share_near"] < 0.5:
        yield f"its words lost {1 - near['share_near']:.0%} of the neighbours that they had in {previous}"


def _shrunk_sources(manifest: Manifest, before: Manifest) -> Iterator[str]:
    """A copy that stalled loses no word of the union if other sources have them too."""
    counts = {source["name"]: source["words"] for source in before["sources"]}
    for source in manifest["sources"]:
        if 2 * source["words"] < (earlier := counts.get(source["name"], 0)):
            yield f"{source['name']} has {source['words']:,} words, and had {earlier:,}"
