"""Which package chooses first, and which gives way when two cannot both have their best release."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterable, Sequence
from datetime import date

from cudalock.cuda.families import is_framework
from cudalock.evidence.distribution import Distribution
from cudalock.solve.wheels.candidates import Candidates

# A package slides this far to leave a higher one alone. Further back lie releases that suit it
# only because they are older than the trouble, such as a numba that has no bound on NumPy.
_MOST_STEPS = 25
_MOST_DAYS = 365
_MOST_TURNS = 6  # times that a package gives way, so that a cycle ends


class Standing(enum.IntEnum):
    """How much a package's own choice counts. The first counts most."""

    UPGRADED = 0
    HELD_FRAMEWORK = 1
    """It is pinned, or is to stay near a version."""
    HELD = 2
    REQUESTED = 3
    FRAMEWORK = 4
    COMES_ALONG = 5


class Precedence:
    """Packages choose in the order of their standing, and otherwise in the order met."""

    def __init__(self, candidates: Candidates) -> None:
        self._preferences = candidates.problem.preferences
        cuda = candidates.problem.request.cuda
        self._requested = {need.name for need in candidates.needs.roots if need.wanted is not cuda}
        self._met: dict[str, int] = {}
        self._turns: dict[str, int] = {}

    def meet(self, name: str) -> None:
        """Note a package, if this is the first time that it is needed."""
        self._met.setdefault(name, len(self._met))

    def place(self, name: str) -> tuple[int, int, int]:
        """A sort key. A package that has given way waits until those that need it have chosen."""
        return self._turns.get(name, 0), self._standing(name), self._met[name]

    def overrules(
        self, best: Distribution, others: Sequence[str], later: Iterable[tuple[Distribution, bool]]
    ) -> bool:
        """Decide whether other packages' choices are undone, so that this one gets its best file.

        A package that needs another knows better than that one, unless the other stands higher and
        a release nearby leaves it alone. `later` has the next files, each with whether it does.
        """
        own = self._standing(best.name)
        highest = min(map(self._standing, others))
        turn = self._turns.get(best.name, 0) + 1
        if turn > _MOST_TURNS or any(self._turns.get(name, 0) >= _MOST_TURNS for name in others):
            return False
        if highest < own and (highest <= Standing.HELD_FRAMEWORK or _slides(best, later)):
            return False
        for name in others:
            self._turns[name] = max(turn, self._turns.get(name, 0) + 1)
        return True

    def _standing(self, name: str) -> Standing:
        preferences = self._preferences
        if name in preferences.upgrade:
            return Standing.UPGRADED
        if name in preferences.pins or name in preferences.nearest:
            return Standing.HELD_FRAMEWORK if is_framework(name) else Standing.HELD
        if name in self._requested:
            return Standing.REQUESTED
        return Standing.FRAMEWORK if is_framework(name) else Standing.COMES_ALONG


def _slides(best: Distribution, later: Iterable[tuple[Distribution, bool]]) -> bool:
    """Tell whether a release near the best one leaves the other packages alone."""
    for file, serves in itertools.islice(later, _MOST_STEPS):
        if _days_between(file, best) > _MOST_DAYS:
            return False
        if serves:
            return file.file.is_wheel or not best.file.is_wheel
    return False


def _days_between(one: Distribution, other: Distribution) -> int:
    """Return the days between two uploads; 0 where the index gives no dates."""
    try:
        first = date.fromisoformat((one.file.uploaded or "")[:10])
        second = date.fromisoformat((other.file.uploaded or "")[:10])
    except ValueError:
        return 0
    return abs((second - first).days)
