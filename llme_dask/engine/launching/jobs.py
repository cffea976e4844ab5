"""Keeps a run's worker jobs in a batch queue. dask-jobqueue submits and cancels a job, but does not follow it."""

import asyncio
import itertools
import math
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llme_dask.engine.launching.slurm import NO_REASON, JobState, job_states
from llme_dask.errors import LlmeError, TransientError

# Within this time, a job's nanny may still replace a worker that died.
_ABSENCE_SECONDS = 60
_CANCEL_SECONDS = 40
# A queue serves many users, so the pause between questions grows while nothing changes.
_SHORTEST_PAUSE = 1.0
_LONGEST_PAUSE = 20.0
_REMINDER_SECONDS = 600
_ERROR_LINE = re.compile(r"error|exception|timed out|no such|not found|denied|no module", re.IGNORECASE)


@dataclass
class _Job:
    handle: Any  # dask-jobqueue's `Job`
    last_seen: float | None = None  # when one of its workers was last connected

    @property
    def id(self) -> str:
        return self.handle.job_id

    def has_worker_among(self, names: list[str]) -> bool:
        return any(name == self.handle.name or name.startswith(f"{self.handle.name}-") for name in names)


class QueuedJobs:
    """The jobs of a dask-jobqueue cluster. One that ends is replaced, unless it could not start a worker."""

    def __init__(self, cluster: Any, log_folder: Path, note: Callable[[str], None]) -> None:
        self._cluster = cluster
        self._log_folder = log_folder
        self._note = note
        self._jobs: list[_Job] = []
        self._dropped: list[str] = []
        self._numbers = itertools.count()
        self._absent: list[str] = []
        self._pause = _SHORTEST_PAUSE
        self._next_question = 0.0
        self._waiting_note = ""
        self._next_reminder = 0.0

    @property
    def is_slurm(self) -> bool:
        return self._cluster.job_cls.config_name == "slurm"

    def submit_for(self, workers: int, ended: threading.Event) -> None:
        """Submit enough jobs for so many workers, unless the run ends first."""
        per_job = self._submit().handle.worker_processes
        while len(self._jobs) < math.ceil(workers / per_job) and not ended.is_set():
            self._submit()
        jobs = len(self._jobs)
        self._note(f"Submitted {_count(jobs, 'job')} for {_count(jobs * per_job, 'worker')}.")

    def look_after(self) -> None:
        """Replace the jobs that have ended, and say if some are waiting. Raises when no job is left."""
        now = time.monotonic()
        absent = self._without_workers(now)
        ids = [job.id for job in absent]
        if ids != self._absent:
            self._absent = ids
            self._pause = _SHORTEST_PAUSE
            self._next_question = min(self._next_question, now + _SHORTEST_PAUSE)
        if not absent or now < self._next_question:
            return
        self._next_question = now + self._pause
        self._pause = min(1.2 * self._pause, _LONGEST_PAUSE)
        states = job_states(ids) if self.is_slurm else {}
        waiting = []
        for job in absent:
            state = states.get(job.id)
            if state and state.can_never_start:
                self._give_up(job, f"can never start, for the reason that Slurm calls {state.reason}")
            elif state and state.ending:
                self._handle_ending(job, state)
            elif job.last_seen is not None and now - job.last_seen > _ABSENCE_SECONDS:
                self._replace(job, "has lost its workers")
            elif state and state.is_waiting:
                waiting.append(state.reason)
            elif not state and job.last_seen is None:
                waiting.append(NO_REASON)
        self._note_waiting(waiting, now)

    def cancel_all(self) -> None:
        """Cancel every job, and wait until Slurm has let go of them."""

        async def cancel() -> None:
            await asyncio.gather(*(job.handle.close() for job in self._jobs))

        self._cluster.sync(cancel)
        left = [job.id for job in self._jobs] + self._dropped if self.is_slurm else []
        deadline = time.monotonic() + _CANCEL_SECONDS
        pause = 0.2
        while left and time.monotonic() < deadline:
            time.sleep(pause)
            pause *= 1.3
            states = job_states(left)
            left = [job_id for job_id in left if job_id not in states or not states[job_id].ending]
        if left:
            self._note(f"Slurm has not confirmed that these jobs were cancelled: {' '.join(left)}")

    def _without_workers(self, now: float) -> list[_Job]:
        names = [str(worker.name) for worker in list(self._cluster.scheduler.workers.values())]
        for job in self._jobs:
            if job.has_worker_among(names):
                job.last_seen = now
        return [job for job in self._jobs if job.last_seen != now]

    def _submit(self) -> _Job:
        scheduler = self._cluster.scheduler
        options = self._cluster.new_spec["options"] | {"name": f"llme-{next(self._numbers)}"}

        async def submit() -> Any:
            handle = self._cluster.job_cls(scheduler.contact_address or scheduler.address, **options)
            await handle.start()
            return handle

        try:
            job = _Job(self._cluster.sync(submit))
        except FileNotFoundError as error:
            raise LlmeError(f"{error.filename} was not found; run llme on a machine that can submit jobs") from error
        except RuntimeError as error:
            cause = " ".join(str(error).rpartition("stderr:\n")[2].split())
            # The queue may be down or full, so the same job may be taken later.
            raise TransientError(f"the queue refused a job: {cause}") from error
        self._jobs.append(job)
        return job

    def _handle_ending(self, job: _Job, state: JobState) -> None:
        if job.last_seen is not None or state.was_interrupted:
            self._replace(job, str(state.ending))
        else:
            self._give_up(job, f"{state.ending} before its worker had joined: {self._last_error(job)}")

    def _replace(self, job: _Job, event: str) -> None:
        self._drop(job)
        try:
            successor = self._submit()
        except LlmeError as error:
            self._go_on_without(job, f"{event}, and {error}")
        else:
            self._note(f"Job {job.id} {event}, and job {successor.id} replaces it.")

    def _give_up(self, job: _Job, event: str) -> None:
        self._drop(job)
        self._go_on_without(job, event)

    def _go_on_without(self, job: _Job, event: str) -> None:
        if not self._jobs:
            raise TransientError(f"job {job.id} {event}")
        self._note(f"Going on with {_count(len(self._jobs), 'job')}, as job {job.id} {event}")

    def _drop(self, job: _Job) -> None:
        self._cluster.sync(job.handle.close)
        self._jobs.remove(job)
        self._dropped.append(job.id)

    def _last_error(self, job: _Job) -> str:
        """The line of the job's log that most likely names the cause."""
        logs = self._log_folder.glob(f"*-{job.id}.err")
        lines = [line for log in logs for line in log.read_text(errors="replace").splitlines() if line.strip()]
        if not lines:
            return f"it left no log in {self._log_folder}; can the queue's machines write to that folder?"
        errors = [line for line in lines if _ERROR_LINE.search(line)]
        return (errors or lines)[-1].strip()

    def _note_waiting(self, reasons: list[str], now: float) -> None:
        """`reasons` has the queue's reason for each waiting job."""
        text = f"Waiting in the queue: {len(reasons)} of {_count(len(self._jobs), 'job')}" if reasons else ""
        if named := sorted(set(reasons) - {NO_REASON}):
            text += f" (Slurm's reason: {', '.join(named)})"
        if text and (text != self._waiting_note or now > self._next_reminder):
            self._note(f"{text}.")
            self._next_reminder = now + _REMINDER_SECONDS
        self._waiting_note = text


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
