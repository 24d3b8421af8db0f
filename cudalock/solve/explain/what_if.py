"""Solving a changed problem, to see whether a suggestion is true."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from cudalock.core.findings import Undetermined
from cudalock.cuda import compat, toolkits
from cudalock.cuda.gpus import newest_driver
from cudalock.cuda.target import Target
from cudalock.cuda.values import DriverVersion
from cudalock.solve.compat import releases_for
from cudalock.solve.pipeline import solve
from cudalock.solve.problem import Problem
from cudalock.solve.session import Session
from cudalock.solve.solution import Result, Solution

DRIVER_CODES = ("driver-too-old", "ptx-too-new")
_ROUNDS = 6_000  # a suggestion that takes longer to find is not worth the wait


def try_solving(session: Session, problem: Problem) -> Result:
    """Solve with fewer rounds, without the lock's pins, and without running any package's code."""
    rounds = min(_ROUNDS, problem.rules.max_rounds)
    with session.without_builds():
        return solve(session, problem.without_pins().with_rules(max_rounds=rounds))


def solved(session: Session, problem: Problem) -> Solution | None:
    """Return what `try_solving` finds, if that is a solution."""
    result = try_solving(session, problem)
    return result if isinstance(result, Solution) else None


def solved_with_compat(session: Session, problem: Problem) -> Solution | None:
    """Return the solution under the driver that cuda-compat would give. No channel is asked."""
    releases = releases_for(problem)
    if not releases or any(spec.name == compat.LINE for spec in problem.request.conda):
        return None
    target = compat.with_release(problem.target, releases[0])
    try:
        return solved(session, replace(problem, target=target))
    except Undetermined:
        return None


def newer_drivers(target: Target, code: str) -> Iterator[Target]:
    """Yield the target under each later driver that could cure a finding, oldest first."""
    if target.driver is None:
        return
    last = min(newest_driver(gpu.capability) for gpu in target.gpus)
    for row in toolkits.toolkits():
        is_newer = row.cuda.earliest > target.driver.cuda.earliest
        # From CUDA 11, machine code needs only its major's first driver. PTX needs its own.
        is_a_step = code == "ptx-too-new" or row.cuda.minor == 0 or row.cuda.major == 10
        if is_newer and is_a_step and row.driver.branch <= last.branch:
            driver = toolkits.driver_of(DriverVersion.parse(str(row.driver.branch)))
            yield replace(target, driver=driver)
