"""A project's releases, each with its best file for a target, or the reason that it has none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal, NamedTuple

from packaging.version import Version

from cudalock.cuda.families import family_of
from cudalock.cuda.target import Target, glibc_of_tag
from cudalock.cuda.values import Glibc
from cudalock.evidence.distribution import Distribution
from cudalock.index.files import parse_version
from cudalock.solve.solution import Need
from cudalock.solve.tags import allows_python, platform_tags, tag_ranks
from cudalock.solve.wheels import positions

ByVersion = Mapping[Version, Sequence[Distribution]]
_ANY_GLIBC = Glibc(2, 99)


@dataclass(frozen=True, slots=True)
class Obstacle:
    """Why a release has no file for the target. `text` completes a sentence about it."""

    kind: Literal["python", "glibc", "platform"]
    text: str
    glibc: Glibc | None = None


class _Choice(NamedTuple):
    files: tuple[Distribution, ...]
    obstacle: Obstacle | None = None
    sdist: Distribution | None = None


class Release:
    """Its files are looked at only when needed, which for most releases is never."""

    __slots__ = ("_choice", "_choose", "_listed", "number", "version")

    def __init__(
        self,
        version: Version,
        listed: Sequence[Distribution],
        choose: Callable[[Sequence[Distribution]], _Choice],
    ) -> None:
        self.version = version
        self.number = 0
        """Its place among the project's releases, from the newest."""
        self._listed = listed
        self._choose = choose
        self._choice: _Choice | None = None

    @property
    def files(self) -> tuple[Distribution, ...]:
        """Those that the target can install, best first."""
        return self._chosen().files

    @property
    def obstacle(self) -> Obstacle | None:
        return self._chosen().obstacle

    @property
    def sdist(self) -> Distribution | None:
        """A last resort where there are wheels, but none that serves."""
        return self._chosen().sdist

    @property
    def yanked(self) -> str | None:
        return self.files[0].file.yanked if self.files else None

    @property
    def day(self) -> str:
        """When its first file was uploaded, as 2021-05-25. Empty if the index does not say."""
        return min((each.file.uploaded or "" for each in self._listed), default="")[:10]

    def was_out_by(self, day: str) -> bool:
        """Tell whether the index says that it was uploaded on a day or before."""
        uploaded = self.day
        return bool(uploaded) and uploaded <= day

    @property
    def labels(self) -> list[str]:
        """Those of its wheel variants."""
        return sorted({each.label for each in self._listed} - {""})

    @property
    def has_wheel(self) -> bool:
        return bool(self.files) and self.files[0].file.is_wheel

    @property
    def has_whole_wheel(self) -> bool:
        """False too for a plain wheel beside ones for Windows and macOS that bundle a library."""
        if not (self.has_wheel and self.files[0].file.filename.endswith("-any.whl")):
            return self.has_wheel
        names = [each.file.filename for each in self._listed if each.file.is_wheel]
        systems = {each for each in ("linux", "macosx", "-win") if any(each in n for n in names)}
        return systems != {"macosx", "-win"}

    @property
    def any_wheel(self) -> Distribution | None:
        """The target's wheel, else one for another Python or system, whose code is the same."""
        if self.has_wheel:
            return self.files[0]
        wheels = (each for each in self._listed if each.file.is_wheel and not each.label)
        return min(
            wheels, key=lambda e: ("linux" not in e.file.filename, e.file.filename), default=None
        )

    def _chosen(self) -> _Choice:
        self._choice = self._choice or self._choose(self._listed)
        return self._choice


def by_version(files: Iterable[Distribution]) -> ByVersion:
    groups = defaultdict(list)
    for each in files:
        groups[each.version].append(each)
    return groups


class Releases:
    """The index as one Python, platform and glibc see it."""

    def __init__(self, files: Callable[[str], ByVersion], target: Target) -> None:
        self._files = files
        self._target = target
        self._ranks = tag_ranks(target.python, target.platform, target.glibc)
        self._known: dict[str, list[Release]] = {}
        self._versions_by_name: dict[str, list[Version]] = {}
        self._matching: dict[tuple[str, str | None], int] = {}

    def of(self, name: str) -> list[Release]:
        """Newest first."""
        if name not in self._known:
            listed = self._files(name)
            if name not in self._known:  # another thread has often been waiting for the same page
                found = [Release(version, files, self._choose) for version, files in listed.items()]
                found.sort(key=attrgetter("version"), reverse=True)
                for number, release in enumerate(found):
                    release.number = number
                self._known.setdefault(name, found)
        return self._known[name]

    def matching(self, need: Need) -> int:
        """The positions that a need allows. One with no bounds does not wait for the index."""
        key = (need.name, need.specifier_text)
        if key not in self._matching:
            allowed = positions.EVERYTHING
            for clause in need.specifier:
                allowed &= positions.matching(self._versions(need.name), clause)
            self._matching[key] = allowed
        return self._matching[key]

    def prereleases(self, name: str) -> int:
        if (name, None) not in self._matching:
            early = (each.number for each in self.of(name) if each.version.is_prerelease)
            self._matching[name, None] = positions.of_numbers(early)
        return self._matching[name, None]

    def exactly(self, name: str, version: str) -> int:
        """The positions of one release, without its variants."""
        try:
            number = self._versions(name).index(parse_version(version))
        except ValueError:
            return 0
        return positions.of_releases(number, number + 1)

    def _versions(self, name: str) -> list[Version]:
        if name not in self._versions_by_name:
            self._versions_by_name[name] = [release.version for release in self.of(name)]
        return self._versions_by_name[name]

    def _choose(self, listed: Sequence[Distribution]) -> _Choice:
        files = [each for each in listed if not each.label]
        if listed and not files:
            text = "has only wheel variants, which installers do not take yet"
            return _Choice((), Obstacle("platform", text))
        if not files:
            return _Choice((), Obstacle("platform", "has no file at an address that may be used"))
        python = self._target.python
        allowed = [each for each in files if allows_python(each.file.requires_python, python)]
        ranked = [(rank, each) for each in allowed if (rank := self._rank(each)) is not None]
        # The sdists of GPU packages are placeholders, or take hours and a toolkit to build.
        sdists = [e for e in allowed if not e.tags and (e.origin or not family_of(e.name))]
        sdist = min(sdists, key=lambda each: each.file.filename, default=None)
        if ranked:
            ranked.sort(key=lambda pair: pair[1].build, reverse=True)
            ranked.sort(key=lambda pair: (pair[1].file.yanked is not None, pair[0]))
            return _Choice(tuple(each for _, each in ranked), sdist=sdist)
        if not allowed:
            needed = files[0].file.requires_python
            return _Choice((), Obstacle("python", f"needs Python {needed}"))
        obstacle = self._obstacle([each for each in files if each.tags])
        if obstacle.kind == "platform" and sdist:
            return _Choice((sdist,))
        return _Choice((), obstacle, sdist)

    def _rank(self, file: Distribution) -> int | None:
        return min((self._ranks[t] for t in file.tags or () if t in self._ranks), default=None)

    def _obstacle(self, wheels: Collection[Distribution]) -> Obstacle:
        target = self._target
        tags = {tag for wheel in wheels for tag in wheel.tags or ()}
        with_any_glibc = tag_ranks(target.python, target.platform, _ANY_GLIBC)
        glibcs = [glibc_of_tag(tag.platform) for tag in tags if tag in with_any_glibc]
        if lowest := min(filter(None, glibcs), default=None):
            return Obstacle("glibc", f"needs glibc {lowest}, not {target.glibc}", lowest)
        if {tag.platform for tag in tags} & set(platform_tags(target.platform, _ANY_GLIBC)):
            series = f"{target.python.major}.{target.python.minor}"
            return Obstacle("python", f"has no wheel for Python {series}")
        return Obstacle("platform", f"has no wheel for {target.platform}")
