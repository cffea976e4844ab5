"""meta-embed/watch: starts meta-embed/full once for each change of the sources."""

import time
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID, uuid4

from prefect import flow
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.exceptions import ObjectNotFound
from prefect.states import Completed, Crashed, State

from llme_dask.config.job import read_config
from llme_dask.config.locations import absolute
from llme_dask.config.resources import Resources
from llme_dask.errors import LlmeError, is_transient, log, without_secrets
from llme_dask.store import Folder, Output, key_of
from llme_dask.store.locks import BusyError, exclusive, is_locked

from .credentials import Credentials
from .languages import arrange_sources
from .outcomes import INTERRUPTED, failure, logging_to_prefect, needs_traceback
from .parameters import given_parameters
from .vanished import published_sources
from .watching import WATCH, Stamps, find_other_inputs, find_sources, run_folder, settled

_STATE = "state.json"
_LONGEST_PAUSE_SECONDS = 6 * 3600
_LONGEST_START_SECONDS = {"PENDING": 600, "RUNNING": 60, "CANCELLING": 600}


@flow(name="meta-embed", description="Start a merge when the sources have changed.", persist_result=False)
def watch(deployment: str = "meta-embed/full", settle: float = 10) -> State:
    """Start a merge when the sources have changed.

    Args:
        deployment: The deployment to start. Its parameters say which folder to watch.
        settle: The seconds for which a source must stand still to count as copied.
    """
    with logging_to_prefect(), get_client(sync_client=True) as client:
        try:
            message = Watcher(client, deployment, settle).look()
        except Exception as error:
            return failure(error)
        log.info(message)
        return Completed(message=without_secrets(message))


def watch_every(seconds: float, deployment: str, settle: float) -> None:
    """Look for ever, in this process, and log each new decision.

    A flow run for each look would cost a process, and bury the merges in Prefect's list.
    """
    before = None
    with get_client(sync_client=True) as client:
        while True:
            try:
                decision = Watcher(client, deployment, settle).look()
                fault = None
            except Exception as error:
                decision = f"The watcher could not look: {error}"
                fault = error
            if decision != before:
                log.info(decision, exc_info=fault if fault and needs_traceback(fault) else None)
            before = decision
            time.sleep(seconds)


class Watcher:
    """Keeps one record in OUT/watch: what the last run was started for, and how that run ended."""

    def __init__(self, client: SyncPrefectClient, deployment: str, settle: float) -> None:
        self._client = client
        self._settle = settle
        self._deployment = client.read_deployment_by_name(deployment)
        given = given_parameters(self._deployment.parameters)
        config: dict[str, Any] = {}
        with suppress(LlmeError) if given.get("out") else nullcontext():  # `_scan` meets the fault again
            config = read_config(given.get("config"))
        self._credentials = Credentials(self._deployment.parameters, config)
        given = self._credentials.restored(given)
        self._given = given
        out = (config | given).get("out")
        if not out or isinstance(given.get("sources"), list):
            raise LlmeError(f"to be watched, {deployment} needs the parameters `out` and, as a folder, `sources`")
        settings = {name: value for name, value in given.items() if name not in Resources.model_fields}
        self._settings = key_of(str(config), settings)  # Stored records hold this key, so its recipe must stay.
        self._output = Output(Folder(absolute(out)))
        self._output.claim()
        self._memory = self._output.root / WATCH
        self._stored: dict[str, Any] = self._memory.read_json(_STATE) or {}
        self._last = self._credentials.restored(self._stored)
        self._others: set[str] = set()  # the inputs that are not sources

    def look(self) -> str:
        """Start a run if one is due. Returns what was decided."""
        try:
            return self._decide()
        except BusyError:
            return "Another look came first."

    def _decide(self) -> str:
        self._remember(self._last)  # an older record may hold credentials
        if self._last and not self._last["run_id"]:
            return f"Started run {self._submit()}, which an interrupted look had decided on."
        if self._last and not self._last["ended"]:
            self._record_end_of_last_run()
            if not self._last["ended"]:
                return f"Run {self._last['run_name']} has not ended yet."
        first = self._scan()
        if reason := self._reason_not_to_start(first):
            return reason
        time.sleep(self._settle)
        second = self._scan()
        published = {source.path for source in published_sources(self._output)}
        known = {path for path in first | second if without_secrets(path) in published}
        sources = settled(first, second, known | self._others | self._last.get("sources", {}).keys())
        if sources is None:
            return "Waiting for a file that is being replaced."
        return self._reason_not_to_start(sources) or self._start(sources)

    def _scan(self) -> Stamps:
        """Nothing, if a lasting fault hides what is being served. A run then meets it, and fails where it is seen."""
        try:
            others = find_other_inputs(self._given)
            sources = find_sources(self._given)
        except LlmeError as error:
            if is_transient(error) or not published_sources(self._output):
                raise
            return {}
        self._others = others.keys() - sources.keys()
        return others | sources if sources else {}

    def _is_as_before(self, sources: Stamps) -> bool:
        return (sources, self._settings) == (self._last.get("sources"), self._last.get("settings"))

    def _reason_not_to_start(self, sources: Stamps) -> str | None:
        if not sources and not published_sources(self._output):
            return "There are no sources yet."
        if not self._is_as_before(sources):
            return None
        ended = self._last["ended"]
        name = self._last["run_name"]
        if ended["state"] == "Completed":
            return "Nothing has changed."
        if not ended["retry"]:
            return f"Nothing has changed since run {name} ended as {ended['state']}: {ended['message']}"
        pause = min(60 * (2 ** (self._last["tries"] - 1) - 1), _LONGEST_PAUSE_SECONDS)
        due = datetime.fromtimestamp(ended["time"] + pause, UTC)
        if due > datetime.now(UTC):
            return f"Run {name} was interrupted, and will be tried again after {due:%H:%M} UTC: {ended['message']}"
        return None

    def _start(self, sources: Stamps) -> str:
        before = self._last.get("sources", {})
        changes = {
            "added": sources.keys() - before.keys(),
            "changed": {path for path in sources if before.get(path, sources[path]) != sources[path]},
            "removed": before.keys() - sources.keys(),
        }
        tries = self._last["tries"] + 1 if self._is_as_before(sources) else 1
        order = {"key": uuid4().hex, "sources": self._sources_for_run(sources)}
        record = {"sources": sources, "settings": self._settings, "tries": tries, "ended": None}
        self._remember(record | {"order": order, "run_id": None})
        causes = [f"{kind} {', '.join(sorted(paths))}" for kind, paths in changes.items() if paths]
        cause = "; ".join(causes) or ("trying again" if tries > 1 else "new settings")
        return f"Started run {self._submit()}: {cause}."

    def _sources_for_run(self, found: Stamps) -> list[str | dict[str, Any]]:
        """The run gets a list, not the folder, so that it cannot pick up a file that has only begun to arrive."""
        try:
            return arrange_sources([path for path in found if path not in self._others], self._given)
        except LlmeError:
            return []  # The run then looks at the folder itself, and fails with this cause where it is seen.

    def _submit(self) -> str:
        """Create the run that the record orders. However often this is repeated, its key makes only one."""
        order = self._stored["order"]
        parameters = {"sources": order["sources"]} if order["sources"] else {}
        run = self._client.create_flow_run_from_deployment(
            self._deployment.id, parameters=parameters, idempotency_key=order["key"]
        )
        self._remember(self._last | {"order": None, "run_id": str(run.id), "run_name": run.name})
        return run.name

    def _record_end_of_last_run(self) -> None:
        """Record how the last run ended, if it has."""
        state = self._last_state()
        if self._seems_dead(state):
            # A live run also lets go of its lock, just before it reports its end.
            time.sleep(self._settle)
            state = self._last_state()
            if self._seems_dead(state):
                state = Crashed(message="Its process is gone.")
                self._client.set_flow_run_state(UUID(self._last["run_id"]), state, force=True)
        if not state.is_final():
            return
        shut_down = state.is_cancelled() and "shutting down" in (state.message or "")
        retry = state.is_crashed() or state.name == INTERRUPTED or shut_down
        ended = {"state": state.name, "message": state.message, "retry": retry, "time": state.timestamp.timestamp()}
        self._memory.remove(run_folder(self._last["run_id"]))
        self._remember(self._last | {"ended": ended})

    def _last_state(self) -> State:
        try:
            state = self._client.read_flow_run(UUID(self._last["run_id"])).state
        except ObjectNotFound:
            state = None
        return state or Crashed(message="The Prefect server no longer knows it.")

    def _seems_dead(self, state: State) -> bool:
        """A run that is killed along with its runner stays Running in Prefect, but its lock comes free."""
        patience = _LONGEST_START_SECONDS.get(state.type.value)
        if patience is None or (datetime.now(UTC) - state.timestamp).total_seconds() < patience:
            return False
        return not is_locked(self._memory / run_folder(self._last["run_id"]))

    def _remember(self, record: dict[str, Any]) -> None:
        """The only writer of the record. It raises `BusyError` if another look has written since this one read."""
        stored = self._credentials.hidden(record)
        if stored != self._stored:
            with exclusive(self._memory):
                if (self._memory.read_json(_STATE) or {}) != self._stored:
                    raise BusyError
                self._memory.write_json(_STATE, stored, durable=True)
        self._last = record
        self._stored = stored
