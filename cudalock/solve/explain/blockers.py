"""Finding the requirement that keeps a release out of a solution."""

from __future__ import annotations

import enum
from typing import NamedTuple

from cudalock.cuda.families import is_framework
from cudalock.evidence.distribution import Distribution
from cudalock.solve.session import Session
from cudalock.solve.solution import Edge, Need, Solution, describe_edge, describe_need
from cudalock.solve.wheels.candidates import NO_EXTRAS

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
        for n in candidates.dependencies(file, extras)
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
    if candidates.misfit(options[0]) and (misfit := candidates.misfit(options[-1])):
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
    limits = [Edge(limit, None) for limit in candidates.limits_on(need.name)]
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
