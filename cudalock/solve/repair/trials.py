"""Solving a problem again with one change, and advice that was solved in that way."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from cudalock.core.findings import Undetermined
from cudalock.cuda.families import meanings
from cudalock.solve.pipeline import solve
from cudalock.solve.problem import Problem
from cudalock.solve.pythons import allowed_pythons
from cudalock.solve.repair.faults import Addition, Fault, OlderPython, Repair
from cudalock.solve.session import Session
from cudalock.solve.solution import Solution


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
