"""Asks Slurm about jobs, which dask-jobqueue never does."""

import re
import subprocess
from collections.abc import Collection
from typing import NamedTuple

NO_REASON = "None"
_ANSWER_SECONDS = 30
# A job that ended in one of these ways was not at fault itself.
_INTERRUPTIONS = {
    "CANCELLED": "was cancelled",
    "PREEMPTED": "had to make way for another job",
    "NODE_FAIL": "lost its machine",
    "BOOT_FAIL": "lost its machine",
}
_ENDINGS = _INTERRUPTIONS | {
    "TIMEOUT": "reached its time limit",
    "DEADLINE": "missed its deadline",
    "OUT_OF_MEMORY": "ran out of memory",
    "FAILED": "failed",
    "COMPLETED": "ended",
}
# Slurm accepts a job that asks for more than any one job may have, and leaves it waiting for ever.
_HOPELESS = re.compile(r"PartitionTimeLimit|PartitionConfig|BadConstraints|Invalid\w+|\w+Max\w+PerJob\w*")


class JobState(NamedTuple):
    name: str
    reason: str = NO_REASON

    @property
    def is_waiting(self) -> bool:
        return self.name == "PENDING"

    @property
    def can_never_start(self) -> bool:
        return self.is_waiting and _HOPELESS.fullmatch(self.reason) is not None

    @property
    def was_interrupted(self) -> bool:
        return self.name in _INTERRUPTIONS

    @property
    def ending(self) -> str | None:
        """How the job ended, in words, if it has."""
        return _ENDINGS.get(self.name)


def job_states(ids: Collection[str]) -> dict[str, JobState]:
    """The state of each job, or of none if Slurm does not answer."""
    command = ["squeue", "--noheader", "--states=all", f"--jobs={','.join(ids)}", "--format=%i|%T|%r"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_ANSWER_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return {}
    if answer.returncode and "Invalid job id" not in answer.stderr:
        return {}
    states = dict.fromkeys(ids, JobState("COMPLETED"))  # Slurm forgets a job some minutes after its end
    for line in answer.stdout.splitlines():
        job_id, name, reason = line.split("|", 2)
        states[job_id] = JobState(name, reason)
    return states
