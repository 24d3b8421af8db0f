"""Checking that the locked torch has the headers that the sources to be compiled include."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from cudalock.cuda.building import building_table
from cudalock.evidence.conda import leading_numbers
from cudalock.evidence.distribution import Distribution
from cudalock.imports.archives import WheelCode
from cudalock.solve.repair.faults import Constraint, Fault, Review
from cudalock.solve.repair.history import History
from cudalock.solve.session import Session

_MOST_LOOKED_UP = 3


class _Include(NamedTuple):
    package: str | None
    """None for the project."""
    header: str
    place: str


def header_faults(review: Review) -> Iterator[Fault]:
    """Find included headers that the locked torch lacks, and that another release of it has."""
    session = review.session
    includes = list(_includes(review))
    torch = review.solution.build_of("torch")
    if not (includes and torch):
        return
    # A conda package and a variant have the headers of the plain wheel of their release.
    releases = review.ages.releases("torch")
    chosen = leading_numbers(torch.version)
    wheel = next((release.any_wheel for release in releases if release.version == chosen), None)
    present = _headers(session, wheel) if wheel else frozenset()
    if not present:
        return
    missing = [include for include in includes if include.header not in present]
    for package, header, place in missing[:_MOST_LOOKED_UP]:
        history = History(releases, partial(_has, session, header))
        change = history.change(chosen, "", searches=True)
        if change is None:
            continue
        if change.is_removal:
            reason = f"{place} includes {header}, which torch {change.version} removed"
            repair = Constraint("torch", f"<{change.version}")
        else:
            reason = f"{place} includes {header}, which torch has only from {change.version}"
            repair = Constraint("torch", f">={change.version}")
        edit = _edit(header, place)
        yield Fault(
            reason=reason, culprit=package, neighbour="torch", repairs=[repair], advice=edit
        )


def _includes(review: Review) -> Iterator[_Include]:
    for header, place in review.project.torch_headers:
        yield _Include(None, header, place)
    for choice in review.solution.choices.values():
        if not choice.file.is_wheel and choice.name not in review.solution.problem.rules.trusted:
            for header, place in choice.metadata.torch_headers:
                yield _Include(choice.name, header, f"{choice} ({place})")


def _has(session: Session, header: str, wheel: Distribution) -> bool:
    session.progress(f"looking for {header} in {wheel}")
    return header in _headers(session, wheel)


def _headers(session: Session, wheel: Distribution) -> frozenset[str]:
    code = session.code(wheel)
    return code.headers if isinstance(code, WheelCode) else frozenset()


def _edit(header: str, place: str) -> str:
    instead = building_table().headers.get(header)
    return f"in {place}, {instead}" if instead else ""
