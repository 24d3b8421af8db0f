"""Why a job gave no answer, from what srun printed.

srun has one exit status for all of these. The texts are those of Slurm's slurm_errno.c.
"""

from __future__ import annotations

import re
from typing import NamedTuple

_NO_ALLOCATION = "Unable to allocate resources: "
_BUSY = (
    "Requested nodes are busy",
    "Immediate execution impossible",
    "Job can not start immediately",
    "Requested reservation is in use",
)
# srun prints one of these and queues the job all the same. When its wait is over, it says "busy".
_BLOCKED_BY_PARTITION = (
    "Requested partition configuration not available now",
    "Requested node configuration is not available",
    "Partition in DOWN state",
)
_BLOCKED_IN_ANY_PARTITION = (
    "Required node not available",
    "Requested reservation not usable now",
    "Job is in held state",
)
_LONGEST_REASON = 200


class Failure(NamedTuple):
    reason: str
    fix: str = ""
    refused: bool = False
    """Waiting does not help, but another partition may take the job."""


TIMED_OUT = Failure("no answer within the time limit", "give the jobs a longer --time")
_QUEUED = Failure("still queued", "try again later, or with a longer --wait")
_CHANGE_THE_JOB = "a job may need another --account, --gres, --time or --srun-option"


def read_failure(errors: str, status: int) -> Failure:
    """Explain an srun that ended with this status and this on stderr."""
    if "TIME LIMIT" in errors:
        return TIMED_OUT
    lines = [line for line in errors.splitlines() if line.strip()]
    if _NO_ALLOCATION in errors:
        return _not_allocated(lines)
    if re.search(r"Job allocation [0-9]+ has been revoked", errors):
        return Failure("the job was cancelled", "try again later")
    telling = [line for line in lines if not re.search(r"task 0: Exit|job [0-9]+ ", line)]
    if not telling:
        return Failure(f"srun ended with status {status}")
    return Failure(telling[-1][:_LONGEST_REASON])


def _not_allocated(lines: list[str]) -> Failure:
    messages = [re.sub(rf"^srun: (error: )?({_NO_ALLOCATION})?", "", line) for line in lines]
    for message in messages:
        if message.startswith(_BLOCKED_BY_PARTITION):
            return Failure(message, _CHANGE_THE_JOB, refused=True)
        if message.startswith(_BLOCKED_IN_ANY_PARTITION):
            return Failure(message, "see `sinfo --list-reasons` and `sinfo --reservation`")
    if any(message.startswith(_BUSY) for message in messages):
        return _QUEUED
    # A site's own rules are explained in the lines before Slurm's.
    return Failure("; ".join(messages)[:_LONGEST_REASON], _CHANGE_THE_JOB, refused=True)
