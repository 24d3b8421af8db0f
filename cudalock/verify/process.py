"""Running probes in child processes that may crash or hang, alone or side by side."""

from __future__ import annotations

import contextlib
import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from cudalock.system import children
from cudalock.verify.probes.steps import NOTHING
from cudalock.verify.report import Status

LAUNCHER = Path(__file__).parent / "probes" / "launch.py"
_POLL_SECONDS = 0.01
_OUTPUT_BYTES = 2000
_MOST_AT_ONCE = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class StepResult:
    """How one step of a probe ended."""

    probe: str
    step: str
    status: Status
    detail: str
    needs: str = NOTHING
    death: Literal["crash", "timeout"] | None = None
    loaded: tuple[str, ...] = ()
    """The shared libraries that the process first loaded during this step."""
    facts: tuple[Mapping[str, Any], ...] = ()

    @property
    def name(self) -> str:
        """The name of its check."""
        return f"{self.probe}: {self.step}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Runner:
    """Starts probes under one Python. The time limit is for each step."""

    python: Path
    env: Mapping[str, str]
    time_limit: float
    write_bytecode: bool = False
    folder: Path | None = None
    """The working folder, if not cudalock's own."""
    stop: threading.Event = field(default_factory=threading.Event)
    """Ends the process from another thread."""

    def run(
        self,
        probes: Sequence[str],
        job: Mapping[str, Any],
        on_result: Callable[[StepResult], None] | None = None,
    ) -> list[StepResult]:
        """Run probes in one process, and return a result for every step, even if it dies."""
        results = []
        with tempfile.TemporaryDirectory(
            "", "cudalock-probe-", ignore_cleanup_errors=True
        ) as scratch:
            job_file = Path(scratch, "job.json")
            job_file.write_text(json.dumps({**job, "probes": list(probes)}))
            with contextlib.closing(self._results(probes[0], job_file)) as stream:
                for result in stream:
                    results.append(result)
                    if on_result:
                        on_result(result)
        return results

    def _results(self, first: str, job_file: Path) -> Generator[StepResult]:
        # -I hides the working folder, PYTHONPATH and the user's site-packages, any of which could
        # stand in for a missing package. Unlike -S, it leaves the environment's .pth hooks on.
        flags = "-I" if self.write_bytecode else "-IB"
        command = [str(self.python.absolute()), flags, str(LAUNCHER)]
        events = job_file.with_name("events.jsonl")
        events.touch()
        log = job_file.with_name("output.txt")
        with events.open("rb", buffering=0) as stream, log.open("wb") as output:
            try:
                child = subprocess.Popen(
                    [*command, str(job_file), str(events)],
                    env=self.env,
                    cwd=self.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                detail = f"{self.python} cannot be started: {error.strerror}"
                yield StepResult(probe=first, step="start", status="failed", detail=detail)
                return
            with children.as_group(child):
                yield from self._follow(first, child, stream, log)

    def _follow(
        self, first: str, child: subprocess.Popen[bytes], stream: IO[bytes], log: Path
    ) -> Iterator[StepResult]:
        pending = [(first, "start", NOTHING)]
        facts: list[Mapping[str, Any]] = []
        for event in _events(child, stream, self.time_limit, self.stop):
            if event["event"] == "plan":
                pending = [tuple(step) for step in event["steps"]]
            elif event["event"] == "result":
                probe, step, needs = pending.pop(0)
                yield StepResult(
                    probe=probe,
                    step=step,
                    needs=needs,
                    status=event["status"],
                    detail=event["detail"],
                    loaded=tuple(event["loaded"]),
                    facts=tuple(facts),
                )
                facts = []
            elif event["event"] != "waiting":
                facts.append(event)
        status = child.poll()
        if status == 0 and not pending:
            return
        probe, step, needs = pending.pop(0) if pending else (first, "exit", NOTHING)
        how = f"gave no answer in {self.time_limit:g} s"
        if status is not None:
            how = children.describe_ending(status)
        yield StepResult(
            probe=probe,
            step=step,
            needs=needs,
            status="failed",
            detail=f"{how}\n{_last_lines(log)}".strip(),
            death="timeout" if status is None else "crash",
        )
        reason = f"the process ended at {probe}: {step}"
        for probe, step, needs in pending:
            yield StepResult(probe=probe, step=step, needs=needs, status="not-run", detail=reason)


def _events(
    child: subprocess.Popen[bytes], stream: IO[bytes], time_limit: float, stop: threading.Event
) -> Iterator[dict[str, Any]]:
    """Yield events until the child ends, or stays silent for the time limit."""
    buffer = b""
    deadline = time.monotonic() + time_limit
    while time.monotonic() < deadline and not stop.is_set():
        has_ended = child.poll() is not None
        *lines, buffer = (buffer + stream.read()).split(b"\n")
        for line in lines:
            yield json.loads(line)
            deadline = time.monotonic() + time_limit
        if has_ended:
            return
        time.sleep(_POLL_SECONDS)


def _last_lines(log: Path) -> str:
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - _OUTPUT_BYTES))
        tail = stream.read(_OUTPUT_BYTES)
    return "\n".join(tail.decode(errors="replace").strip().splitlines()[-4:])


class _Started(NamedTuple):
    results: Future[list[StepResult]]
    has_benchmark: bool
    uses_gpu_much: bool


class Batch:
    """Probe processes that run side by side, and whose results are taken later."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_MOST_AT_ONCE)
        self._stop = threading.Event()
        self._started: dict[tuple[str, ...], _Started] = {}
        self._go: Path | None = None

    def __enter__(self) -> Batch:
        return self

    def __exit__(self, *error: object) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)

    @property
    def is_used(self) -> bool:
        """Whether any process was started."""
        return bool(self._started)

    def start(
        self, runner: Runner, probes: Sequence[str], job: Mapping[str, Any], scratch: Path
    ) -> None:
        """Start a process. Its benchmark waits until `finish` has seen the others' work end."""
        self._go = scratch / "go"
        job = {**job, "wait_for": str(self._go)}
        results = self._pool.submit(replace(runner, stop=self._stop).run, probes, job)
        self._started[tuple(probes)] = _Started(
            results,
            has_benchmark=bool(job.get("benchmark")),
            uses_gpu_much="inductor" not in probes,
        )

    def finish(self) -> None:
        """Wait for the work that would disturb the benchmark, and then for the rest."""
        processes = self._started.values()
        rivals = [other for other in processes if other.uses_gpu_much and not other.has_benchmark]
        wait([rival.results for rival in rivals])
        if self._go:
            self._go.touch()
        wait([process.results for process in processes])

    def results(self, probes: Sequence[str], job: Mapping[str, Any]) -> list[StepResult] | None:
        """Return the results of probes that were started, or None if they have to run alone.

        That is so after a failure too, since a GPU may take only one process at a time.
        """
        started = self._started.get(tuple(probes))
        if started is None or started.has_benchmark != bool(job.get("benchmark")):
            return None
        results = started.results.result()
        has_failed = any(step.status == "failed" and step.death != "timeout" for step in results)
        return None if has_failed else results
