"""Solving a locked target again, to find the change that mends a fault seen at run time."""

from __future__ import annotations

import contextlib
from functools import cached_property
from pathlib import Path

from cudalock.core.findings import CudalockError, Finding
from cudalock.imports import table
from cudalock.imports.project import read_project
from cudalock.imports.walk import Break
from cudalock.lock.model import DEFAULT_LOCK, LockedTarget
from cudalock.request.model import Options
from cudalock.solve.job import Job, with_remembered_inputs
from cudalock.solve.problem import Problem
from cudalock.solve.problem_builder import state_problem
from cudalock.solve.relax import solve_or_relax
from cudalock.solve.repair.faults import Constraint, Fault, Project, advice_on
from cudalock.solve.repair.imports import ImportCheck
from cudalock.solve.repair.release_dates import Ages
from cudalock.solve.repair.repairer import repair_solution
from cudalock.solve.session import Session
from cudalock.solve.solution import Solution
from cudalock.solve.sources import sources_for
from cudalock.solve.wheels.ordering import current_on


class RuntimeFixes(contextlib.ExitStack):
    """Solved advice for one locked target.

    It runs nobody's code. Without the inputs or the index it has no advice.
    """

    def __init__(self, target: LockedTarget, lock_dir: Path, flags: Options) -> None:
        super().__init__()
        self._target = target
        self._lock_dir = lock_dir
        self._flags = flags

    def advice_on_break(self, found: Break) -> Finding | None:
        """Return a break as the solver would warn of it, with a fix that solves."""
        with contextlib.suppress(CudalockError):
            if (solved := self._solved) and self._has(found.importer, found.provider):
                session, ages = solved
                if fault := ImportCheck(session, ages, self._project).fault_of(found):
                    return fault.warning(*advice_on(session, ages.solution, fault))
        return None

    def advice_on_pair(self, caller: str, callee: str) -> str:
        """Advise the callee's release from when the caller came out, if the locked one is later."""
        with contextlib.suppress(CudalockError):
            if (solved := self._solved) and self._has(caller, callee):
                session, ages = solved
                then = current_on(ages.releases(callee), ages.day(caller))
                if then and then.version < ages.solution.choices[callee].release:
                    bound = Constraint(callee, f"<={then.version}")
                    fault = Fault(reason="", culprit=caller, neighbour=callee, repairs=[bound])
                    _, fix = advice_on(session, ages.solution, fault)
                    return fix and f"{callee} is later than {caller}, which may be why\n{fix}"
        return ""

    def _has(self, *names: str | None) -> bool:
        assert self._solved
        _, ages = self._solved
        return {*ages.solution.choices, table.PYTHON, None}.issuperset(names)

    @cached_property
    def _project(self) -> Project:
        return Project(read_project(self._lock_dir))

    @cached_property
    def _solved(self) -> tuple[Session, Ages] | None:
        if not all((self._lock_dir / path).exists() for path in self._target.inputs):
            return None
        with contextlib.suppress(CudalockError):
            job = Job(inputs=[], lock_path=self._lock_dir / DEFAULT_LOCK, flags=self._flags)
            job, _ = with_remembered_inputs(job, self._target)
            problem = state_problem(job, self._target, []).problem
            _, session, result, _ = solve_or_relax(job, problem, self._project, self._open_session)
            if isinstance(result, Solution):
                return session, Ages(session, repair_solution(session, result, self._project))
        return None

    def _open_session(self, problem: Problem) -> Session:
        session = self.enter_context(Session(sources_for(problem.request, problem.target)))
        self.enter_context(session.without_builds())
        return session
