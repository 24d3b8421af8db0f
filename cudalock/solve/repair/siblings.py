"""Keeping packages that are released together, such as PyQt6 and PyQt6-Qt6, on one release.

Their makers test only equal releases, but often declare no more than a lower bound, or nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import date

from packaging.version import Version

from cudalock.cuda.families import family_of
from cudalock.solve.repair.faults import Constraint, Fault, Review
from cudalock.solve.repair.release_dates import Ages
from cudalock.solve.solution import Choice
from cudalock.solve.wheels.releases import Release

_MOST_DAYS_APART = 30


def sibling_faults(review: Review) -> Iterator[Fault]:
    """Find each package that is ahead of a requested one with which it is released in step."""
    ages = review.ages
    choices = review.solution.choices
    for name in ages.requested:
        leader = choices[name]
        for _, other in sorted(choices.items()):
            is_ahead = _minor_of(other.version) > _minor_of(leader.version)
            if is_ahead and _are_siblings(ages, leader, other):
                bound = Constraint(other.name, f"=={leader.version.major}.{leader.version.minor}.*")
                yield Fault(
                    reason=f"{other.name} is released in step with {leader}, so it needs {bound}",
                    culprit=name,
                    neighbour=other.name,
                    repairs=[bound],
                    code=None,
                )


def _are_siblings(ages: Ages, one: Choice, other: Choice) -> bool:
    """Do their names begin alike, and did both begin both chosen minor series at about one time?

    GPU packages are left to their own rules.
    """
    if one.name.partition("-")[0] != other.name.partition("-")[0]:
        return False
    if family_of(other.name):
        return False
    for version in (one.version, other.version):
        first = _beginning(ages.releases(one.name), version)
        second = _beginning(ages.releases(other.name), version)
        if not (first and second) or abs((first - second).days) > _MOST_DAYS_APART:
            return False
    return True


def _beginning(releases: Sequence[Release], version: Version) -> date | None:
    """Return the day of the first final release in a version's minor series, if there is one."""
    days = [
        release.day
        for release in releases
        if _minor_of(release.version) == _minor_of(version) and not release.version.is_prerelease
    ]
    try:
        return date.fromisoformat(min(days))
    except ValueError:
        return None


def _minor_of(version: Version) -> tuple[int, int]:
    return version.major, version.minor
