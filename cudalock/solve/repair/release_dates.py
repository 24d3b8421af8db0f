"""How old the releases in a solution are."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date
from functools import cached_property

from cudalock.cuda.families import is_framework
from cudalock.imports.table import is_foundation, is_timeless
from cudalock.solve.session import Session
from cudalock.solve.solution import Solution
from cudalock.solve.wheels.ordering import can_be_dated, current_on, series_of
from cudalock.solve.wheels.releases import Release

# A release counts as old after this many days: if the user's bound holds it, if anything else
# does, and if it is the last of its package.
_WHEN_BOUNDED = 180
_WHEN_HELD = 540
_WHEN_LAST = 365
_WHEN_OUTRUN = 90  # and if a dependency has begun a new series since


class Ages:
    def __init__(self, session: Session, solution: Solution) -> None:
        self.solution = solution
        self._releases = session.candidates_of(solution).releases
        cutoff = solution.problem.request.options.exclude_newer
        self._today = cutoff.date() if cutoff else date.today()

    def releases(self, name: str) -> list[Release]:
        return self._releases.of(name)

    def day(self, name: str) -> str:
        """When the chosen release came out. Empty if that is not known."""
        choice = self.solution.choices[name]
        # PyTorch's indexes give no dates, so a variant has that of the plain release.
        same = (each for each in self.releases(name) if each.version == choice.release)
        return next((each.day for each in same), "")

    def days_old(self, name: str) -> int | None:
        try:
            return (self._today - date.fromisoformat(self.day(name))).days
        except ValueError:
            return None

    def is_recent(self, name: str) -> bool:
        days = self.days_old(name)
        return days is not None and days < _WHEN_LAST

    def is_superseded(self, name: str) -> bool:
        finals = (each for each in self.releases(name) if not each.version.is_prerelease)
        newest = next((each for each in finals if not each.version.local), None)
        return newest is not None and newest.version > self.solution.choices[name].release

    def is_outrun(self, name: str) -> bool:
        """Has one of its dependencies begun a new series that its makers cannot have tried?"""
        if (self.days_old(name) or 0) < _WHEN_OUTRUN:
            return False
        day = self.day(name)
        return any(self.is_later_series(each, day) for each in self.dependencies(name))

    def is_later_series(self, name: str, day: str) -> bool:
        """Is the chosen release of a later series than the one that was current on a day?"""
        choice, problem = self.solution.choices[name], self.solution.problem
        if not can_be_dated(name) or self.day(name) <= day:
            return False
        then = current_on(self.releases(name), day)
        return then is not None and series_of(then.version, problem) < series_of(
            choice.version, problem
        )

    def dependencies(self, name: str) -> list[str]:
        """Those that it declares."""
        needs = (need for need in self.solution.choices[name].needs if not need.demand)
        return sorted({need.name for need in needs} & self.solution.choices.keys() - {name})

    @cached_property
    def requested(self) -> list[str]:
        roots = (need for need in self.solution.roots if need.wanted and not need.wanted.implied)
        return sorted({need.name for need in roots} & set(self.solution.requested.values()))

    @cached_property
    def old(self) -> list[str]:
        """The requested packages and frameworks that are pinned or held to an old release."""
        return list(self._old())

    @property
    def is_current(self) -> bool:
        """Does nothing date the request?"""
        dating = (name for name in self.old if not is_foundation(name))
        return not (self.solution.problem.preferences.as_of or any(dating))

    def _old(self) -> Iterator[str]:
        solution = self.solution
        for name in sorted({*self.requested, *filter(is_framework, solution.choices)}):
            days = self.days_old(name)
            if days is None or days < _WHEN_BOUNDED or is_timeless(name):
                continue
            asked = [edge.need for edge in solution.edges[name] if edge.parent is None]
            limits = [
                c for c in solution.problem.request.constraints if c.name == name and not c.implied
            ]
            clauses = [c for need in asked for c in need.specifier]
            clauses += [c for limit in limits for c in limit.requirement.specifier]
            is_capped = any(each.operator not in (">", ">=", "!=") for each in clauses)
            is_bounded = is_capped or name in solution.problem.preferences.nearest
            if self.is_superseded(name):
                if is_bounded or days >= _WHEN_HELD or name in solution.problem.preferences.days:
                    yield name
            elif days >= _WHEN_LAST and any(need.is_pin for need in asked):
                yield name
