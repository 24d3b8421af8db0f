"""Packages that have lost files, as after a purge of scratch storage."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from cudalock.core.findings import Finding, Severity
from cudalock.cuda.families import stand_ins
from cudalock.cuda.libraries import component_of
from cudalock.cuda.library_names import is_shared_library
from cudalock.doctor.environment import Environment
from cudalock.doctor.installation import Installation
from cudalock.doctor.symptoms import Symptom
from cudalock.install.conda_layer import installed_packages
from cudalock.install.integrity import Loss, conda_losses, locked_losses, wheel_losses
from cudalock.install.prefix import Prefix
from cudalock.installed.packages import Package
from cudalock.installed.records import distributions, normalise, record_hash

_INSTALL = "cudalock install"


def lost_file_symptoms(installation: Installation, reported: Collection[str]) -> Iterator[Symptom]:
    """Report each package that lacks a file, unless it is `reported` as damaged already."""
    environment = installation.environment
    generation = Prefix(environment.root)
    state = generation.read_state()
    losses = list(_wheel_losses(environment))
    if state:
        for loss in locked_losses(generation, state):
            if loss.name not in reported:
                yield _symptom(installation, loss, "error", _INSTALL)
        losses = [loss for loss in losses if loss.name not in state.packages]
    elif environment.is_locked:
        message = f"the record of what was installed in {environment.prefix} is gone"
        yield Symptom(Finding("environment-changed", "error", message, _INSTALL), "lost files")
    if not state:
        losses += (
            each for each in conda_losses(environment.root) if not _replaced(installation, each)
        )

    for loss in losses:
        if loss.name in reported:
            continue
        package = installation.named(loss.name)
        if package and not environment.is_locked:
            fix = installation.reinstall(package)
        else:
            fix = installation.pip("install", "--force-reinstall", "--no-deps", loss.name)
        yield _symptom(installation, loss, "error" if _lost_code(loss) else "warning", fix)


def _wheel_losses(environment: Environment) -> Iterator[Loss]:
    """Leave out what the system or conda packaged: both move files after RECORD is written."""
    root = environment.root
    conda = {f"{root}/{file}" for each in installed_packages(root).values() for file in each.files}
    for site in environment.sites:
        if not str(site).startswith(("/usr/lib/", "/usr/lib64/")):
            infos = distributions(site)
            yield from (e for e in wheel_losses(site) if f"{infos[e.name]}/METADATA" not in conda)


def _symptom(installation: Installation, loss: Loss, severity: Severity, fix: str) -> Symptom:
    first, *others = loss.paths
    message = f"{installation.short(first)} of {loss.name} is gone"
    if others:
        message += f", with {len(others)} more of its files"
    return Symptom(Finding("environment-changed", severity, message, fix), fix)


def _lost_code(loss: Loss) -> bool:
    """Is a module gone? Images often drop tests, headers and unused libraries on purpose.

    So does pip with an `__init__.py` that two of NVIDIA's packages share, and no harm is done.
    """
    for path in (Path(each).as_posix() for each in loss.paths):
        is_module = re.search(r"/(site|dist)-packages/.*(\.pyd?|\.(abi3|cpython[^/]*)\.so)$", path)
        is_spare = re.search(r"-packages/(nvidia/|(.*/)?(tests?|examples|docs?)/)", path)
        if is_module and not is_spare and not component_of(os.path.basename(path)):
            return True
    return False


def _replaced(installation: Installation, loss: Loss) -> bool:
    """Has pip put another release in the place of this conda package? Its record then stays."""
    names = re.findall(r"site-packages/([^/-]+)-[^/]+\.(?:dist|egg)-info", "\n".join(loss.paths))
    sites = installation.environment.sites
    return any(normalise(name) in distributions(site) for name in set(names) for site in sites)


def damage_symptoms(installation: Installation, packages: Sequence[Package]) -> Iterator[Symptom]:
    for package in packages:
        if finding := _for_another_python(installation, package) or _damaged(installation, package):
            yield Symptom(finding, package.name, (package.name,))
        yield from _lacking(installation, package)


def _for_another_python(installation: Installation, package: Package) -> Finding | None:
    python, variables = installation.environment.version, installation.environment.variables
    minors = set(re.findall(r"\.cpython-3([0-9]+)", " ".join(package.library_paths)))
    if not minors or str(python.minor) in minors:
        return None
    message = (
        f"{package} is for Python 3.{min(minors)}, not 3.{python.minor}\nit is in {package.site}"
    )
    borrowed = package.site in map(
        os.path.realpath, variables.get("PYTHONPATH", "").split(os.pathsep)
    )
    fix = "unset PYTHONPATH" if borrowed else installation.reinstall(package)
    return Finding("stale-build", "error", message, fix)


def _damaged(installation: Installation, package: Package) -> Finding | None:
    """Report a package's own library that is gone or cut short.

    Images often prune NVIDIA's unused libraries; the replay notices one that is needed.
    """
    family = package.family
    if package.record or (family and family.component):
        return None
    libraries = filter(is_shared_library, package.files)
    sizes = {package.path(file): package.files[file][1] for file in libraries}
    lost = [
        path
        for path in package.library_paths
        if not component_of(os.path.basename(path))
        if not package.read(path) and sizes[path].isdigit()
        if not os.path.exists(path) or os.path.getsize(path) < int(sizes[path])
    ]
    if not lost:
        return None
    severity: Severity = (
        "warning" if family and (family.is_optional or family.variants) else "error"
    )
    message = f"{installation.short(lost[0])} of {package} is gone or cut short"
    return Finding("environment-changed", severity, message, installation.reinstall(package))


def _lacking(installation: Installation, package: Package) -> Iterator[Symptom]:
    """A warning only: many declared requirements are never imported."""
    is_main = package.family and package.family.role in ("framework", "companion")
    lines = package.metadata.requires if package.metadata and is_main else ()
    names = [normalise(re.split(r"[^\w.-]", line)[0]) for line in lines if ";" not in line]
    present = {
        name for each in installation.packages for name in (each.name, *each.evidence.pypi_names)
    }
    if absent := [n for n in names if n not in present and not re.match("nvidia|cuda-|triton", n)]:
        message = f"{package} requires {', '.join(absent)}, which the environment lacks"
        finding = Finding(
            "library-missing", "warning", message, installation.pip("install", *absent)
        )
        yield Symptom(finding, package.name)


_LARGEST_HASHED = 64 << 20


def overlap_symptoms(installation: Installation) -> Iterator[Symptom]:
    shared: dict[tuple[Package, ...], list[str]] = {}
    first: dict[tuple[str, str], Package] = {}
    for package in installation.packages:
        for file, facts in package.files.items():
            is_code = file.endswith("/__init__.py") or is_shared_library(file)
            other = first.setdefault((package.site, file), package) if is_code else package
            if other is not package and _differ(other, package, file, facts):
                shared.setdefault((other, package), []).append(file)
    for owners, files in shared.items():
        files.sort(
            key=lambda file: (not component_of(os.path.basename(file)), not is_shared_library(file))
        )
        if any(each.uses_gpu for each in owners) or is_shared_library(files[0]):
            yield _clash(installation, owners, files[0], "")


def overwritten(installation: Installation, path: str, effect: str) -> Symptom | None:
    owners = installation.owners(path)
    if len(owners) < 2:
        return None
    return _clash(installation, owners[:2], os.path.relpath(path, owners[0].site), effect)


def _differ(one: Package, other: Package, file: str, facts: tuple[str, str]) -> bool:
    if one.record or other.record:  # conda's own packages often share files, on purpose
        return not (one.record and other.record) and is_shared_library(file)
    return one.files[file] != facts and (is_shared_library(file) or not file.startswith("nvidia/"))


def _clash(
    installation: Installation, owners: Sequence[Package], file: str, effect: str
) -> Symptom:
    winner, wanted = _winner(owners, file), _wanted(installation, owners)
    lines = [f"{owners[0]} and {owners[1]} both install {file}"]
    if winner:
        lines.append(f"the file on disk is that of {winner}")
    if effect:
        lines.append(f"{effect}, which that one lacks")
    both_gpu = all(each.uses_gpu for each in owners) and not component_of(os.path.basename(file))
    wrong_won = wanted and wanted.uses_gpu and winner and winner is not wanted
    severity: Severity = "error" if effect or both_gpu or wrong_won else "warning"
    keep = wanted or winner or owners[-1]
    names = dict.fromkeys(each.name for each in owners if not each.record)
    fix = f"{installation.pip('uninstall', *names)} && {installation.reinstall(keep)}"
    finding = Finding("package-clobber", severity, "\n".join(lines), fix)
    # NVIDIA's wheels for two CUDA majors clash in a dozen pairs, for one reason.
    is_nvidia = all(each.family and each.family.component for each in owners)
    losers = tuple(each.name for each in owners if each is not keep)
    return Symptom(finding, "nvidia" if is_nvidia and severity != "error" else keep.name, losers)


def _winner(owners: Sequence[Package], file: str) -> Package | None:
    try:
        size = os.path.getsize(path := owners[0].path(file))
        fitting = [each for each in owners if each.files.get(file, "  ")[1] == str(size)]
        if len(fitting) > 1 and size <= _LARGEST_HASHED:
            digest = record_hash(path)
            fitting = [each for each in fitting if each.files[file][0].endswith(digest)]
    except OSError:
        return None
    return fitting[0] if len(fitting) == 1 else None


def _wanted(installation: Installation, owners: Sequence[Package]) -> Package | None:
    """The GPU variant of a pair, or the one for the CUDA that the rest of the environment uses."""
    by_name = {each.name: each for each in owners}
    for pair in stand_ins():
        if {pair.package, pair.replaced} == by_name.keys() and not pair.yields:
            return by_name[pair.package]
    users = (
        p for p in installation.packages if p.family and p not in owners and not p.family.component
    )
    lines = {
        p.evidence.cuda.major
        for p in users
        if p.family and p.family.role != "bindings" and p.evidence.cuda
    }
    fitting = [
        p for p in owners if not p.record and (cuda := p.evidence.cuda) and cuda.major in lines
    ]
    return fitting[0] if len(fitting) == 1 else None
