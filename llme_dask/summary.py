"""Describes a result to a person at a terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rapidfuzz import process
from rapidfuzz.distance import OSA
from rich.console import Console
from rich.table import Table


def printable(text: str) -> str:
    """Words are data: one that holds control characters is shown escaped."""
    return text if text.isprintable() else repr(text)


def near_spellings(word: str, words: Sequence[str], limit: int = 5) -> list[str]:
    """The closest spellings, commonest first among equals."""
    cutoff = 1 if len(word) < 4 else 2
    near = process.extract(word, words, scorer=OSA.distance, processor=str.lower, score_cutoff=cutoff, limit=limit)
    return [match for match, _, _ in near]


def size_text(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column is text, the others figures. Cells are never read as markup."""
    table = Table(box=None, pad_edge=False)
    for number, heading in enumerate(headings):
        table.add_column(printable(heading), justify="right" if number else "left")
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False, width=200).print(table)


def headline(manifest: dict[str, Any]) -> str:
    sources, stages = manifest["sources"], manifest["stages"]
    text = f"{manifest['words']:,} words x {manifest['dim']} dimensions from {len(sources)} "
    text += f"source{'s' * (len(sources) > 1)}, by {manifest['settings']['method']}."
    if recalls := [stage["recall"] for stage in stages if stage["stage"] == "neighbours"]:
        text += f" Neighbour recall {min(recalls):.2f} or better."
    for stage in stages:
        if stage["stage"] == "solve":
            text += f" Residual {stage['residual']:.2g}" + ("." if stage["converged"] else ", short of the tolerance.")
    return text


def print_manifest(version: str, manifest: dict[str, Any]) -> None:
    sources, overlap = manifest["sources"], manifest["overlap"]
    print(f"Version {version}, made {manifest['created']}, format {manifest['format_version']}")
    print(headline(manifest))
    print(
        "Settings:", ", ".join(f"{name}={value}" for name, value in manifest["settings"].items() if value is not None)
    )
    print("\nSources, and the words that each two share:")
    print_table(
        ["source", "dim", "weight", "only here", *(source["name"] for source in sources)],
        (
            [source["name"], str(source["dim"]), f"{source['weight']:g}", *(f"{count:,}" for count in (only, *shared))]
            for source, only, shared in zip(sources, overlap["only"], overlap["shared"], strict=True)
        ),
    )
    counts = (f"{count:,} in {number}" for number, count in enumerate(overlap["by_source_count"], 1))
    print(f"Words by number of sources: {'; '.join(counts)}\n")
    print_table(
        ["stage", "seconds", "peak memory", "disk", "recall", "residual", ""], map(_stage_row, manifest["stages"])
    )


def _stage_row(stage: dict[str, Any]) -> list[str]:
    title = f"{stage['stage']} {stage['source'] or ''}"
    sizes = [size_text(stage[name]) for name in ("peak_memory", "disk_bytes")]
    figures = ["" if stage.get(name) is None else f"{stage[name]:.3f}" for name in ("recall", "residual")]
    return [title, f"{stage['seconds']:.1f}", *sizes, *figures, "reused" if stage["reused"] else ""]
