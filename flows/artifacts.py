"""What a run leaves in Prefect: its progress, a link to the Dask dashboard, and tables from its manifest."""

import contextvars
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from prefect import artifacts

from llme_dask.engine.progress import Progress
from llme_dask.errors import log
from llme_dask.result.summary import headline, printable, size_text
from llme_dask.store import Folder
from llme_dask.store.manifest import Manifest, by_language, read_manifest

_REFRESH_SECONDS = 2


class ProgressArtifacts(Progress):
    """Stages only note how far they are. A thread tells the server, so that an outage never holds them up."""

    def __init__(self) -> None:
        self._expected = 1
        self._shares: dict[str, float] = {}
        self.records: list[dict[str, Any]] = []
        self._dashboard: str | None = None
        self._now = (0.0, "Starting")

    def expect(self, stages: int) -> None:
        self._expected = stages

    def dashboard(self, url: str) -> None:
        super().dashboard(url)
        self._dashboard = url

    def update(self, title: str, done: int, total: int, detail: str = "") -> None:
        super().update(title, done, total, detail)
        self._advance(title, 0.5 * done / max(total, 1), f"{title}: {done}/{total} {detail}")

    def finish(self, title: str, record: dict[str, Any]) -> None:
        super().finish(title, record)
        self.records.append(record)
        self._advance(title, 1, f"{title}: done")

    def _advance(self, title: str, share: float, text: str) -> None:
        self._shares[title] = max(share, self._shares.get(title, 0))
        stages_done = sum(list(self._shares.values()))  # a copy, as other threads add stages
        percent = round(100 * stages_done / self._expected, 1)
        self._now = (min(99.0, percent), text)

    @contextmanager
    def shown(self) -> Iterator[None]:
        ended = threading.Event()
        sender = threading.Thread(target=contextvars.copy_context().run, args=(self._send_progress, ended), daemon=True)
        sender.start()
        try:
            yield
            self._now = (100.0, "Finished")
            ended.set()
            sender.join()  # If the server is down, the run must wait for it anyway.
        finally:
            ended.set()
            sender.join(5)

    def _send_progress(self, ended: threading.Event) -> None:
        bar: UUID | None = None
        sent = None
        last = False
        while not last:
            last = ended.wait(_REFRESH_SECONDS)
            now = self._now
            percent, text = now
            with _optional():
                if bar is None:
                    bar = artifacts.create_progress_artifact(percent, "progress", as_text(text))  # type: ignore[assignment]
                elif now != sent:
                    artifacts.update_progress_artifact(bar, percent, as_text(text))
                sent = now
                if self._dashboard:
                    artifacts.create_link_artifact(self._dashboard, "Dask dashboard", "dask-dashboard")
                    self._dashboard = None


@contextmanager
def _optional() -> Iterator[None]:
    """A version is good whether or not Prefect could be told about it."""
    try:
        yield
    except Exception as error:
        log.warning(f"Prefect did not take an artifact: {error!r}")


def headlines(manifest: Manifest) -> str:
    """What a version is, with a sentence or two for each language."""
    return " ".join(map(headline, by_language(manifest).values()))


def leave_tables(version: Folder, stages: Sequence[Mapping[str, Any]]) -> None:
    """`stages` are this run's own records, as the manifest may be that of an earlier run."""
    manifest = read_manifest(version)
    summary = f"Version `{version.name}`: {as_text(headlines(manifest))}"
    rows = [_stage_row(stage) for stage in stages]
    pages = {"stages": f"{summary}\n\n{table(rows) if rows else 'Nothing had changed, so no stage ran.'}"}
    sections: dict[str, Any] = {"scores": manifest.get("scores"), "changes": manifest.get("changes")}
    sections["languages"] = {code: _language_facts(own) for code, own in manifest.get("languages", {}).items()}
    pages |= {key: describe(facts) for key, facts in sections.items() if facts}
    for key, page in pages.items():
        with _optional():
            artifacts.create_markdown_artifact(page, key, f"The {key} of version `{version.name}`")


def _language_facts(manifest: Manifest) -> dict[str, Any]:
    """Those of a further language."""
    fit = manifest.get("text", {}).get("parallel")
    facts = {"map": manifest.get("tie"), "fit to translations": fit, "changes": manifest.get("changes")}
    return {name: value for name, value in facts.items() if value}


def _stage_row(stage: Mapping[str, Any]) -> dict[str, Any]:
    row = {name: stage.get(name) for name in ("stage", "source", "reused", "seconds", "recall", "residual")}
    return row | {"peak memory": size_text(stage["peak_memory"]), "disk": size_text(stage["disk_bytes"])}


def describe(facts: Mapping[str, Any]) -> str:
    """Plain facts as one table, then a section for each group or list of records."""
    plain = []
    sections = []
    for name, value in facts.items():
        heading = f"### {as_text(name.replace('_', ' '))}\n\n"
        if value and isinstance(value, Mapping):
            sections.append(heading + describe(value))
        elif value and isinstance(value, list) and isinstance(value[0], Mapping):
            sections.append(heading + table(value))
        else:
            plain.append({"name": name.replace("_", " "), "value": value})
    if plain:
        sections.insert(0, table(plain))
    return "\n\n".join(sections)


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    lines = [map(as_text, rows[0]), ["---"] * len(rows[0]), *(map(_cell, row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return as_text(f"{round(value, 3):g}")
    return "" if value is None else as_text(str(value))


def as_text(text: str) -> str:
    """Words and file names must not become Markdown, HTML or links."""
    return re.sub(r"[^\w ,.()/-]|_|(?<=www)\.", lambda match: f"&#{ord(match[0])};", printable(text))
