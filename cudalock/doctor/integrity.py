"""Packages that are damaged, that have lost files, or that have overwritten each other's."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from cudalock.core.findings import Severity
from cudalock.cuda.families import stand_ins
from cudalock.cuda.libraries import component_of, is_shared_library
from cudalock.diagnosis.remedies import (
    Advice,
    Diagnosis,
    Install,
    Reinstall,
    Remedy,
    SetVariable,
    Uninstall,
)
from cudalock.doctor.installation import Installation
from cudalock.doctor.symptoms import Symptom, known_package, symptom_of
from cudalock.install.integrity import missing_locked_files
from cudalock.install.prefix import Prefix
from cudalock.installed.integrity import MissingFiles
from cudalock.installed.packages import InstalledPackage
from cudalock.installed.records import RecordedFile, distributions, distributions_among, record_hash

_REPAIR = Advice("cudalock install")
_LARGEST_HASHED = 64 << 20


def damage_symptoms(
    installation: Installation, packages: Sequence[InstalledPackage]
) -> Iterator[Symptom]:
    """Report the GPU packages that are not all there, or are not for this Python."""
    for package in packages:
        if symptom := _for_another_python(installation, package) or _damaged(installation, package):
            yield symptom
        if symptom := _lacks_requirements(installation, package):
            yield symptom


def _for_another_python(installation: Installation, package: InstalledPackage) -> Symptom | None:
    python = installation.environment.version
    minors = set(re.findall(r"\.cpython-3([0-9]+)", " ".join(package.library_paths)))
    if not minors or str(python.minor) in minors:
        return None
    message = (
        f"{package} is for Python 3.{min(minors)}, not 3.{python.minor}\nit is in {package.site}"
    )
    borrowed = installation.environment.variables.get("PYTHONPATH", "").split(os.pathsep)
    is_borrowed = package.site in map(os.path.realpath, borrowed)
    remedy = SetVariable("PYTHONPATH") if is_borrowed else _reinstall(package)
    diagnosis = Diagnosis("stale-build", message, [remedy])
    return symptom_of(installation, diagnosis, package.name, package.name)


def _damaged(installation: Installation, package: InstalledPackage) -> Symptom | None:
    """Report a package's own library that is gone or cut short.

    Images often prune NVIDIA's unused libraries; the replay notices one that is needed.
    """
    if package.record or package.is_cuda_component:
        return None
    libraries = filter(is_shared_library, package.files)
    sizes = {package.path(file): package.files[file].size for file in libraries}
    for path in package.library_paths:
        if _is_cuda_library(path) or package.read(path) or not sizes[path].isdigit():
            continue
        if not os.path.exists(path) or os.path.getsize(path) < int(sizes[path]):
            family = package.family
            may_be_unused = family and (family.is_optional or family.variants)
            severity: Severity = "warning" if may_be_unused else "error"
            message = f"{installation.short(path)} of {package} is gone or cut short"
            diagnosis = Diagnosis("environment-changed", message, [_reinstall(package)])
            name = package.name
            return symptom_of(installation, diagnosis, name, name, severity=severity)
    return None


def _lacks_requirements(installation: Installation, package: InstalledPackage) -> Symptom | None:
    """Warn of what a framework requires in vain. Many requirements are never imported."""
    if not (package.family and package.family.role in ("framework", "companion")):
        return None
    present = {
        name for other in installation.packages for name in (other.name, *other.evidence.pypi_names)
    }
    absent = [
        name
        for name in package.required_names(unless=";")
        if name not in present and not re.match("nvidia|cuda-|triton", name)
    ]
    if not absent:
        return None
    message = f"{package} requires {', '.join(absent)}, which the environment lacks"
    diagnosis = Diagnosis("library-missing", message, [Install(absent)])
    return symptom_of(installation, diagnosis, package.name, severity="warning")


def lost_file_symptoms(installation: Installation, reported: Collection[str]) -> Iterator[Symptom]:
    """Report each package that lacks a file, unless it is `reported` as damaged already."""
    environment = installation.environment
    generation = Prefix(environment.root)
    losses = [loss for loss in environment.missing_files() if loss.name not in reported]
    if state := generation.read_state():
        for loss in missing_locked_files(generation, state):
            if loss.name not in reported:
                diagnosis = _lost_files(installation, loss, _REPAIR)
                yield symptom_of(installation, diagnosis, "the lock")
        losses = [
            loss for loss in losses if loss.kind == "wheel" and loss.name not in state.packages
        ]
    elif environment.is_locked:
        message = f"the record of what was installed in {environment.prefix} is gone"
        diagnosis = Diagnosis("environment-changed", message, [_REPAIR])
        yield symptom_of(installation, diagnosis, "the record")

    for loss in losses:
        if loss.kind == "conda" and _was_replaced(installation, loss):
            continue
        package = installation.named(loss.name)
        remedy: Remedy = Install([loss.name], reinstall=True, options=("--no-deps",))
        if package and not environment.is_locked:
            remedy = _reinstall(package)
        severity: Severity = "error" if any(map(_is_needed_module, loss.paths)) else "warning"
        diagnosis = _lost_files(installation, loss, remedy)
        yield symptom_of(installation, diagnosis, loss.name, severity=severity)


def _lost_files(installation: Installation, loss: MissingFiles, remedy: Remedy) -> Diagnosis:
    first, *others = loss.paths
    message = f"{installation.short(first)} of {loss.name} is gone"
    if others:
        message += f", with {len(others)} more of its files"
    return Diagnosis("environment-changed", message, [remedy])


def _is_needed_module(path: str) -> bool:
    """Tell a module from the tests, headers and unused libraries that images drop on purpose.

    pip drops an `__init__.py` that two of NVIDIA's packages share, and no harm is done either.
    """
    path = Path(path).as_posix()
    is_module = re.search(r"/(site|dist)-packages/.*(\.pyd?|\.(abi3|cpython[^/]*)\.so)$", path)
    is_spare = re.search(r"-packages/(nvidia/|(.*/)?(tests?|examples|docs?)/)", path)
    return bool(is_module) and not is_spare and not _is_cuda_library(path)


def _was_replaced(installation: Installation, loss: MissingFiles) -> bool:
    """Has pip put another release in the place of this conda package? Its record then stays."""
    names = distributions_among(loss.paths)
    return any(names & distributions(site).keys() for site in installation.environment.sites)


def overlap_symptoms(installation: Installation) -> Iterator[Symptom]:
    """Report the packages that install the same files, by the file that matters most."""
    for owners, files in installation.environment.overlaps():
        worst = max(files, key=lambda file: (_is_cuda_library(file), is_shared_library(file)))
        if any(owner.uses_gpu for owner in owners) or is_shared_library(worst):
            yield _clash(installation, owners, worst, "")


def overwritten(installation: Installation, path: str, effect: str) -> Symptom | None:
    """Blame a failure, the `effect`, on a library that two packages install, if they do."""
    owners = installation.owners(path)
    if len(owners) < 2:
        return None
    return _clash(installation, owners[:2], os.path.relpath(path, owners[0].site), effect)


def _clash(
    installation: Installation, owners: Sequence[InstalledPackage], file: str, effect: str
) -> Symptom:
    on_disk = _owner_on_disk(owners, file)
    wanted = _wanted_owner(installation, owners)
    lines = [f"{owners[0]} and {owners[1]} both install {file}"]
    if on_disk:
        lines.append(f"the file on disk is that of {on_disk}")
    if effect:
        lines.append(f"{effect}, which that one lacks")
    both_gpu = all(owner.uses_gpu for owner in owners) and not _is_cuda_library(file)
    wrong_won = wanted and wanted.uses_gpu and on_disk and on_disk is not wanted
    severity: Severity = "error" if effect or both_gpu or wrong_won else "warning"
    keep = wanted or on_disk or owners[-1]
    wheels = dict.fromkeys(owner.name for owner in owners if not owner.record)
    remedy = Uninstall(list(wheels), then=_reinstall(keep))
    diagnosis = Diagnosis("package-clobber", "\n".join(lines), [remedy])
    # NVIDIA's wheels for two CUDA majors clash in a dozen pairs, for one reason.
    is_nvidia = all(owner.is_cuda_component for owner in owners)
    cause = "nvidia" if is_nvidia and severity != "error" else keep.name
    losers = [owner.name for owner in owners if owner is not keep]
    return symptom_of(installation, diagnosis, cause, *losers, severity=severity)


def _owner_on_disk(owners: Sequence[InstalledPackage], file: str) -> InstalledPackage | None:
    """Return the owner whose copy of a file is the one on disk, if that can be told."""
    path = owners[0].path(file)
    try:
        size = os.path.getsize(path)
        fitting = [
            owner for owner in owners if owner.files.get(file, RecordedFile()).size == str(size)
        ]
        if len(fitting) > 1 and size <= _LARGEST_HASHED:
            digest = record_hash(path)
            fitting = [owner for owner in fitting if owner.files[file].digest.endswith(digest)]
    except OSError:
        return None
    return fitting[0] if len(fitting) == 1 else None


def _wanted_owner(
    installation: Installation, owners: Sequence[InstalledPackage]
) -> InstalledPackage | None:
    """Return the GPU variant of a pair, or the one for the CUDA that the other packages use."""
    by_name = {owner.name: owner for owner in owners}
    for pair in stand_ins():
        if {pair.package, pair.replaced} == by_name.keys() and not pair.yields:
            return by_name[pair.package]
    majors = set()
    for package in installation.packages:
        family = package.family
        is_user = family and not family.component and family.role != "bindings"
        if is_user and package not in owners and package.evidence.cuda:
            majors.add(package.evidence.cuda.major)
    fitting = [
        owner
        for owner in owners
        if not owner.record and owner.evidence.cuda and owner.evidence.cuda.major in majors
    ]
    return fitting[0] if len(fitting) == 1 else None


def _reinstall(package: InstalledPackage) -> Remedy:
    return Reinstall(known_package(package))


def _is_cuda_library(path: str) -> bool:
    return component_of(os.path.basename(path)) is not None
