"""Shows how far each stage has come."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rich.progress
from rich.console import Console

from llme_dask.errors import log

_SECONDS_BETWEEN_LINES = 15
_LONGEST_SILENCE = 45


class Progress:
    """Plain lines in the `llme` log. Methods may be called from several threads."""

    _last_line = 0.0
    _state = ""

    def note(self, text: str) -> None:
        log.info(text)

    def expect(self, stages: int) -> None:
        """So many stages are to come, counting one for each source where a stage runs for each."""

    def dashboard(self, url: str) -> None:
        self.note(f"Dask dashboard: {url}")

    def update(self, title: str, done: int, total: int, detail: str = "") -> None:
        """`done` of `total` tasks are finished in the stage's present step, which `detail` names."""
        now = time.monotonic()
        self._state = f"{title}: {done} of {total} tasks"
        if detail:
            self._state += f", {detail}"
        if done == 0 and detail:
            log.info(f"{title}: {detail}")
        elif 0 < done < total and now - self._last_line > _SECONDS_BETWEEN_LINES:
            log.info(self._state)
        elif self._last_line:
            return
        self._last_line = now

    def still_running(self) -> None:
        """Tasks are running. If none has ended for long, say where the run stands."""
        if self._state and time.monotonic() - self._last_line > _LONGEST_SILENCE:
            log.info(self._state)
            self._last_line = time.monotonic()

    def finish(self, title: str, record: dict[str, Any]) -> None:
        log.info(f"{title}: {outcome(record)}")
        self._last_line = time.monotonic()


def outcome(record: dict[str, Any]) -> str:
    """A finished stage's time and main facts, in words."""
    facts = ["reused from an earlier run" if record["reused"] else f"{record['seconds']:.1f} s"]
    if record.get("words"):
        facts.append(f"{record['words']:,} words")
    if record.get("kept") and record["stage"] == "align":
        facts.append(f"{record['kept']:,} words are also in the last version")
    elif record.get("kept"):
        facts.append(f"the results for {record['kept']:,} words came from an earlier run")
    if record.get("recall"):
        facts.append(f"found {record['recall']:.1%} of the true neighbours")
    if record.get("error"):
        facts.append(f"estimated error at most {record['error']:.2g}")
    return ", ".join(facts)


class _Bars(Progress):
    def __init__(self, bars: rich.progress.Progress) -> None:
        self._bars = bars
        self._ids: dict[str, rich.progress.TaskID] = {}

    def update(self, title: str, done: int, total: int, detail: str = "") -> None:
        if title not in self._ids:
            self._ids[title] = self._bars.add_task(title, detail="")
        self._bars.update(self._ids[title], completed=done, total=total, detail=f"{done}/{total} {detail}")

    def finish(self, title: str, record: dict[str, Any]) -> None:
        if title in self._ids:
            self._bars.remove_task(self._ids.pop(title))
        self._bars.console.print(f"✓ {title}: {outcome(record)}", markup=False, highlight=False, emoji=False)


@contextmanager
def terminal_progress() -> Iterator[Progress]:
    """Bars on a terminal, plain lines elsewhere."""
    if not sys.stderr.isatty():
        yield Progress()
        return
    columns = (
        rich.progress.SpinnerColumn(finished_text=" "),
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TextColumn("{task.fields[detail]}", markup=False),
    )
    with rich.progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bars:
        yield _Bars(bars)
