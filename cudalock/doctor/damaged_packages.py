"""GPU packages that are not all there, or are not for this Python."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from cudalock.core.findings import Finding, Severity
from cudalock.cuda.libraries import component_of
from cudalock.cuda.library_names import is_shared_library
from cudalock.doctor.installation import Installation
from cudalock.doctor.packages import Package
from cudalock.doctor.symptoms import Symptom
from cudalock.install.records import normalise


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
