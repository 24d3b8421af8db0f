"""Choosing the environment's Python."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from datetime import date

from packaging.specifiers import SpecifierSet

from cudalock.core.findings import bad_input
from cudalock.cuda.values import PythonVersion
from cudalock.solve.tags import full_version

_OLDEST_MINOR = 6
_OLDEST_CHOSEN = 7  # no torch for 3.6 runs on a GPU from after 2020
# The newest stable Python when this was written. Packages with wheels for the next one appear
# before it does, so the index cannot tell.
_NEWEST_MINOR = max(15, sys.version_info.minor)


def allowed_pythons(
    specifier: SpecifierSet | None, locked: PythonVersion | None = None, day: date | None = None
) -> list[PythonVersion]:
    """In order of preference: the lock's, the one running cudalock, then the newest.

    For code of some `day`, the lock's is followed by the one in use then, and by later ones.
    """
    specifier = specifier or SpecifierSet()
    series = [PythonVersion(3, minor) for minor in range(_NEWEST_MINOR, _OLDEST_MINOR - 1, -1)]
    for clause in specifier:
        numbers = clause.version.removesuffix(".*")
        if clause.operator == "==" and numbers.replace(".", "").isdigit() and "." in numbers:
            major, minor, *patch = map(int, numbers.split("."))
            named = PythonVersion(major, minor, next(iter(patch), None))
            series = (
                [named]
                if named.major == 3 and _OLDEST_MINOR <= named.minor <= _NEWEST_MINOR + 2
                else []
            )
    allowed = [python for python in series if _admits(specifier, python)]
    if not allowed:
        known = f"3.{_OLDEST_MINOR} to 3.{_NEWEST_MINOR}"
        raise bad_input(f"python{specifier} matches no Python from {known}")
    preferred = [locked.series if locked else None]
    if day:
        usual = _usual_minor(day)
        allowed.sort(key=lambda each: (each.minor < usual, abs(each.minor - usual)))
    else:
        preferred.append(sys.version_info[:2])
    return sorted(allowed, key=lambda python: [python.series != each for each in preferred])


def in_use_since(python: PythonVersion) -> date:
    """A year after it came out, by when packages and build tools support it."""
    return _released(python.minor + 1)


def _released(minor: int) -> date:
    """About when a Python 3 came out. Since 3.8 that has been each October."""
    return date(2011 + minor, 10, 15)


def _usual_minor(day: date) -> int:
    """The newest Python that had been out for a year, by when packages have wheels for it."""
    minors = range(_OLDEST_CHOSEN, _NEWEST_MINOR + 1)
    return max((each for each in minors if _released(each + 1) <= day), default=_OLDEST_CHOSEN)


def _admits(specifier: SpecifierSet, python: PythonVersion) -> bool:
    """`<=3.11` is meant to include 3.11.9."""
    return specifier.contains(full_version(python)) or specifier.contains(str(python))


def other_pythons(allowed: Sequence[PythonVersion]) -> list[PythonVersion]:
    """Those that are not allowed: nearest to the first that is, and a later before an earlier."""
    minor, series = allowed[0].minor, [each.series for each in allowed]
    others = [each for each in allowed_pythons(None) if each.series not in series]
    return sorted(others, key=lambda each: (abs(each.minor - minor), -each.minor))
