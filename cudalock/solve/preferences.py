"""A first solve beside another tool's lock keeps that lock's versions, wherever they fit."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from cudalock.core.findings import BadInput, Finding
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.families import family_of, is_framework
from cudalock.cuda.target import Target
from cudalock.cuda.values import CudaVersion
from cudalock.lock.foreign import ForeignLock, ForeignPackage, find_foreign_lock, read_foreign_lock
from cudalock.lock.model import LockedPackage, LockedTarget
from cudalock.request.model import Wanted
from cudalock.solve.problem import Nearest, Problem
from cudalock.solve.tags import marker_environment

_MOST_NAMED = 12


def earlier_lock(folder: Path) -> tuple[ForeignLock | None, list[Finding]]:
    """The one that is there, or a warning that it cannot be read."""
    path = find_foreign_lock(folder)
    try:
        return (read_foreign_lock(path) if path else None), []
    except BadInput as error:
        message = f"{error.findings[0].headline}\nso its versions are not kept"
        return None, [Finding("input-changed", "warning", message)]


def packages_for(lock: ForeignLock, target: Target) -> list[ForeignPackage]:
    return lock.packages(target.platform, marker_environment(target.python, target.platform))


def keeping_versions(problem: Problem, lock: ForeignLock) -> Problem:
    """Pin its releases. Their variants are left open, since a CPU's or another CUDA's is no use."""
    preferences = problem.preferences
    pins, conda_pins = {}, {}
    preferred, nearest = dict(preferences.preferred), dict(preferences.nearest)
    for package in packages_for(lock, problem.target):
        if package.conda:
            conda_pins[package.name] = package.files[0].filename
        with contextlib.suppress(InvalidVersion):
            version = Version(package.version).public
            preferred.setdefault(package.name, SpecifierSet(f"=={version}"))
            if is_framework(package.name):
                nearest[package.name] = Nearest(Version(version), upward=True)
            if not package.conda:
                pins[package.name] = LockedPackage(
                    name=package.name,
                    version=version,
                    source="wheel",
                    sha256="",
                    evidence=Evidence(name=package.name, version=version),
                    held_back=f"{lock.path.name} pinned it",
                )
    kept = replace(
        preferences, pins=pins, conda_pins=conda_pins, preferred=preferred, nearest=nearest
    )
    return replace(problem, preferences=kept)


def what_moved(lock: ForeignLock, target: LockedTarget) -> Finding:
    before = {(p.name, bool(p.conda)): p.version for p in packages_for(lock, target.solved_for)}
    both = [p for p in target.packages if before.get((p.name, bool(p.conda)))]
    moved = [p for p in both if before[p.name, bool(p.conda)] != p.version]
    # NVIDIA's libraries only follow their framework.
    moved.sort(key=lambda p: bool((family := family_of(p.name)) and family.follows_framework))
    lines = [f"{len(both) - len(moved)} versions are kept from {lock.path.name}"]
    if moved:
        lines[0] += f", and {len(moved)} had to move"
    for each in moved[:_MOST_NAMED]:
        lines.append(f"{each.name} {before[each.name, bool(each.conda)]} -> {each.version}")
    if len(moved) > _MOST_NAMED:
        lines.append(f"and {len(moved) - _MOST_NAMED} more")
    return Finding("versions-kept", "note", "\n".join(lines), "--upgrade takes the newest instead")


def hardest_first(targets: Sequence[LockedTarget]) -> list[LockedTarget]:
    """An old driver or GPU allows the fewest releases, so the others follow its choice."""

    def ease(target: LockedTarget) -> tuple[object, ...]:
        machine = target.solved_for
        cuda = (target.cuda or CudaVersion(99)).earliest
        return not machine.gpus, cuda, sorted(gpu.capability for gpu in machine.gpus), target.name

    return sorted(targets, key=ease)


def preferring(problem: Problem, packages: Sequence[LockedPackage]) -> Problem:
    """Try these releases first. NVIDIA's libraries are left to follow their framework."""
    preferred = {}
    for package in packages:
        family = package.evidence.family
        with contextlib.suppress(InvalidSpecifier):
            if not (family and family.follows_framework):
                preferred[package.name] = SpecifierSet(f"=={package.version.partition('+')[0]}")
    return problem.with_preferences(preferred=preferred)


def holding_frameworks(problem: Problem, others: Sequence[LockedTarget]) -> Problem | None:
    """A mere preference would lose to a newer CUDA line. None if there is nothing to hold."""
    held = {
        package.name: Wanted(
            Requirement(f"{package.name}=={package.version.partition('+')[0]}"),
            f"the target {target.name}",
            implied=True,
        )
        for target in reversed(others)
        for package in target.wheel_layer
        if (family := package.evidence.family) and family.role in ("framework", "companion")
        if not problem.preferences.kept_pin(package.name)
    }
    constraints = (*problem.request.constraints, *held.values())
    return problem.with_request(constraints=constraints) if held else None
