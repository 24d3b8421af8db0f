"""Finding the files that are gone from an environment, as after a purge of scratch storage."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cudalock.core.findings import Finding, Refused
from cudalock.cuda.values import PythonVersion
from cudalock.install.conda_layer import installed_packages
from cudalock.install.prefix import Prefix, State
from cudalock.installed.records import distributions, normalise, owned_files
from cudalock.lock.model import LockedPackage, LockedTarget


@dataclass(frozen=True, slots=True)
class Loss:
    kind: Literal["wheel", "conda", "python", "cudalock"]
    """`python` is a Python that cudalock fetched, and `cudalock` the files that it wrote."""
    name: str
    paths: list[str]


def wheel_losses(site: Path) -> Iterator[Loss]:
    for name, info in distributions(site).items():
        if (info / "RECORD").is_symlink():  # the lines of any file could be shown as paths
            continue
        files = dict.fromkeys([*owned_files(info), f"{info.name}/METADATA"])
        # Debian and conda remove the RECORD of a package that pip is not to touch.
        if _installer(info) in ("", "pip", "uv"):
            files[f"{info.name}/RECORD"] = None
        if lost := [path for path in _paths(site, files) if not os.path.exists(path)]:
            yield Loss("wheel", name, lost)


def conda_losses(root: Path) -> Iterator[Loss]:
    for name, package in installed_packages(root).items():
        # Some hold links to files that only an optional package has.
        if lost := [path for path in _paths(root, package.files) if not os.path.lexists(path)]:
            yield Loss("conda", name, lost)


def locked_losses(generation: Prefix, state: State) -> list[Loss]:
    """Return what is gone of all that cudalock installed. The user's additions do not count."""
    site = generation.site(PythonVersion.parse(state.python))
    found = [loss for loss in wheel_losses(site) if loss.name in state.packages]
    for name in sorted(state.packages.keys() - distributions(site).keys()):
        _, info = state.packages[name]
        found.append(Loss("wheel", name, [f"{site}/{info}"]))
    found += conda_losses(generation.root)
    own = [path for path in _paths(generation.root, state.own_files) if not os.path.exists(path)]
    found.append(Loss("cudalock", "the environment", own))
    interpreter = generation.base_python()
    if interpreter.parent.name == generation.meta.name:
        found += [Loss("python", each.name, each.paths) for each in conda_losses(interpreter)]

    excused = set(_paths(generation.root, state.never_installed))
    losses = (Loss(e.kind, e.name, [p for p in e.paths if p not in excused]) for e in found)
    return [loss for loss in losses if loss.paths]


def _paths(folder: Path, files: Iterable[str]) -> Iterator[str]:
    """Yield the paths of some listed files. Bytecode is left out, since Python makes it again."""
    for file in files:
        if "__pycache__/" not in file and not file.endswith((".pyc", ".pyo")):
            yield os.path.normpath(os.path.join(folder, file))


def _installer(info: Path) -> str:
    try:
        return (info / "INSTALLER").read_text(errors="replace").strip()
    except OSError:
        return ""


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
