"""Sets of a project's files as the bits of an integer, which makes the resolver's algebra cheap.

Releases are numbered from the newest. Release `n` has two positions: `2n` for its best file, and
`2n + 1` for its source where that is a last resort. A negative integer is a complement.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence

from packaging.specifiers import Specifier
from packaging.version import Version

EVERYTHING = -1


def of_releases(start: int, end: int) -> int:
    """Both positions of each release from `start` up to `end`."""
    return (1 << 2 * end) - (1 << 2 * start) if end > start else 0


def of_numbers(numbers: Iterable[int]) -> int:
    """Return both positions of each of these releases."""
    return sum(3 << 2 * number for number in numbers)


def numbers_in(positions: int) -> Iterator[int]:
    """The releases that have a position in a finite set, newest first."""
    while positions:
        number = ((positions & -positions).bit_length() - 1) // 2
        yield number
        positions &= ~(3 << 2 * number)


def matching(versions: Sequence[Version], clause: Specifier) -> int:
    """The positions that one clause allows. `versions` come newest first.

    What a clause allows, or rules out, lies together in that order, so bisection finds its ends.
    """
    everything = of_releases(0, len(versions))
    if clause.operator == "!=":
        return everything & ~matching(versions, Specifier(f"=={clause.version}"))

    def allows(version: Version) -> bool:
        return clause.contains(version, prereleases=True)

    if clause.operator == "===":
        return of_numbers(number for number, version in enumerate(versions) if allows(version))
    end = len(versions)
    if clause.operator in (">", ">="):
        return of_releases(0, bisect_left(versions, True, key=lambda version: not allows(version)))
    if clause.operator in ("==", "~="):
        lowest = Version(clause.version.replace(".*", ".dev0"))
        end = bisect_left(versions, True, key=lambda version: version < lowest)
    return of_releases(bisect_left(versions, True, hi=end, key=allows), end)
