"""Finding the releases of a package that have a name."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from packaging.version import Version

from cudalock.evidence.distribution import Distribution
from cudalock.solve.wheels.ordering import current_on
from cudalock.solve.wheels.releases import Release


class Change(NamedTuple):
    """The release that removed a name, or that added it."""

    version: Version
    is_removal: bool


class History:
    def __init__(self, releases: Sequence[Release], has: Callable[[Distribution], bool]) -> None:
        """`releases` come newest first. Those without a wheel would have to be read whole."""
        self._wheel_has = has
        plain = (r for r in releases if not (r.version.is_prerelease or r.version.local))
        self._releases = [each for each in plain if each.any_wheel]

    def change(self, lacking: Version, day: str, *, searches: bool) -> Change | None:
        """The change that lies between a release that lacks the name and one that has it.

        The release of `day` is asked first. Others are, if there is none or the caller `searches`.
        """
        releases = self._releases
        own = next((n for n, each in enumerate(releases) if each.version <= lacking), len(releases))
        for number in self._probes(own, day, searches=searches):
            if not self._has(releases[number]):
                continue
            if number > own:
                first = bisect_left(releases, True, own, number, key=self._has)
                if releases[first].version == lacking:
                    return None  # its code has the name, so something else keeps it away
                return Change(releases[first - 1].version if first > own else lacking, True)
            first = bisect_left(releases, True, number, own, key=lambda r: not self._has(r))
            return Change(releases[first - 1].version, False)
        return None

    def _probes(self, own: int, day: str, *, searches: bool) -> Iterator[int]:
        """The release of the day, the newest, and then ever longer steps back."""
        then, last = current_on(self._releases, day), len(self._releases) - 1
        if then:
            yield self._releases.index(then)
        if then and not searches:
            return
        if own > 0:
            yield 0
        for step in (1, 2, 3, 5, 8, 13, 21, 34, 44, 55, 70, 89):
            if own + step < last:
                yield own + step
        if own < last:
            yield last

    def _has(self, release: Release) -> bool:
        assert release.any_wheel
        return self._wheel_has(release.any_wheel)
