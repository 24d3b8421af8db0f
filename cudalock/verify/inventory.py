"""What an environment holds on disk, and whether any of it is missing."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name, canonicalize_version

from cudalock.core.findings import Finding
from cudalock.cuda.libraries import component_of, component_of_wheel, is_shared_library
from cudalock.installed.integrity import MissingFiles
from cudalock.installed.records import installed_packages
from cudalock.lock.model import LockedTarget


@dataclass(frozen=True, slots=True)
class Distribution:
    name: str
    version: str
    libraries: tuple[Path, ...]
    """The shared libraries that it installed, whether or not they are still there."""

    @property
    def cuda_libraries(self) -> list[Path]:
        return [
            path
            for path in self.libraries
            if component_of(path.name) and path.parent.name != "stubs"
        ]


def read_distributions(search_path: Sequence[str]) -> dict[str, Distribution]:
    found: dict[str, Distribution] = {}
    for each in metadata.distributions(path=list(search_path)):
        try:
            # `files` leaves out what was deleted, from Python 3.12 on.
            record = each.read_text("RECORD") or ""
            head = each.read_text("METADATA") or each.read_text("PKG-INFO") or ""
            rows = list(csv.reader(filter(_may_be_library, record.splitlines())))
        except (OSError, ValueError, csv.Error):
            continue
        name, version = (re.search(rf"(?m)^{key}: *(\S+)", head) for key in ("Name", "Version"))
        if name and version:
            files = [row[0] for row in rows if is_shared_library(row[0])]
            libraries = tuple(Path(str(each.locate_file(file))) for file in files)
            key = canonicalize_name(name[1])
            found.setdefault(key, Distribution(key, version[1], libraries))
    return found


def _may_be_library(line: str) -> bool:
    return ".so" in line or ".dll" in line


def read_conda_packages(root: Path) -> dict[str, Distribution]:
    """Return conda's packages, under names such as `conda:numpy`.

    Keyed as a lock's lines are, since a name may stand in both layers.
    """
    return {
        f"conda:{name}": Distribution(
            name, each.version, tuple(root / f for f in each.files if is_shared_library(f))
        )
        for name, each in installed_packages(root).items()
    }


def find_damage(
    installed: dict[str, Distribution],
    target: LockedTarget | None,
    losses: Sequence[MissingFiles],
    repair: str,
) -> Iterator[Finding]:
    """Report differences from the lock, the `losses`, and any CUDA library that is gone."""
    locked = {p.line_name: p for p in target.packages} if target else {}
    lost_cuda: list[str] = []
    lost_other: list[str] = []
    for name, package in locked.items():
        found = installed.get(name)
        if found is None:
            lost = lost_cuda if component_of_wheel(name) else lost_other
            lost.append(f"{name} {package.version} is locked, but not installed")
        elif package.source != "path" and _release(found.version) != _release(package.version):
            lost_other.append(
                f"{name} {package.version} is locked, but {found.version} is installed"
            )
    gone = {Path(path): loss.name for loss in losses for path in loss.paths}
    for key, found in installed.items():
        for path in found.libraries:
            # Some conda packages hold links to files that only an optional package has.
            there = os.path.lexists(path) if key.startswith("conda:") else os.path.exists(path)
            if component_of(path.name) and not there:
                gone[path] = f"{found.name} {found.version}"
    for path, owner in gone.items():
        lost = lost_cuda if component_of(path.name) else lost_other
        lost.append(f"{path.name} is gone from {owner}")
    for code, headline, lost in (
        ("cuda-lib-missing", "a CUDA library is missing from the environment", lost_cuda),
        ("environment-changed", "the environment no longer matches the lock", lost_other),
    ):
        if lost:
            more = [f"and {len(lost) - 5} more"] if len(lost) > 5 else []
            yield Finding(code, "error", "\n".join([headline, *lost[:5], *more]), repair)


def _release(version: str) -> str:
    """Some wheels have a label such as +cu12torch2.7 in their file's name alone."""
    return canonicalize_version(version.partition("+")[0])
