"""Saying which wheels are not the newest, why, and what would lift them."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from cudalock.core.findings import Finding, Undetermined
from cudalock.cuda import compat
from cudalock.cuda.families import family_of, is_framework, torch_index_leader
from cudalock.evidence.distribution import Distribution
from cudalock.request.sources import torch_index_root
from cudalock.solve.explain.what_if import DRIVER_CODES, newer_drivers, solved, solved_with_compat
from cudalock.solve.problem import Problem
from cudalock.solve.session import Session
from cudalock.solve.solution import (
    Choice,
    Edge,
    Need,
    ReleaseId,
    Solution,
    describe_edge,
    describe_need,
)
from cudalock.solve.torch_indexes import could_gain
from cudalock.solve.wheels.candidates import ANCIENT_YEARS
from cudalock.solve.wheels.needs import NO_EXTRAS
from cudalock.solve.wheels.ordering import public_version, toolkit_of
from cudalock.solve.wheels.releases import Release
from cudalock.solve.wheels.resolver import newer_releases


class HeldBack:
    """`problem` is the one that was stated, before it was completed."""

    def __init__(self, session: Session, problem: Problem, solution: Solution) -> None:
        self._session, self._problem, self._solution = session, problem, solution
        self._candidates = session.candidates_of(solution)

    def findings(self) -> Iterator[Finding]:
        """One for each requested package, framework and GPU library that was held back."""
        solution, cuda = self._solution, self._solution.problem.request.cuda
        for name, choice in solution.choices.items():
            edges, family = solution.edges[name], family_of(name)
            asked = (e for e in edges if e.parent is None and e.need.wanted is not cuda)
            is_prominent = is_framework(name) or not all(map(_is_implied, asked))
            if is_prominent:
                newer = self._newer(name)
            elif family and family.role != "bindings":
                newer = self._kept_out_by_the_gpu(name)
            else:
                continue
            if not newer or name in solution.reasons:  # mending has its own notes
                continue
            if reason := self._known_reason(name, _next(newer)):
                lines = [
                    reason,
                    *self._further(newer),
                    *(self._lifts(name) if is_prominent else ()),
                ]
                yield _finding(choice, newer[0], "\n".join(lines))

    def why_not_newer(self, name: str) -> str:
        """Why the next release was not taken; empty for the newest. Cheap reasons come first."""
        solution, newer = self._solution, self._newer(name)
        edges = solution.edges[name]
        if not newer:
            return self._users_bound(name)
        if name in solution.reasons:
            return solution.reasons[name]
        for edge in edges:
            if edge.parent and not edge.need.allows(_next(newer).version):
                return describe_need(edge.parent, edge.need)
        if name in solution.problem.preferences.days or solution.problem.request.options.as_of:
            return str(preference_for(solution, name))
        pin = solution.problem.preferences.kept_pin(name)
        if reason := self._known_reason(name, _next(newer)):
            return reason
        return (pin.held_back or "an earlier solve pinned it") if pin else ""

    def _known_reason(self, name: str, release: Release) -> str | None:
        """A release that is not locked and cannot be read costs only the note."""
        with contextlib.suppress(Undetermined):
            return self._why_not(name, release)
        return None

    def _newer(self, name: str) -> list[Release]:
        solution = self._solution
        return newer_releases(self._candidates, solution.choices[name], solution.edges[name])

    def _kept_out_by_the_gpu(self, name: str) -> list[Release]:
        """A library is news only where the GPU, and no package, held it back."""
        needs = [edge.need for edge in self._solution.edges[name]]
        newer = [r for r in self._newer(name) if all(need.allows(r.version) for need in needs)]
        is_misfit = newer and newer[-1].files and self._candidates.misfits.of(newer[-1].files[0])
        return newer if is_misfit else []

    def _users_bound(self, name: str) -> str:
        chosen = self._solution.choices[name].version
        finals = (r for r in self._candidates.releases.of(name) if not r.version.is_prerelease)
        newest = next((public_version(r) for r in finals if r.yanked is None), chosen)
        for need in (edge.need for edge in self._solution.edges[name]):
            if need.wanted and newest > chosen and not need.allows(newest):
                who = need.wanted.origin if need.wanted.implied else "the input"
                return f"{who} asks for {need.wanted}"
        return ""

    def _why_not(self, name: str, release: Release, above: tuple[str, ...] = ()) -> str | None:
        """Why a newer release was not taken; None if only the existing lock kept it out.

        `above` are the packages whose reasons led here.
        """
        solution, candidates, label = self._solution, self._candidates, f"{name} {release.version}"
        if release.obstacle:
            return f"{label} {release.obstacle.text}"
        file, anchor = release.files[0], solution.combination.line.anchor
        if misfit := candidates.misfits.of(file):
            by_line = solution.why_line and misfit == candidates.misfits.other_line(file)
            return f"{misfit.headline}: {solution.why_line}" if by_line else misfit.headline
        for edge in solution.edges[name]:
            if (
                edge.parent
                and edge.parent.name not in above
                and not candidates.meets(file, [edge.need])
            ):
                return self._capped_by(edge.parent, edge.need, file, above)
        for limit in candidates.needs.limits_on(name):
            if limit.wanted and not limit.allows(release.version):
                return f"{limit.wanted.origin} constrains it to {limit}"
        cuda = toolkit_of(name, release.version)
        if cuda and cuda.latest > anchor.latest:
            return f"{label} is from CUDA {cuda}; libraries are kept near {anchor}"
        if problem := candidates.unusable(file):
            return f"{label} {problem}"
        if solution.keeps_pin(name):
            return None
        if preference := preference_for(solution, name):
            return preference
        blocker = blocking_need(self._session, solution, file)
        if blocker is None:
            return f"{label} needs packages that conflict with the others"
        return blocker.sentence

    def _capped_by(
        self, parent: ReleaseId, need: Need, file: Distribution, above: tuple[str, ...]
    ) -> str:
        """A parent that is itself held back is not the end of the reason."""
        sentence, newer = describe_need(parent, need), self._newer(parent.name)
        if not newer or len(above) >= DEEPEST:
            return sentence
        blocker = blocking_need(self._session, self._solution, file)
        if blocker and blocker.is_final:
            return blocker.sentence
        further = self._why_not(parent.name, _next(newer), (*above, file.name))
        return f"{sentence}; {further}" if further else sentence

    def _further(self, newer: list[Release]) -> Iterator[str]:
        """Another Python or glibc is no cure if what it would open up does not fit the GPU."""
        installable = [release.files[0] for release in newer if release.files]
        if not (_next(newer).obstacle and installable):
            return
        if misfit := self._candidates.misfits.of(installable[-1]):
            yield misfit.headline

    def _lifts(self, name: str) -> Iterator[str]:
        """What would give a newer release. Where the driver would not, what holds it even then."""
        chosen = self._solution.choices[name]
        written = next((k for k, v in self._solution.requested.items() if v == name), name)
        in_vain = None
        for driver, solution in self._with_newer_drivers:
            theirs = solution.choices.get(solution.requested.get(written, name))
            if theirs and theirs.release > chosen.release:
                how = ", with --upgrade" if self._solution.keeps_pin(name) else ""
                yield f"driver {driver} gives {theirs.name} {theirs.release}{how}"
                break
            if theirs and self._waits_for_a_driver(name):
                there = HeldBack(self._session, self._problem, solution)
                newer = there._newer(theirs.name)
                reason = newer and there._why_not(theirs.name, _next(newer))
                in_vain = f"driver {driver} would not lift it: {reason}" if reason else None
        else:
            yield from filter(None, [in_vain])
        if self._with_compat:
            lifted = self._with_compat
            theirs = lifted.choices.get(lifted.requested.get(written, name))
            if theirs and theirs.release > chosen.release:
                gain = f"the line `cuda-compat` gives {theirs.name} {theirs.release}"
                yield f"{gain} on this driver, with no root, under {compat.LICENCE}"
        is_off = torch_index_root(self._problem.request.options) is None
        if is_off and name == torch_index_leader() and could_gain(self._session, self._solution):
            yield "PyTorch's own indexes are off; they may have a newer build that fits"

    def _waits_for_a_driver(self, name: str) -> bool:
        files = _next(self._newer(name)).files
        misfit = self._candidates.misfits.of(files[0]) if files else None
        return misfit is not None and misfit.code in DRIVER_CODES

    @cached_property
    def _with_compat(self) -> Solution | None:
        problem = self._problem
        if self._solution.problem.own_driver or not self._candidates.misfits.met_old_driver:
            return None
        return solved_with_compat(self._session, problem)

    @cached_property
    def _with_newer_drivers(self) -> list[tuple[str, Solution]]:
        """The solutions under later drivers, where a build was passed over for this one's sake."""
        found = []
        if not self._candidates.misfits.met_old_driver:
            return []
        for target in newer_drivers(self._problem.target, "driver-too-old"):
            with contextlib.suppress(Undetermined):
                solution = solved(self._session, replace(self._problem, target=target))
                if solution and target.driver:
                    found.append((str(target.driver.version), solution))
        return found


def added_for(solution: Solution, name: str) -> str | None:
    """Why a package is there, if only a rule asks for it."""
    edges = solution.edges[name]
    if all(map(_is_implied, edges)) and not solution.choices[name].origin:
        return describe_edge(edges[0])
    if edges[0].parent and all(edge.need.demand for edge in edges):
        return describe_need(edges[0].parent, edges[0].need)
    return None


def _is_implied(edge: Edge) -> bool:
    return bool(edge.need.wanted and edge.need.wanted.implied)


def _next(newer: list[Release]) -> Release:
    """The oldest of these, as the main index has it."""
    return min(newer, key=lambda release: release.version)


def _finding(choice: Choice, newest: Release, reason: str) -> Finding:
    then = (choice.file.uploaded or "")[:4]
    now = next((each.file.uploaded or "" for each in (*newest.files, newest.sdist) if each), "")[:4]
    # Solvable can mean ancient: a first release that happens to declare no requirements.
    years = int(now) - int(then) if then.isdigit() and now.isdigit() else 0
    if years < ANCIENT_YEARS or family_of(choice.name):
        return Finding(
            "held-back", "note", f"{choice} is not the newest ({newest.version.public})\n{reason}"
        )
    message = f"{choice} is from {then}, {years} years behind {newest.version}\n{reason}"
    fix = (
        f"if it is too old for you, ask for {choice.name}>{choice.version} to see what would change"
    )
    return Finding("held-back", "warning", message, fix)


DEEPEST = 4  # packages that a reason is followed through


class Cause(enum.IntEnum):
    """How far a need is from being the plain reason that a release is kept out."""

    CANNOT_BE_MET = 0
    AGAINST_THE_USER = 1
    AGAINST_A_PACKAGE = 2
    ANOTHER_IS_CHOSEN = 3


class Blocker(NamedTuple):
    cause: Cause
    need: Need
    sentence: str
    depth: int = 0
    """How many packages lie between the release and that need."""

    @property
    def is_final(self) -> bool:
        """No other choice of packages would remove it."""
        return self.cause <= Cause.AGAINST_THE_USER


def blocking_need(
    session: Session, solution: Solution, file: Distribution, above: tuple[str, ...] = ()
) -> Blocker | None:
    """The requirement that most plainly keeps a release out. `above` are those that led to it."""
    candidates = session.candidates_of(solution)
    all_extras = {NO_EXTRAS, *(edge.need.extras for edge in solution.edges.get(file.name, ()))}
    needs = (
        n
        for extras in sorted(all_extras, key=sorted)
        for n in candidates.needs.dependencies(file, extras)
    )
    found = (_unmet(session, solution, file, need, (*above, file.name)) for need in needs)
    return min(filter(None, found), key=lambda each: (each.cause, each.depth), default=None)


def _unmet(
    session: Session, solution: Solution, file: Distribution, need: Need, above: tuple[str, ...]
) -> Blocker | None:
    candidates, present = session.candidates_of(solution), solution.choices.get(need.name)
    is_met = present and candidates.meets(session.file_of(solution, present), [need])
    if is_met or need.name in above:
        return None
    sentence, options = describe_need(file, need), candidates.files(need.name, [need])
    if not options:
        conda = solution.combination.supplied.supplier(need.name)
        ending = f"and conda has {conda}" if conda else "which has no build for this target"
        return Blocker(Cause.CANNOT_BE_MET, need, f"{sentence}, {ending}")
    if candidates.misfits.of(options[0]) and (misfit := candidates.misfits.of(options[-1])):
        return Blocker(Cause.CANNOT_BE_MET, need, f"{sentence}; {misfit.headline}")
    if problem := candidates.unusable(options[0]):
        return Blocker(Cause.CANNOT_BE_MET, need, f"{sentence}, and {options[0]} {problem}")
    against = _opposing_edge(session, solution, need, above)
    if against and against.parent is None:
        return Blocker(Cause.AGAINST_THE_USER, need, f"{sentence}, but {describe_edge(against)}")
    # That another release is chosen is no reason yet: it may be this very package that holds it.
    further = None
    if present and len(above) < DEEPEST:
        nearest = options[-1] if options[-1].version > present.version else options[0]
        further = blocking_need(session, solution, nearest, above)
    if further:
        further = further._replace(
            sentence=f"{sentence}; {further.sentence}", depth=further.depth + 1
        )
    if further and further.is_final:
        return further
    if against:
        return Blocker(Cause.AGAINST_A_PACKAGE, need, f"{sentence}, but {describe_edge(against)}")
    if present is None:
        return None
    if solution.keeps_pin(need.name):
        return Blocker(Cause.ANOTHER_IS_CHOSEN, need, f"{sentence}, and the lock keeps {present}")
    if preference := preference_for(solution, need.name):
        return Blocker(Cause.ANOTHER_IS_CHOSEN, need, f"{sentence}; {preference}")
    if further:
        return further._replace(cause=Cause.ANOTHER_IS_CHOSEN)
    if any(edge.parent is None for edge in solution.edges[need.name]) or is_framework(need.name):
        return Blocker(Cause.ANOTHER_IS_CHOSEN, need, f"{sentence}, and {present} is preferred")
    return None


def _opposing_edge(
    session: Session, solution: Solution, need: Need, above: tuple[str, ...]
) -> Edge | None:
    """Another requirement on the same package that cannot hold with a need, the user's first."""
    candidates = session.candidates_of(solution)
    limits = [Edge(limit, None) for limit in candidates.needs.limits_on(need.name)]
    for edge in sorted([*solution.edges.get(need.name, ()), *limits], key=lambda e: bool(e.parent)):
        is_other = edge.parent is None or edge.parent.name not in above
        if is_other and not candidates.files(need.name, [need, edge.need]):
            return edge
    return None


def preference_for(solution: Solution, name: str) -> str | None:
    """What keeps a package where it is, although nothing requires that."""
    preferences, choice = solution.problem.preferences, solution.choices[name]
    if nearest := preferences.nearest.get(name):
        return f"{name} is kept near {nearest.version}, which the input asks for"
    if name in preferences.preferred and choice.release in preferences.preferred[name]:
        return f"{choice} is kept as the lock has it elsewhere"
    if day := preferences.days.get(name):
        return f"{name} is kept near {day}, the day of an older release that it goes with"
    return f"{name} is kept near {preferences.as_of}" if preferences.as_of else None
