"""Running one cudalock command on each GPU node, through srun."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import secrets
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

from cudalock.commands.cluster.sinfo import RESERVED, Node
from cudalock.commands.cluster.srun_errors import TIMED_OUT, read_failure
from cudalock.system.process import own_command

# At once; each is a process on the login node and a job in the queue.
_MOST_JOBS = 100
_POLL_SECONDS = 0.05
# These would make srun start a step of the caller's own job, send its output elsewhere, keep
# scancel from our jobs, or hide the node's GPUs.
_INHERITED = re.compile(
    r"SLURM_(?!CONF|CLUSTERS|ACCOUNT|QOS|RESERVATION|WCKEY)|SRUN_(OUTPUT|ERROR)|SCANCEL_"
    r"|CUDA_VISIBLE_DEVICES"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class SlurmOptions:
    partition: str = ""
    """Empty for all partitions."""
    account: str | None = None
    gres: str | None = None
    minutes: int = 10
    wait: int = 60
    """Seconds that a job may stay in the queue."""
    more: Sequence[str] = ()

    @property
    def has_reservation(self) -> bool:
        """Do the jobs name a reservation? srun takes `--reservation` cut down to `--rese`."""
        named = any(flag.startswith("--rese") for flag in self.more)
        return named or bool(os.environ.get("SLURM_RESERVATION"))


@dataclass(frozen=True, slots=True)
class Answer:
    node: str
    result: dict[str, Any] | None = None
    """The command's JSON; None if the node was not reached."""
    status: int = 0
    problem: str = ""
    fix: str = ""
    """What to do about the problem, if that is known."""


def ask_nodes(
    nodes: Sequence[Node],
    arguments: Sequence[str],
    options: SlurmOptions,
    *,
    all_gpus: bool,
    on_answer: Callable[[Answer], None] = lambda answer: None,
) -> tuple[list[Answer], bool]:
    """An answer for every node, and whether an interrupt cut it short. No job is left behind."""
    answers = {}
    for node in nodes:
        if obstacle := node.obstacle(has_reservation=options.has_reservation):
            fix = "see `sinfo --list-reasons` for nodes that are out of service"
            if obstacle in RESERVED:
                fix = "name the reservation with --srun-option=--reservation=NAME"
            answers[node.name] = Answer(node.name, problem=obstacle, fix=fix)
    waiting = [node for node in reversed(nodes) if node.name not in answers]
    job_name, running = f"cudalock-{secrets.token_hex(4)}", list[_Job]()
    interrupted = False
    try:
        with _terminations_as_interrupts():
            while waiting or running:
                while waiting and len(running) < _MOST_JOBS:
                    node = waiting.pop()
                    gres = options.gres or f"gpu:{node.gpus if all_gpus else 1}"
                    running.append(_Job(node, job_name, gres, arguments, options))
                time.sleep(_POLL_SECONDS)
                for job in list(running):
                    if answer := job.poll():
                        answers[answer.node] = answer
                        running.remove(job)
                        on_answer(answer)
    except KeyboardInterrupt:
        interrupted = True
    finally:
        for job in running:
            job.process.terminate()
        cancel = ["scancel", f"--name={job_name}"]
        subprocess.run(cancel, env=_environment(), capture_output=True, timeout=120)
        for job in running:
            job.close()
    return [answers.get(n.name, Answer(n.name, problem="cancelled")) for n in nodes], interrupted


class _Job:
    """The command on one node. It goes to each of the node's partitions until one takes it."""

    def __init__(
        self, node: Node, name: str, gres: str, arguments: Sequence[str], options: SlurmOptions
    ) -> None:
        self._node = node.name
        self._untried = list(node.partitions)
        self._refusals: dict[str, list[str]] = {}  # reason -> partitions
        self._seconds = options.wait + 60 * options.minutes
        settings = {
            "nodelist": node.name,
            "nodes": 1,
            "ntasks": 1,
            "gres": gres,
            "time": options.minutes,
            "immediate": options.wait,  # or a job for a busy node would queue for ever
            "account": options.account,
        }
        flags = [f"--{key}={value}" for key, value in settings.items() if value]
        flags += [*options.more, f"--job-name={name}"]
        self._arguments = [*flags, *own_command("cudalock.cli"), *arguments]
        self._submit()

    def _submit(self) -> None:
        self._partition = self._untried.pop(0)
        self._output, self._errors = (tempfile.TemporaryFile() for _ in range(2))  # noqa: SIM115
        self._deadline = time.monotonic() + self._seconds
        self.process = subprocess.Popen(
            ["srun", f"--partition={self._partition}", *self._arguments],
            env=_environment(),
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._errors,
            start_new_session=True,  # srun would take Ctrl-C as a request for its status
        )

    def poll(self) -> Answer | None:
        """The node's answer, or None if there is none yet."""
        status = self.process.poll()
        if status is None and time.monotonic() < self._deadline:
            return None
        output, errors = _text(self._output), _text(self._errors)
        self.close()
        # A site's prolog may print before the command does.
        with contextlib.suppress(ValueError):
            start = f"\n{output}".index('\n{\n  "')
            return Answer(self._node, json.JSONDecoder().raw_decode(output[start:])[0], status or 0)
        # Without their names, nodes that fail alike share a row.
        errors = re.sub(rf"\b{re.escape(self._node)}\b", "NODE", errors)
        failure = TIMED_OUT if status is None else read_failure(errors, status)
        if not failure.refused:
            return Answer(self._node, problem=failure.reason, fix=failure.fix)
        self._refusals.setdefault(failure.reason, []).append(self._partition)
        if self._untried:
            self._submit()
            return None
        problem = "; ".join(
            f"refused in partition {', '.join(partitions)}: {reason}"
            for reason, partitions in self._refusals.items()
        )
        return Answer(self._node, problem=problem, fix=failure.fix)

    def close(self) -> None:
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        self.process.kill()
        self.process.wait()
        self._output.close()
        self._errors.close()


def parse_minutes(text: str) -> int:
    """Slurm's minutes, minutes:seconds or hours:minutes:seconds. Raises ValueError."""
    numbers = [int(each) for each in text.split(":")]
    hours, minutes, seconds = {1: [0, *numbers, 0], 2: [0, *numbers]}.get(len(numbers), numbers)
    if (total := math.ceil(60 * hours + minutes + seconds / 60)) < 1:
        raise ValueError("it has to be positive")
    return total


@contextlib.contextmanager
def _terminations_as_interrupts() -> Iterator[None]:
    """A closed terminal must not leave jobs in the queue either."""
    numbers = (signal.SIGTERM, signal.SIGHUP)
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _environment() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if not _INHERITED.match(key)}


def _text(stream: IO[bytes]) -> str:
    stream.seek(0)
    return stream.read().decode(errors="replace")
