"""Running steps, and telling cudalock about each one as it happens.

Events are JSON lines in a file of their own, so whatever a framework prints cannot disturb them
and a crash loses nothing that came before it.
"""

import importlib
import json
import os
import time
from typing import Any, Dict, List, Optional, Set, Tuple

from .steps import BENCHMARK, DEVICE, NOTHING, Job, Skip, Step
from .system import behave_as_child, loaded_libraries


def main(job_path: str, events_path: str) -> None:
    """Run the steps of a job's probes, and write an event for each."""
    behave_as_child()
    with open(job_path, encoding="utf-8") as stream:
        fields = json.load(stream)
    with open(events_path, "a", encoding="utf-8") as events:

        def emit(event: str, **values: Any) -> None:
            events.write(json.dumps(dict(values, event=event)) + "\n")
            events.flush()

        plan = _plan(fields)
        emit("plan", steps=[[probe, step.name, step.needs] for probe, step in plan])
        job = Job(fields, emit)
        blocked: Dict[str, str] = {}
        seen: Set[str] = set()
        failed = False
        for probe, step in plan:
            reason = blocked.get(probe) or _obstacle(step, job, failed, fields.get("no_gpu", ""))
            reason = reason or (job.excuses.get(probe) if step.needs != NOTHING else None)
            if step.needs == BENCHMARK and not reason:
                _wait_for(fields.get("wait_for"), job)
            status, detail = ("not-run", reason) if reason else _attempt(step, job)
            failed = failed or status == "failed"
            if step.gate and status != "passed" and not reason:
                # The later probes of a process build on the first.
                for name in fields["probes"] if probe == fields["probes"][0] else [probe]:
                    blocked.setdefault(name, f"needs {probe}: {step.name}")
            fresh = sorted(set(loaded_libraries()) - seen)
            seen.update(fresh)
            emit("result", status=status, detail=detail, loaded=fresh)


def _wait_for(path: Optional[str], job: Job) -> None:
    """Wait for a file to exist. cudalock makes this file once no other probe uses the GPU."""
    while path and not os.path.exists(path):
        job.record("waiting")
        time.sleep(0.05)


def _plan(fields: Dict[str, Any]) -> List[Tuple[str, Step]]:
    """Return the steps in the order in which they run.

    Imports first, as in a real program; benchmarks last, and by one framework only.
    """
    steps = [
        (probe, step)
        for probe in fields["probes"]
        for step in _steps_of(probe, fields)
        if fields.get("benchmark") or step.needs != BENCHMARK
    ]
    return sorted(steps, key=lambda pair: _turn(pair[1]))


def _turn(step: Step) -> Tuple[bool, bool]:
    return step.name != "import", step.needs == BENCHMARK


def _steps_of(probe: str, fields: Dict[str, Any]) -> List[Step]:
    """A probe has a list STEPS, or a function `steps` where they depend on the job."""
    module = importlib.import_module(f".{probe}_probe", __package__)
    return list(module.steps(fields) if hasattr(module, "steps") else module.STEPS)


def _obstacle(step: Step, job: Job, failed: bool, no_gpu: str) -> Optional[str]:
    if step.needs == NOTHING or (step.needs == DEVICE and job.device):
        return None
    if job.device != "cuda":
        return no_gpu or "no GPU"
    return "an earlier check failed" if step.needs == BENCHMARK and failed else None


def _attempt(step: Step, job: Job) -> Tuple[str, str]:
    try:
        return "passed", step.run(job)
    except Skip as skip:
        return "not-run", str(skip)
    except (Exception, SystemExit) as error:
        return "failed", _describe(error)


def _describe(error: BaseException) -> str:
    """The error and what led to it: frameworks wrap the loader's message in their own advice."""
    texts: List[str] = []
    cause: Optional[BaseException] = error
    while cause is not None and len(texts) < 4:
        kind = type(cause).__name__
        text = str(cause).strip()[:4000]
        texts.append(text if kind == "Failure" else f"{kind}: {text}")
        cause = cause.__cause__ or cause.__context__
    return "\n".join(texts)
