"""`solve`: the one function that says whether a problem solves.

"It does not solve" is a returned Failure. "That could not be found out" is a raised Undetermined,
which `explain/` may catch, only to leave out a fix or a note. The only sources that the search goes
on without, with a warning, are PyTorch's indexes and other makers' hosts.
"""

from __future__ import annotations

from dataclasses import replace

from cudalock.core.findings import Refused
from cudalock.cuda.families import is_framework
from cudalock.solve.audit import fatal_flaws
from cudalock.solve.completion import complete, prepare, with_late_toolchain, with_ptxas
from cudalock.solve.problem import Problem
from cudalock.solve.session import Session
from cudalock.solve.solution import Failure, Result, Solution
from cudalock.solve.torch_indexes import search_with_variants
from cudalock.solve.vendor_wheels import with_pinned_vendor_wheels, with_vendor_wheels


def solve(session: Session, problem: Problem) -> Result:
    """Find a complete solution, and add the compilers that it can use, where those solve too."""
    prepared = prepare(session, problem)
    pinned = with_pinned_vendor_wheels(session, prepared)
    result = _completed(session, pinned) if pinned else None
    if not isinstance(result, Solution):
        result = _completed(session, prepared)
    if isinstance(result, Failure):
        return result
    for with_compiler in (with_late_toolchain, with_ptxas):
        if wider := with_compiler(result):
            found = _completed(session, wider)
            if isinstance(found, Solution) and not _steps_back(result, found):
                result = replace(found, why_line=result.why_line)
    return replace(result, asked=problem)


def _steps_back(before: Solution, after: Solution) -> bool:
    prominent = {*before.requested.values(), *filter(is_framework, before.choices)}
    both = prominent & before.choices.keys() & after.choices.keys()
    return any(after.choices[name].release < before.choices[name].release for name in both)


def _completed(session: Session, problem: Problem) -> Result:
    """Search, audit what was found, and search again with whatever that turns out to lack."""
    while True:
        result = with_vendor_wheels(session, search_with_variants(session, problem))
        problem = result.problem
        if isinstance(result, Failure):
            return result
        combination, findings = result.combination, result.findings
        if fatal_flaws(session, result):
            return Failure(
                problem=problem, combination=combination, rejected=result, findings=findings
            )
        try:
            completed = complete(session, result)
        except Refused as refusal:  # a source package would not tell its requirements
            return Failure(problem=problem, combination=combination, finding=refusal.findings[0])
        if completed is None:
            return result
        problem = completed
