"""Describes a result to a person at a terminal."""

import shlex
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from rich.console import Console
from rich.table import Table

from llme_dask.store.manifest import Changes, Manifest, MapFacts, MovedWord, StageRecord, by_language
from llme_dask.store.text_facts import ParallelFacts, TextFacts
from llme_dask.store.versions import Version

_SHOWN = 5


def printable(text: str) -> str:
    """Words are data: one that holds control characters is shown escaped."""
    return text if text.isprintable() else repr(text)


def size_text(size: float) -> str:
    if size >= 2**30:
        return f"{size / 2**30:.1f} GiB"
    if 0 < size < 2**20:
        return f"{max(1, size / 2**10):.0f} KiB"
    return f"{size / 2**20:.0f} MiB"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column is text, the others figures. Cells are never read as markup."""
    table = Table(box=None, pad_edge=False)
    for number, heading in enumerate(headings):
        table.add_column(printable(heading), justify="right" if number else "left")
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False, width=200).print(table)


def _noun(manifest: Manifest) -> str:
    return "id" if manifest.get("ids") else "word"


def headline(manifest: Manifest) -> str:
    """What a result is, in one line."""
    count = len(manifest["sources"])
    sources = "1 source" if count == 1 else f"{count} sources"
    text = f"{manifest['words']:,} {_noun(manifest)}s x {manifest['dim']} dimensions from {sources}"
    is_only_mapped = "tie" in manifest and count == 1  # a further language's lone source is not merged
    if not is_only_mapped:
        text += f", by {manifest['settings']['method']}"
    text += "."
    if "language" in manifest:
        text = f"{manifest['language']}: {text}"
    if "update" in manifest:
        placed = manifest["update"]["placed"]
        text += f" This update gave {placed:,} of them a new vector, and left the others exactly as they were."
    stages = manifest["stages"]
    recalls = [stage["recall"] for stage in stages if "recall" in stage]
    if recalls:
        text += f" The search found at least {min(recalls):.1%} of each source's true neighbours."
    if not all(stage.get("converged", True) for stage in stages):
        text += " The solver stopped short of the tolerance."
    return text


def release_lines(manifest: Manifest) -> list[str]:
    """What changed since the version that this one is aligned with, the gate's scores, and the further languages."""
    lines = _change_lines(manifest) if "changes" in manifest else []
    if not manifest.get("ids"):
        lines += _text_lines(manifest.get("text", {}))
    if scores := manifest.get("scores"):
        each = ", ".join(f"{printable(task)} {score:.1f}" for task, score in scores.items())
        lines.append(f"Mean score {fmean(scores.values()):.2f}: {each}.")
    if "tie" in manifest:
        lines.insert(0, _map_line(manifest["tie"]))
    for own in manifest.get("languages", {}).values():
        lines += [headline(own), *(f"  {line}" for line in release_lines(own))]
    return lines


def _text_lines(facts: TextFacts) -> list[str]:
    lines = []
    cosine = facts.get("mean_cosine")
    if cosine is not None:
        lines.append(f"  A text's mean cosine to its old vector is {cosine:.3f}")
    if fit := facts.get("fit"):
        before, after = fit["own"]
        random_before, random_after = fit["random"]
        if fit["used"]:
            lines.append(f"The text model was fitted to the encoder on {fit['texts']:,} texts.")
        else:
            lines.append(f"The text model is left as it was, because a fit on {fit['texts']:,} texts did not help.")
        lines.append(
            f"  Agreement with the encoder: {before:.0%} before the fit and {after:.0%} after, on {fit['held_out']:,} "
            f"held-out texts; {random_before:.0%} and {random_after:.0%} on random words"
        )
    if "parallel" in facts:
        lines += _parallel_lines(facts["parallel"])
    return lines


def _parallel_lines(fit: ParallelFacts) -> list[str]:
    pairs = f"{fit['pairs']:,} translated texts"
    before, after = fit["found"]
    if fit["used"]:
        lines = [f"The text model was fitted on {pairs}."]
    else:
        lines = [f"The text model is left as it was, because a fit on {pairs} did not clearly help."]
    lines.append(
        f"  Of {fit['held_out']:,} held-out texts, {before:.0%} found their translation before the fit, "
        f"and {after:.0%} after"
    )
    if fit["left_out"]:
        lines.append(f"  Pairs left out, as they seem misaligned or have no known word: {fit['left_out']:,}")
    return lines


def _map_line(facts: MapFacts) -> str:
    pairs = "words that are spelt alike" if facts["listed"] is None else f"pairs, from {facts['listed']:,} listed"
    return (
        f"Mapped onto {' and '.join(facts['tied_to'])} by {facts['pairs']:,} {pairs}. "
        f"Precision at 1 on {facts['held_out']:,} held-out words: {facts['precision']:.1%}."
    )


def alignment_fault(changes: Changes, dim: int) -> str | None:
    """Why a version's vectors could not be turned into the space of the one before, if they could not."""
    if not changes["rotated"]:
        return f"the dimension went from {changes['previous_dim']} to {dim}"
    if changes["kept"] < dim:
        return f"the two share {changes['kept']:,} words, and a rotation of {dim} dimensions needs {dim}"
    return None


def next_commands(folder: str, manifest: Manifest) -> str:
    """What to try with a new result."""
    folder = shlex.quote(folder)
    commands = {}
    if "changes" in manifest:
        commands[f"llme diff {folder}"] = f"list the {_noun(manifest)}s that came, went and moved"
    if manifest.get("ids"):
        commands |= {
            f"llme similar {folder} ID": "list the ids that are nearest to one",
            f"llme evaluate {folder} --with-sources --pairs pairs.csv": "score it on ids that belong together",
            f"llme export {folder} vectors.parquet": "write it as one table",
        }
    else:
        commands |= {
            f"llme similar {folder} WORD": "list a word's neighbours",
            f"llme evaluate {folder} --with-sources": "see whether it beats its sources",
            f"llme encode {folder} texts.txt -o texts.npy": "turn texts into vectors",
            f"llme export {folder} vectors.vec": "write it for gensim or spaCy",
            f"llme export {folder} model --as model2vec": "write a model for sentence-transformers",
        }
    width = max(map(len, commands))
    return "\n".join(["", "Next:", *(f"  {command:{width}}  # {purpose}" for command, purpose in commands.items())])


def _change_lines(manifest: Manifest) -> list[str]:
    changes = manifest["changes"]
    noun = _noun(manifest)
    rows_kept = ", whose row numbers are kept" if changes["rows_kept"] else ""
    lines = [
        f"Since version {changes['previous']}{rows_kept}:",
        _count_line(f"{noun.capitalize()}s gained", changes["gained"], changes["gained_examples"]),
        _count_line(f"{noun.capitalize()}s lost", changes["lost"], changes["lost_examples"]),
    ]
    if changes["retired"]:
        lines.append(f"  Retired {noun}s, which no source has now but which keep their rows: {changes['retired']:,}")
    if "update" in manifest:
        share = manifest["update"]["changed_since_merge"] / (changes["kept"] + changes["gained"])
        lines.append(f"  Changed since the last full merge: {share:.1%} of the {noun}s")
    elif fault := alignment_fault(changes, manifest["dim"]):
        lines.append(f"  Not aligned, as {fault}.")
    elif changes["mean_cosine"] is not None:
        lines.append(f"  The mean cosine between old and new vectors is {changes['mean_cosine']:.3f}")
    if neighbours := changes["neighbours"]:
        lines.append(
            f"  The {neighbours['words']:,} commonest {noun}s kept {neighbours['share_kept']:.0%} "
            f"of their {neighbours['k']} nearest neighbours"
        )
        if neighbours["moved_most"]:
            lines.append(f"  The {noun}s whose neighbours changed most:")
        lines += map(_moved_line, neighbours["moved_most"][:_SHOWN])
    return lines


def _moved_line(moved: MovedWord) -> str:
    lost = [word for word in moved["before"] if word not in moved["after"]]
    gained = [word for word in moved["after"] if word not in moved["before"]]
    return f"    {printable(moved['word'])} lost {_listing(lost, len(lost))}; gained {_listing(gained, len(gained))}"


def _count_line(title: str, count: int, examples: Sequence[str]) -> str:
    line = f"  {title}: {count:,}"
    return f"{line} ({_listing(examples, count)})" if examples else line


def _listing(words: Sequence[str], count: int = 0) -> str:
    return ", ".join(map(printable, words[:_SHOWN])) + (", ..." if count > _SHOWN else "")


def version_facts(version: Version) -> dict[str, Any]:
    """A version's entry in `llme versions --json`."""
    manifest = version.manifest
    scores = manifest.get("scores")
    changes = manifest.get("changes")
    return {
        "version": version.folder.name,
        "status": version.status,
        "reason": version.reason,
        "pinned": version.pinned,
        "rejected": version.rejected,
        "created": manifest["created"],
        "words": manifest["words"],
        "dim": manifest["dim"],
        "method": manifest["settings"]["method"],
        "sources": [source["name"] for own in by_language(manifest).values() for source in own["sources"]],
        "languages": list(filter(None, by_language(manifest))),
        "aligned_with": changes["previous"] if changes and not alignment_fault(changes, manifest["dim"]) else None,
        "update": "update" in manifest,
        "score": fmean(scores.values()) if scores else None,
    }


def _version_row(facts: dict[str, Any]) -> list[str]:
    texts = [facts[name] for name in ("version", "status", "created", "method")]
    counts = [f"{count:,}" for count in (len(facts["sources"]), facts["words"], facts["dim"])]
    score = "" if facts["score"] is None else f"{facts['score']:.2f}"
    marks = ", ".join(mark for mark in ("update", "pinned", "rejected") if facts[mark])
    return [*texts, *counts, score, (facts["aligned_with"] or "")[:8], marks]


def print_versions(versions: Sequence[dict[str, Any]]) -> None:
    headings = ["version", "status", "created", "method", "sources", "words", "dim", "score", "aligned with", ""]
    print_table(headings, map(_version_row, versions))
    for version in versions:
        if version["reason"]:
            print(f"{version['version']} is held back: {printable(version['reason'])}.")


def print_manifest(version: str, manifest: Manifest) -> None:
    sources = manifest["sources"]
    overlap = manifest["overlap"]
    print(f"Version {version}, made {manifest['created']}, format {manifest['format_version']}")
    print("\n".join([headline(manifest), *release_lines(manifest)]))
    settings = [f"{name}={value}" for name, value in manifest["settings"].items() if value is not None]
    print("Settings:", ", ".join(settings))
    print("\nSources, and the words that each two share:")
    rows = []
    for source, only, shared in zip(sources, overlap["only"], overlap["shared"], strict=True):
        word_counts = [f"{count:,}" for count in (only, *shared)]
        rows.append([source["name"], str(source["dim"]), f"{source['weight']:g}", *word_counts])
    names = [source["name"] for source in sources]
    print_table(["source", "dim", "weight", "only here", *names], rows)
    counts = (f"{count:,} in {number}" for number, count in enumerate(overlap["by_source_count"], 1))
    print(f"Words by number of sources: {'; '.join(counts)}\n")
    print_table(
        ["stage", "seconds", "peak memory", "disk", "recall", "residual", ""], map(_stage_row, manifest["stages"])
    )


def _stage_row(stage: StageRecord) -> list[str]:
    title = f"{stage['stage']} {stage['source'] or ''}"
    sizes = [size_text(stage["peak_memory"]), size_text(stage["disk_bytes"])]
    figures = ["" if figure is None else f"{figure:.3f}" for figure in (stage.get("recall"), stage.get("residual"))]
    return [title, f"{stage['seconds']:.1f}", *sizes, *figures, "reused" if stage["reused"] else ""]
