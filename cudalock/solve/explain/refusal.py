"""From a failure to the refusal that the user sees: its cause, and the fixes that were solved."""

from __future__ import annotations

import contextlib
from collections import Counter
from dataclasses import replace

from cudalock.core.findings import CudalockError, Finding, Refused, Undetermined
from cudalock.cuda.fit import USE_WSL
from cudalock.solve.explain.diagnosis import Diagnosis
from cudalock.solve.explain.remedies import Remedies
from cudalock.solve.explain.what_if import DRIVER_CODES, newer_drivers, try_solving
from cudalock.solve.explain.wheels import diagnose_wheels
from cudalock.solve.lines import Line
from cudalock.solve.problem import Problem
from cudalock.solve.session import Session
from cudalock.solve.solution import Failure

_BEYOND_RELAXING = ("hash-mismatch", "source-build", "build-failed")


def explain_refusal(
    session: Session, problem: Problem, failure: Failure, as_wheels: Problem | None = None
) -> CudalockError:
    """`as_wheels` is the same request under `--from wheels`, where that means anything."""
    if failure.gave_up:
        return Undetermined(_gave_up(failure))
    session.progress("looking for the cause")
    diagnosis = true_cause(session, problem, failure)
    fixes = []
    if not (failure.finding or problem.request.options.relax):
        session.progress("looking for a fix")
        fixes = Remedies(session, problem, failure, diagnosis).find(as_wheels)
    # A rule's own advice is general, and a solved fix takes its place. conda's is about channels.
    if diagnosis.finding.fix and (failure.in_conda or not fixes):
        fixes.append(diagnosis.finding.fix)
    elif fixes == [USE_WSL] and diagnosis.finding.fix not in ("", USE_WSL):
        fixes.insert(0, diagnosis.finding.fix)
    if _could_relax(problem) and diagnosis.finding.code not in _BEYOND_RELAXING:
        fixes.append(f"`{problem.command} --relax` looks for the smallest change to the pins")
    return Refused(replace(diagnosis.finding, fix="\n".join(fixes)), *failure.findings)


def true_cause(session: Session, problem: Problem, failure: Failure) -> Diagnosis:
    """The driver is blamed only if a newer one solves. Otherwise what fails there is the cause."""
    found = diagnose(session, failure)
    newer = list(newer_drivers(problem.target, found.finding.code))
    if found.finding.code in DRIVER_CODES and newer:
        with contextlib.suppress(Undetermined):  # as when offline: what is known stands
            there = try_solving(session, replace(problem, target=newer[-1]))
            if isinstance(there, Failure) and not (there.gave_up or there.finding):
                return diagnose(session, there)
    return found


def diagnose(session: Session, failure: Failure) -> Diagnosis:
    if failure.finding:
        return Diagnosis(failure.finding)
    if failure.in_conda:
        from cudalock.solve.explain.conda import diagnose_conda

        return diagnose_conda(session.conda(failure.problem), failure)
    return diagnose_wheels(session, failure)


def _could_relax(problem: Problem) -> bool:
    request = problem.request
    lines: list[Line] = [*request.wanted, *request.constraints, *request.conda]
    if request.cuda:
        lines.append(request.cuda)
    has_bounds = any(line.is_bounded for line in lines) or bool(request.options.exclude_newer)
    return has_bounds and not request.options.relax


def _gave_up(failure: Failure) -> Finding:
    edges = (edge for conflict in failure.conflicts for edge in conflict)
    busiest = Counter(edge.parent.name for edge in edges if edge.parent).most_common(3)
    rounds = failure.problem.rules.max_rounds
    fix = f"narrow the search with bounds on {', '.join(name for name, _ in busiest)}"
    message = f"gave up after {rounds} rounds; a solution may still exist"
    return Finding("solver-gave-up", "error", message, fix if busiest else "")
