"""What may be wrong with a solution, and the changes that could mend it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement

from cudalock.core.findings import Finding
from cudalock.cuda.values import PythonVersion
from cudalock.imports.walk import Place
from cudalock.request.model import Wanted
from cudalock.solve.problem import Problem


@dataclass(frozen=True, slots=True)
class Bound:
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


Repair = Bound | Addition | OlderPython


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
