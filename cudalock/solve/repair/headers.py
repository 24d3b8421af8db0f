"""Checking that the locked torch has the headers that the sources to be compiled include."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from cudalock.cuda.tables import table
from cudalock.evidence.conda import leading_numbers
from cudalock.evidence.distribution import Distribution
from cudalock.imports.archives import WheelCode
from cudalock.solve.repair.faults import Constraint, Fault
from cudalock.solve.repair.history import History
from cudalock.solve.session import Session
from cudalock.solve.solution import Solution

_MOST_LOOKED_UP = 3


def header_faults(
    session: Session, solution: Solution, of_project: Sequence[Sequence[str]]
) -> Iterator[Fault]:
    """A header counts as missing only if another release of torch is seen to have it."""
    sources = (each for each in solution.choices.values() if not each.file.is_wheel)
    included: list[tuple[str | None, str, str]] = [
        (None, header, place) for header, place in of_project
    ]
    included += [
        (each.name, header, f"{each} ({place})")
        for each in sources
        if each.name not in solution.problem.rules.trusted
        for header, place in each.metadata.torch_headers
    ]
    torch = next((each for each in solution.builds if "torch" in each.python_names), None)
    if not (included and torch):
        return
    # A conda package and a variant have the headers of the plain wheel of their release.
    releases, chosen = (
        session.candidates_of(solution).releases.of("torch"),
        leading_numbers(torch.version),
    )
    wheel = next((each.any_wheel for each in releases if each.version == chosen), None)
    present = _headers(session, wheel) if wheel else frozenset()
    missing = [each for each in included if present and each[1] not in present]
    for culprit, header, place in missing[:_MOST_LOOKED_UP]:
        history = History(releases, partial(_has, session, header))
        if change := history.change(chosen, "", searches=True):
            verb, operator = ("removed", "<") if change.is_removal else ("has only from", ">=")
            clause = f"{change.version} {verb}" if change.is_removal else f"{verb} {change.version}"
            yield Fault(
                reason=f"{place} includes {header}, which torch {clause}",
                culprit=culprit,
                neighbour="torch",
                repairs=[Constraint("torch", f"{operator}{change.version}")],
                advice=_edit(header, place),
            )


def _has(session: Session, header: str, wheel: Distribution) -> bool:
    session.progress(f"looking for {header} in {wheel}")
    return header in _headers(session, wheel)


def _headers(session: Session, wheel: Distribution) -> frozenset[str]:
    code = session.code(wheel)
    return code.headers if isinstance(code, WheelCode) else frozenset()


def _edit(header: str, place: str) -> str:
    instead = table("building")["headers"].get(header)
    return f"in {place}, {instead}" if instead else ""
