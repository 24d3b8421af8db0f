"""Finding the releases of a package that have a name."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

from packaging.version import Version

from cudalock.diagnosis.imports import NameChange
from cudalock.evidence.distribution import Distribution
from cudalock.solve.wheels.ordering import current_on
from cudalock.solve.wheels.releases import Release


class History:
    """A package's releases, in which a name is looked for by bisection."""

    def __init__(self, releases: Sequence[Release], has: Callable[[Distribution], bool]) -> None:
        """`releases` come newest first. Those without a wheel would have to be read whole."""
        self._wheel_has = has
        self._releases = [
            release
            for release in releases
            if release.any_wheel and not (release.version.is_prerelease or release.version.local)
        ]

    def change(self, lacking: Version, day: str, *, searches: bool) -> NameChange | None:
        """Return the change between a release that lacks the name and one that has it.

        The release of `day` is asked first. Others are, if there is none or the caller `searches`.
        """
        releases = self._releases
        own = bisect_left(releases, True, key=lambda release: release.version <= lacking)
        for number in self._probes(own, day, searches=searches):
            if not self._has(releases[number]):
                continue
            if number > own:
                first = bisect_left(releases, True, own, number, key=self._has)
                if releases[first].version == lacking:
                    return None  # its code has the name, so something else keeps it away
                removed_in = releases[first - 1].version if first > own else lacking
                return NameChange(removed_in, is_removal=True)
            first = bisect_left(releases, True, number, own, key=self._lacks)
            return NameChange(releases[first - 1].version, is_removal=False)
        return None

    def _probes(self, own: int, day: str, *, searches: bool) -> Iterator[int]:
        """Yield the positions to ask: that of the day, the newest, then ever longer steps back."""
        then = current_on(self._releases, day)
        last = len(self._releases) - 1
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

    def _lacks(self, release: Release) -> bool:
        return not self._has(release)
