"""What may be wrong with a solution, and the changes that could mend it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement

from cudalock.core.findings import Finding, Undetermined
from cudalock.cuda.families import meanings
from cudalock.cuda.values import PythonVersion
from cudalock.imports.project import ProjectUses
from cudalock.imports.walk import Place
from cudalock.request.model import Wanted
from cudalock.solve.pipeline import solve
from cudalock.solve.problem import Problem
from cudalock.solve.session import Session
from cudalock.solve.solution import Solution
from cudalock.solve.targets import allowed_pythons


@dataclass(frozen=True, slots=True)
class Constraint:
    """A constraint to solve again with."""

    name: str
    specifier: str

    def __str__(self) -> str:
        return f"{self.name}{self.specifier}"

    def applied(self, problem: Problem, origin: str) -> Problem:
        line = Wanted(Requirement(str(self)), origin, implied=True)
        return problem.with_request(constraints=(*problem.request.constraints, line))


@dataclass(frozen=True, slots=True)
class Addition:
    """A package to add, with those that it cannot be imported without."""

    name: str
    beside: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " and ".join([self.name, *self.beside])

    def applied(self, problem: Problem, origin: str) -> Problem:
        lines = (Wanted(Requirement(n), origin, implied=True) for n in (self.name, *self.beside))
        return problem.with_request(wanted=(*problem.request.wanted, *lines))


@dataclass(frozen=True, slots=True)
class OlderPython:
    """Only the allowed Pythons before one are to be tried."""

    before: PythonVersion
    name: str = "python"

    def __str__(self) -> str:
        return f"python<{self.before}"

    def applied(self, problem: Problem, origin: str) -> Problem | None:
        allowed = (problem.target.python, *problem.other_pythons)
        older = [each for each in allowed if each.series < self.before.series]
        older.sort(key=lambda each: each.series, reverse=True)
        return problem.with_pythons(older) if older else None


Repair = Constraint | Addition | OlderPython


@dataclass(frozen=True, slots=True, kw_only=True)
class Fault:
    reason: str
    """One sentence, which the lock records."""
    culprit: str | None
    """The package that needs something; None for the project."""
    neighbour: str | None
    """The package that does not give it; None if that is missing."""
    repairs: Sequence[Repair]
    """The best first."""
    code: str | None = "version-skew"
    """That of the warning, should no repair work. None for a bound that may go unmet."""
    place: Place | None = None
    advice: str = ""

    @property
    def origin(self) -> str:
        """What other messages name as the source of a repair."""
        return f"the code of {self.culprit or 'the project'}"

    def warning(self, lines: Sequence[str], fix: str = "") -> Finding:
        where = [f"at {self.place.line}"] if self.place and self.place.package else []
        fixes = fix if fix.startswith(self.advice) else f"{fix}\n{self.advice}".strip()
        return Finding(str(self.code), "warning", "\n".join([self.reason, *where, *lines]), fixes)


def try_change(session: Session, solution: Solution, changed: Problem) -> Solution | None:
    """The solution of a changed problem, unless it has something new to compile."""
    found = solve(session, changed)
    if isinstance(found, Solution) and _compiled(found) <= _compiled(solution):
        return found
    return None


def _compiled(solution: Solution) -> set[str]:
    sources = (each for each in solution.choices.values() if not each.file.is_wheel)
    return {each.name for each in sources if each.metadata.language in ("compiled", "cuda")}


def advice_on(session: Session, solution: Solution, fault: Fault) -> tuple[list[str], str]:
    """Why a fault was left, and a change to the input that mends it, if one solves."""
    for repair in fault.repairs:
        with contextlib.suppress(Undetermined), session.without_builds():
            if fix := _solved_fix(session, solution, fault, repair):
                return [], fix
    if not fault.repairs:
        return [], ""
    if isinstance(addition := fault.repairs[0], Addition):
        name = addition.name
        fix = f"add {name} in a --target of its own, or do without it: --trust {name}"
        is_projects = fault.culprit is None and not solution.problem.preferences.pins
        return ([f"{addition} does not solve with the rest"], fix) if is_projects else ([], "")
    where = "on this GPU" if solution.target.gpus else "here"
    return [f"nothing that meets {fault.repairs[0]} runs {where} with the rest"], ""


def _solved_fix(session: Session, solution: Solution, fault: Fault, repair: Repair) -> str | None:
    """Write the repair into the input, in the place of the user's own bounds on that package."""
    problem = solution.asked
    assert problem
    request = problem.request
    lines = [each for each in (*request.wanted, *request.constraints) if not each.implied]
    own = [each for each in lines if each.is_bounded and repair.name in meanings(each.name)]
    freed = problem.with_request(
        wanted=tuple(each.with_bounds("") if each in own else each for each in request.wanted),
        constraints=tuple(each for each in request.constraints if each not in own),
    )
    if isinstance(repair, OlderPython):
        freed = freed.with_pythons(allowed_pythons(None))
        freed = freed.with_request(options=replace(request.options, python=None))
    changed = repair.applied(freed, fault.origin)
    could_differ = own or isinstance(repair, OlderPython) or problem.preferences.pins
    if not (changed and could_differ and try_change(session, solution, changed)):
        return None
    if own:
        return f"write {repair} in place of {own[0]} ({own[0].origin}), which solves"
    return f"add {repair} to the input, which solves"


@dataclass(frozen=True, slots=True)
class Project:
    uses: ProjectUses = field(default_factory=ProjectUses)
    adds_namesakes: bool = False
    """Whether its import may add a package that no table knows. `init` shows those to the user."""
    torch_headers: Sequence[Sequence[str]] = ()
    """Those that the sources include which it compiles at run time, each with its place."""
