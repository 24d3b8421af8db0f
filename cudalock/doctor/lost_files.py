"""Packages that have lost files, as after a purge of scratch storage."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from cudalock.core.findings import Finding, Severity
from cudalock.cuda.libraries import component_of
from cudalock.doctor.environment import Environment
from cudalock.doctor.installation import Installation
from cudalock.doctor.symptoms import Symptom
from cudalock.install.conda_layer import installed_packages
from cudalock.install.losses import Loss, conda_losses, locked_losses, wheel_losses
from cudalock.install.prefix import Prefix
from cudalock.install.records import distributions, normalise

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
