"""The problems that are tried for a target: the request as written, then what --relax allows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from cudalock.core.findings import Finding
from cudalock.cuda.conda import is_old_channel
from cudalock.cuda.tables import table
from cudalock.lock.model import LockedPackage, LockedTarget
from cudalock.request.model import Request
from cudalock.solve.explain.refusal import true_cause
from cudalock.solve.input_lines import broken_lines
from cudalock.solve.job import Job
from cudalock.solve.loose_pins import relax, with_wheels
from cudalock.solve.pipeline import solve
from cudalock.solve.preferences import holding_frameworks
from cudalock.solve.problem import Problem
from cudalock.solve.problem_builder import without_old_channels
from cudalock.solve.repair.faults import Project
from cudalock.solve.repair.headers import header_faults
from cudalock.solve.session import Session
from cudalock.solve.solution import Failure, Result, Solution
from cudalock.solve.targets import allowed_pythons


class Attempt(NamedTuple):
    problem: Problem
    """Before any of its bounds were relaxed."""
    session: Session
    result: Result
    is_relaxed: bool


class Attempts:
    def __init__(
        self, open_session: Callable[[Problem], Session], others: Sequence[LockedTarget]
    ) -> None:
        """`others` are the lock's other targets, whose frameworks are tried first."""
        self._open_session, self._others = open_session, others

    def best(self, job: Job, problem: Problem, project: Project) -> Attempt:
        """The first that solves, or else the first of all."""
        if not problem.request.options.relax:
            return self.solve_or_relax(problem)
        failures = []
        for each in _by_channels(job, problem):
            attempt = self.solve_or_relax(each)
            if isinstance(attempt.result, Solution):
                return self._with_locked_nvcc(attempt, attempt.result, project)
            failures.append(attempt)
        return failures[0]

    def solve_or_relax(self, problem: Problem) -> Attempt:
        session, options = self._open_session(problem), problem.request.options
        shared = holding_frameworks(problem, self._others)
        result = solve(session, shared) if shared else None
        if not isinstance(result, Solution):
            result = solve(session, problem)
        is_relaxed = False
        if isinstance(result, Failure) and options.relax and not result.gave_up:
            code = true_cause(session, problem, result).finding.code
            undated = _undated(problem)
            if undated is not problem:
                session = self._open_session(undated)
            session.progress("relaxing the pins")
            result, is_relaxed = relax(session, undated, result, code), True
        if isinstance(result, Solution) and options.relax and options.as_of:
            before, result = result, with_wheels(session, result)
            is_relaxed = is_relaxed or result is not before
        return Attempt(problem, session, result, is_relaxed)

    def _with_locked_nvcc(self, first: Attempt, solution: Solution, project: Project) -> Attempt:
        """Move to the nearest later CUDA that has an nvcc to lock, if one is wanted and missing.

        It stays where there is none, or where that CUDA's torch lacks more of the needed headers.
        """
        if not _lacks_nvcc(solution):
            return first
        lacking = len(list(header_faults(first.session, solution, project.torch_headers)))
        for major in range(
            solution.combination.line.major + 1, table("building")["conda-from"] + 1
        ):
            message = f"--relax moves to CUDA {major}, since no nvcc {solution.cuda} can be locked"
            notes = (Finding("relaxed", "note", message), *first.problem.request.notes)
            moved = first.problem.with_rules(oldest_cuda=major).with_request(notes=notes)
            later = self.solve_or_relax(moved)
            if isinstance(later.result, Solution) and not _lacks_nvcc(later.result):
                faults = list(header_faults(later.session, later.result, project.torch_headers))
                return first if len(faults) > lacking else later
        return first


def _by_channels(job: Job, problem: Problem) -> list[Problem]:
    """The input's own channels come first, unless wheels replace them or the lock has left them."""
    moved = without_old_channels(job, problem)
    pins = problem.preferences.conda_pins
    locked = problem.previous.conda_layer if problem.previous and pins else []
    if locked:
        has_left = not any(map(_is_from_old_channel, locked))
    else:
        has_left = problem.request.options.ecosystem == "wheels"
    return [*moved, problem] if has_left else [problem, *moved]


def _is_from_old_channel(package: LockedPackage) -> bool:
    name = package.conda.channel if package.conda else None
    return is_old_channel(name or str(package.url or package.path).rsplit("/", 2)[0])


def _lacks_nvcc(solution: Solution) -> bool:
    """Is a compiler wanted and not locked? A lock that has done without one keeps its pins."""
    toolchain = solution.problem.toolchain
    return toolchain is not None and toolchain.nvcc == "host" and not solution.keeps_pin("torch")


def _undated(problem: Problem) -> Problem:
    """With --exclude-newer as a preference, and no longer a rule."""
    options = problem.request.options
    if options.exclude_newer is None:
        return problem
    problem = problem.with_preferences(as_of=f"{options.exclude_newer:%Y-%m-%d}")
    return problem.with_request(options=replace(options, exclude_newer=None))


def relaxed_finding(request: Request, solution: Solution) -> Finding:
    """Each change is a line that starts with the requirement that it broke."""
    lines = [*_settings(request, solution)]
    lines += [f"{line} -> {now or 'left out'}" for line, now in broken_lines(request, solution)]
    lines += _lifted_date(request, solution)
    count = "1 change" if len(lines) == 1 else f"{len(lines)} changes"
    headline = f"the request cannot run as written, so it was solved with {count}"
    return Finding("relaxed", "note", "\n".join([f"{headline}; the input is untouched", *lines]))


def _settings(request: Request, solution: Solution) -> Iterator[str]:
    python, cuda = solution.combination.python, solution.cuda
    if python.series not in [each.series for each in allowed_pythons(request.options.python)]:
        yield f"python{request.options.python} -> {python.major}.{python.minor}"
    if request.cuda and cuda and str(cuda) not in request.cuda.requirement.specifier:
        yield f"{request.cuda} -> {cuda}"


def _lifted_date(request: Request, solution: Solution) -> Iterator[str]:
    if request.options.exclude_newer is None:
        return
    day, choices = f"{request.options.exclude_newer:%Y-%m-%d}", sorted(solution.choices.items())
    if later := [name for name, each in choices if (each.file.uploaded or "")[:10] > day]:
        yield f"--exclude-newer {day} -> lifted for {', '.join(later)}"
    if solution.conda:
        yield f"--exclude-newer {day} -> lifted for the conda packages"
