"""`mend`: solve again with each repair, until nothing that can be mended is left."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cudalock.core.findings import Finding
from cudalock.cuda.families import family_of, meanings
from cudalock.imports.gaps import partly_checked
from cudalock.imports.table import likely_providers
from cudalock.imports.walk import Place
from cudalock.solve.repair.bounds import bound_faults
from cudalock.solve.repair.duplicate_modules import duplicate_module_faults
from cudalock.solve.repair.faults import (
    Addition,
    Constraint,
    Fault,
    OlderPython,
    Project,
    Repair,
    advice_on,
    try_change,
)
from cudalock.solve.repair.headers import header_faults
from cudalock.solve.repair.imports import ImportCheck
from cudalock.solve.repair.neighbours import (
    Anchor,
    anchors,
    held_by_time,
    is_out_of_time,
    neighbours_note,
)
from cudalock.solve.repair.release_dates import Ages
from cudalock.solve.session import Session
from cudalock.solve.solution import Solution

_MOST_ROUNDS = 12
_MOST_DATINGS = 4  # each goes one level further down the tree
_MOST_WARNINGS = 8


def repair_solution(session: Session, solution: Solution, project: Project) -> Solution:
    """It never fails: what cannot be mended becomes a warning among the solution's findings."""
    return _Mending(session, solution, project).run()


class _Mending:
    def __init__(self, session: Session, solution: Solution, project: Project) -> None:
        self._session, self._project = session, project
        self._first = self._solution = solution
        self._dated: dict[str, Anchor] = {}
        self._made: list[tuple[Fault, Repair]] = []
        self._tried: set[str] = set()

    def run(self) -> Solution:
        for round_ in range(_MOST_ROUNDS + 1):
            self._date_neighbours()
            ages = Ages(self._session, self._solution)
            faults = [
                *bound_faults(self._session, ages),
                *duplicate_module_faults(self._session, ages),
            ]
            # Most broken imports go with the bounds, and looking for each one's releases costs.
            if round_ < _MOST_ROUNDS and self._repair(faults):
                continue
            check = ImportCheck(self._session, ages, self._project)
            faults += check.faults()
            faults += header_faults(self._session, self._solution, self._project.torch_headers)
            if round_ == _MOST_ROUNDS or not self._repair(faults):
                break
        trusted = self._solution.problem.rules.trusted
        left = [fault for fault in faults if fault.code and fault.culprit not in trusted]
        solution = self._explained(ages, left)
        gaps = [*self._project.uses.gaps, *partly_checked(check.unfinished)]
        return replace(solution, findings=(*solution.findings, *gaps))

    def _date_neighbours(self) -> None:
        for _ in range(_MOST_DATINGS):
            ages, asked = Ages(self._session, self._solution), self._solution.asked
            assert asked
            chosen = set(map(str, self._solution.choices.values()))
            standing = {name: each for name, each in self._dated.items() if each.release in chosen}
            new = {name: each for name, each in anchors(ages).items() if name not in standing}
            if not any(is_out_of_time(ages, name, each.day) for name, each in new.items()):
                return
            self._session.progress("choosing releases of the same time")
            self._dated |= new
            days = {name: each.day for name, each in self._dated.items()}
            found = try_change(self._session, self._solution, asked.with_preferences(days=days))
            self._solution = found or self._solution

    def _repair(self, faults: Sequence[Fault]) -> bool:
        """Try each new fault's repairs. False if the solution stays as it is."""
        before = self._solution
        for fault in faults:
            if fault.reason in self._tried or _has_moved(fault, before, self._solution):
                continue
            self._tried.add(fault.reason)
            for repair in fault.repairs:
                if found := self._try(fault, repair):
                    self._solution = found
                    self._made.append((fault, repair))
                    break
        return self._solution is not before

    def _try(self, fault: Fault, repair: Repair) -> Solution | None:
        solution = self._solution
        assert solution.asked
        changed = repair.applied(solution.asked, fault.origin)
        if changed is None or _is_locked_so(fault, repair, solution):
            return None
        self._session.progress(f"trying {repair}")
        found = try_change(self._session, solution, changed)
        if found and fault.code is None and _holds_others_back(fault, solution, found):
            return None
        return found

    def _explained(self, ages: Ages, left: Sequence[Fault]) -> Solution:
        solution, notes = self._solution, []
        additions: dict[str, str] = {}
        is_dated = solution.problem.request.options.as_of is not None
        reasons = {} if is_dated else held_by_time(ages, self._first, self._dated)
        for fault, repair in self._made:
            choice = solution.choices.get(repair.name)
            if isinstance(repair, Addition):
                additions |= dict.fromkeys([repair.name, *repair.beside], fault.reason)
                notes.append(Finding("input-changed", "note", f"{repair} is added\n{fault.reason}"))
            elif choice or isinstance(repair, OlderPython):
                reasons[repair.name] = fault.reason
                chosen = choice or f"Python {solution.combination.python}"
                is_floor = (
                    isinstance(repair, Constraint)
                    and repair.specifier.startswith(">=")
                    and "<" not in repair.specifier
                )
                headline = f"{chosen} is taken" if is_floor else f"{chosen} is not the newest"
                message = f"{headline}\n{fault.reason}"
                notes.append(Finding("held-back", "note", message))
        repaired = {repair.name for _, repair in self._made}
        dated = {name: each for name, each in self._dated.items() if name not in repaired}
        notes += filter(None, [neighbours_note(ages, self._first, dated)])
        uses = (place.use.dotted for place in self._project.uses.third_party)
        imported = (name for each in uses for name in likely_providers(each))
        return replace(
            solution,
            findings=(*solution.findings, *self._warnings(left), *notes),
            reasons=reasons,
            additions=additions,
            unprovided=tuple(_unprovided(left)),
            trusted_imports=solution.problem.rules.trusted.intersection(imported),
        )

    def _warnings(self, faults: Sequence[Fault]) -> Iterator[Finding]:
        """One for each pair of packages, and for each missing package."""
        pairs: dict[object, list[Fault]] = {}
        for fault in faults:
            pairs.setdefault((fault.culprit, fault.neighbour or fault.reason), []).append(fault)
        groups = list(pairs.values())
        for first, *others in groups[:_MOST_WARNINGS]:
            lines, fix = advice_on(self._session, self._solution, first)
            edits = dict.fromkeys(filter(None, (each.advice for each in (first, *others))))
            whole = replace(first, advice="\n".join(list(edits)[:_MOST_WARNINGS]))
            yield whole.warning([*(each.reason for each in others[:3]), *lines], fix)
        if reasons := [first.reason for first, *_ in groups[_MOST_WARNINGS:]]:
            # Each fix above cost some solves, so these get none.
            yield Finding("version-skew", "warning", "\n".join(["more may fail:", *reasons]))


def _unprovided(faults: Sequence[Fault]) -> Iterator[Place]:
    for fault in faults:
        if fault.place and fault.culprit is None and fault.neighbour is None:
            yield fault.place


def _has_moved(fault: Fault, before: Solution, now: Solution) -> bool:
    """An earlier repair may have mended this fault too. The next round will tell."""
    if fault.neighbour is None:
        return any(
            each.name in now.choices.keys() - before.choices.keys() for each in fault.repairs
        )
    names = filter(None, (fault.culprit, fault.neighbour))
    return before.combination.python != now.combination.python or any(
        str(before.choices.get(name)) != str(now.choices.get(name)) for name in names
    )


def _is_locked_so(fault: Fault, repair: Repair, solution: Solution) -> bool:
    """A fault that an existing lock already has is warned of, and moves none of its pins."""
    preferences = solution.problem.preferences
    was_added = isinstance(repair, Addition) and preferences.pins.keys() & meanings(repair.name)
    if not preferences.pins or was_added:
        return False
    names = solution.choices.keys() & {str(fault.culprit), str(fault.neighbour)}
    return all(map(solution.keeps_pin, names))


def _holds_others_back(fault: Fault, before: Solution, after: Solution) -> bool:
    """An extra's bound is not worth an older release of anything else that was asked for."""
    others = set(before.requested.values()) - {fault.culprit, fault.neighbour}
    # A framework's companions have to move with it.
    if family_of(str(fault.neighbour)):
        others = {name for name in others if not family_of(name)}
    others &= before.choices.keys() & after.choices.keys()
    moved_back = any(after.choices[name].release < before.choices[name].release for name in others)
    return moved_back or after.combination.python != before.combination.python
