"""What is to be solved, and what one run of the resolvers takes as fixed, as plain data."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.core.findings import Finding
from cudalock.cuda.lines import CudaLine
from cudalock.cuda.target import Driver, Target
from cudalock.cuda.values import PythonVersion
from cudalock.index.files import File
from cudalock.lock.model import LockedPackage, LockedTarget, Toolchain
from cudalock.request.model import Request, Wanted
from cudalock.solve.supplied import Supplied
from cudalock.solve.tags import marker_holds

MAX_ROUNDS = 50_000
NOTHING_SUPPLIED = Supplied()


class Strictness(enum.IntEnum):
    """A solve that failed is repeated less strictly, to see what stood in the way."""

    OFF = 0
    """Only what packages declare counts, as in pip and uv."""
    LOOSE = 1
    """As PREFER, and a rule's demand is met by any release of its package."""
    PREFER = 2
    """Builds that do not fit are taken last."""
    STRICT = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    """What a solution may hold."""

    strictness: Strictness = Strictness.STRICT
    trusted: frozenset[str] = frozenset()
    on_cpu: frozenset[str] = frozenset()
    """Packages whose CPU build was asked for, although the target has a GPU."""
    conda_bounds: tuple[str, ...] = ()
    """Limits on conda packages, which do not ask for them."""
    oldest_cuda: int = 0
    """No CUDA line before this major is tried."""
    max_rounds: int = MAX_ROUNDS


class Nearest(NamedTuple):
    """A version to stay as near to as can be."""

    version: Version
    upward: bool
    """Later releases are tried before earlier ones."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Preferences:
    """Which of several solutions is wanted. The default is the newest releases."""

    pins: Mapping[str, LockedPackage] = field(default_factory=dict)
    conda_pins: Mapping[str, str] = field(default_factory=dict)
    """For each conda package, the file to keep."""
    upgrade: frozenset[str] = frozenset()
    nearest: Mapping[str, Nearest] = field(default_factory=dict)
    preferred: Mapping[str, SpecifierSet] = field(default_factory=dict)
    """Releases to try before all others but the pinned one."""
    as_of: str | None = None
    """A day: later releases are taken only where no earlier one serves, oldest first."""

    days: Mapping[str, str] = field(default_factory=dict)
    """For some packages, a day whose series of releases is tried first."""

    def kept_pin(self, name: str) -> LockedPackage | None:
        return None if name in self.upgrade else self.pins.get(name)


class VendorWheel(NamedTuple):
    """A wheel from its maker's own host."""

    file: File
    torch: str | None
    """The series that the maker files it under."""


@dataclass(frozen=True, slots=True, kw_only=True)
class VendorWheels:
    """What came of asking makers for their wheels."""

    files: Mapping[str, tuple[VendorWheel, ...]] = field(default_factory=dict)
    """They take the place of all other files of these projects."""
    are_optional: bool = False
    """The request solves without them too, by building from source."""
    passed_over: str | None = None
    """The torch that would have been taken otherwise."""
    lacking: tuple[str, ...] = ()
    """The projects for which no wheel was found that serves."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Problem:
    request: Request
    target: Target
    """Its Python is the preferred one."""
    other_pythons: Sequence[PythonVersion] = ()
    rules: Rules = field(default_factory=Rules)
    preferences: Preferences = field(default_factory=Preferences)
    previous: LockedTarget | None = None
    lock_dir: Path = Path()
    command: str = "cudalock solve"
    """What a fix tells the user to run again."""
    own_driver: Driver | None = None
    """Set where the target has the driver as cuda-compat lifts it."""
    vendor_wheels: VendorWheels | None = None
    """Set once makers have been asked."""
    vendor_faults: tuple[Finding, ...] = ()
    """A warning for each maker's host that failed."""
    compiles_late: bool = False
    """A toolchain is wanted for what compiles at first use."""
    has_runtime: bool = False
    toolchain: Toolchain | None = None
    """These two are set once completion has added their packages to the request."""

    def with_request(self, **changes: Any) -> Problem:
        return replace(self, request=replace(self.request, **changes))

    def with_target(self, **changes: Any) -> Problem:
        return replace(self, target=replace(self.target, **changes))

    def with_rules(self, **changes: Any) -> Problem:
        return replace(self, rules=replace(self.rules, **changes))

    def with_preferences(self, **changes: Any) -> Problem:
        return replace(self, preferences=replace(self.preferences, **changes))

    def with_pythons(self, pythons: Sequence[PythonVersion]) -> Problem:
        return replace(self.with_target(python=pythons[0]), other_pythons=tuple(pythons[1:]))

    def without_pins(self) -> Problem:
        return self.with_preferences(pins={}, conda_pins={})


@dataclass(frozen=True, slots=True, kw_only=True)
class Combination:
    """One of the combinations that the search tries."""

    python: PythonVersion
    line: CudaLine
    conda_picks_python: bool = False
    """The conda layer may have any Python that the request allows."""
    variants: tuple[str, ...] = ()
    """Those of PyTorch's indexes, such as cu126, whose builds may be used."""
    only_variant: bool = False
    """The one variant's builds take the place of the main index's."""
    build_sdists: bool = False
    """Whether to build a release whose wheels are all for other Pythons or newer systems."""
    supplied: Supplied = NOTHING_SUPPLIED
    stand_ins: tuple[tuple[str, str], ...] = ()
    """Packages to leave out, each with the one that meets the requirements on it."""


def applies(wanted: Wanted, target: Target, extras: Iterable[str] = ()) -> bool:
    """Is a line for this target, under any of the project's chosen extras?"""
    marker = wanted.requirement.marker
    if wanted.platforms is not None and target.platform not in wanted.platforms:
        return False
    return marker is None or any(
        marker_holds(marker, target.python, target.platform, extra) for extra in ("", *extras)
    )
