"""The checks that need no probe: the lock against the GPUs, and the files against the lock."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name, canonicalize_version

from cudalock.core.findings import Finding, errors
from cudalock.cuda.audit import audit
from cudalock.cuda.libraries import component_of, component_of_wheel, is_shared_library
from cudalock.cuda.target import Driver, Gpu, Target
from cudalock.doctor.environment import find_environment
from cudalock.doctor.examination import examine_packages
from cudalock.doctor.installation import Installation
from cudalock.install.integrity import locked_losses
from cudalock.install.prefix import Prefix
from cudalock.installed.integrity import MissingFiles
from cudalock.installed.records import installed_packages
from cudalock.lock.model import LockedTarget
from cudalock.verify.frameworks import FRAMEWORKS
from cudalock.verify.report import Report
from cudalock.verify.subject import Subject


def check_fit(
    target: LockedTarget, gpus: Sequence[Gpu], driver: Driver | None, report: Report
) -> None:
    """Audit for the GPUs that will be used, else for those that the lock was solved for."""
    machine = target.solved_for
    if gpus:
        machine = replace(machine, gpus=tuple(gpus), driver=driver or machine.driver)
    findings = audit([package.evidence for package in target.packages], machine, target.trusted)
    report.findings += findings
    if misfits := errors(findings):
        report.add("audit", "failed", misfits[0].message)
    else:
        where = ", ".join(map(str, machine.gpus)) or "the CPU"
        report.add("audit", "passed", f"{'no misfit with' if findings else 'fits'} {where}")


def check_packages(subject: Subject, report: Report) -> bool:
    """False if something is missing."""
    generation = Prefix(subject.prefix)
    state = generation.read_state()
    repair = "run `cudalock install`" if state else "reinstall that package"
    losses = locked_losses(generation, state) if state else []
    damage = list(find_damage(subject.installed, subject.target, losses, repair))
    report.findings += damage
    if damage:
        report.add("packages", "failed", damage[0].message.splitlines()[1])
    elif subject.target:
        count = len(subject.target.packages)
        report.add("packages", "passed", f"{count} as locked, on Python {subject.python_version}")
    else:
        count = len({each.name for each in subject.installed.values()})
        report.add("packages", "passed", f"{count} installed, on Python {subject.python_version}")
    return not damage


def list_unprobed(target: LockedTarget, report: Report) -> None:
    """Name the GPU packages that nothing here exercises, so that silence is not read as a pass."""
    for package in target.packages:
        family, names = package.evidence.family, package.evidence.python_names
        supporting = not names or (family and (family.component or family.role == "bindings"))
        probed = any(each.comes_from(name) for each in FRAMEWORKS for name in names)
        probed |= any(each.name.startswith(f"{package.name}: kernels") for each in report.checks)
        if package.evidence.kind == "gpu" and not supporting and not probed:
            report.add(package.name, "not-run", "cudalock has no probe for it")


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


CHECK = "installed files"


def read_files(subject: Subject, machine: Target) -> Installation:
    # The probes see neither of these places, so the audit must not.
    variables = {**subject.runner.env, "PYTHONPATH": "", "PYTHONNOUSERSITE": "1"}
    return Installation(find_environment(subject.runner.python, variables), machine)


def check_files(subject: Subject, installation: Installation, report: Report) -> list[Finding]:
    waived = _waived(subject.target) if subject.target else []
    faults = errors(examine_packages(installation, waived))
    if faults:
        report.add(CHECK, "failed", faults[0].headline)
    else:
        report.add(CHECK, "passed", "their libraries and symbols resolve")
    return faults


def _waived(target: LockedTarget) -> list[str]:
    """Return the packages to hold nothing against.

    A lock leaves out a framework's CUDA plugin only on request, as for `jax[cpu]`.
    """
    names, waived = [package.name for package in target.packages], list(target.trusted)
    for package in target.packages:
        plugin = package.evidence.family.plugin if package.evidence.family else None
        if package.conda or not plugin:
            continue
        if not any(re.fullmatch(plugin.format(major="[0-9]+"), name) for name in names):
            waived.append(package.name)
    return waived
