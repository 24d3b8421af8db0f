"""Keeping wheels from taking the place of conda's packages."""

from __future__ import annotations

import re
from collections.abc import Sequence

from cudalock.core.findings import Finding, Refused
from cudalock.install.conda_layer import installed_packages
from cudalock.install.prefix import Prefix
from cudalock.install.records import distributions, normalise, owned_files
from cudalock.lock.model import LockedPackage, LockedTarget


def check_doubles(target: LockedTarget, prefix: Prefix, wheels: Sequence[LockedPackage]) -> None:
    """The solver goes by a table of names, which may lack a conda package's name on PyPI."""
    names = {normalise(package.name) for package in wheels}
    if not (names and target.conda_layer):
        return
    for package in installed_packages(prefix.root).values():
        files = "\n".join(package.files)
        folders = re.findall(r"site-packages/([^/-]+)-[^/]+\.(?:dist|egg)-info", files)
        if doubled := sorted(names.intersection(map(normalise, folders))):
            message = f"the wheel {doubled[0]} would replace conda's {package.name}"
            fix = f"take {package.name} out of the conda packages, "
            fix += "or what needs it out of the wheels"
            raise Refused(Finding("package-clobber", "error", message, fix))


def check_overwritten(target: LockedTarget, prefix: Prefix) -> None:
    """Refuse a wheel that has overwritten a native module of conda's.

    Two packages of different names may install the same module; only their files tell.
    """
    site = prefix.site(target.runs_on.python)
    lead = f"{site.relative_to(prefix.root).as_posix()}/"
    owners = {
        path.removeprefix(lead): package.name
        for package in (installed_packages(prefix.root).values() if target.conda_layer else ())
        for path in package.files
        if path.startswith(lead) and path.endswith((".so", ".pyd"))
    }
    wheels = distributions(site) if owners else {}
    for name in wheels.keys() & {normalise(package.name) for package in target.wheel_layer}:
        if shared := sorted(owners.keys() & owned_files(wheels[name]).keys()):
            message = f"the wheel {name} and conda's {owners[shared[0]]} both install {shared[0]}"
            raise Refused(Finding("package-clobber", "error", message, "keep only one of them"))
