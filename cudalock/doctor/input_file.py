"""An environment as an input file: what was asked for, as opposed to what came with it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from cudalock.core.redaction import redact
from cudalock.cuda.families import families_table, meanings
from cudalock.doctor.examination import Examination
from cudalock.doctor.installation import Installation
from cudalock.index.channels import spec_name
from cudalock.installed.packages import InstalledPackage
from cudalock.system.files import path_of_url

_TOOLING = {"python", "pip", "setuptools", "wheel", "uv", "conda", "cudalock"}


def input_text(examination: Examination) -> str:
    """Return an environment as the text of an input file.

    Versions are kept, but for those of the packages that a fault may lie in.
    """
    installation = examination.installation
    blamed: set[str] = set()
    dropped: set[str] = set()
    for symptom in examination.symptoms:
        if symptom.finding.severity == "error":
            blamed.update(symptom.packages)
            if symptom.finding.code == "package-clobber":
                dropped.update(symptom.packages)
    # GPU packages pin each other, so they can only move together.
    with_gpu = {package.name for package in installation.packages if package.uses_gpu}
    if with_gpu & (blamed - dropped):
        blamed |= with_gpu
    lines = {
        " ".join(_line(package, pinned=package.name not in blamed).splitlines())
        for package in _requested(installation)
        if package.name not in dropped
    }
    python = installation.environment.version
    return "\n".join([f"python=={python.major}.{python.minor}", *sorted(lines), ""])


def _requested(installation: Installation) -> Iterator[InstalledPackage]:
    """Yield torch, and the packages that nothing needs or that conda was asked for."""
    needed = {name for package in installation.packages for name in _needs(package)}
    needed -= _asked_of_conda(installation.environment.root)
    for package in installation.packages:
        names = {package.name, *package.evidence.python_names}
        is_leaf = needed.isdisjoint(names) or package is installation.torch
        if is_leaf and not _comes_along(package):
            yield package


def _needs(package: InstalledPackage) -> list[str]:
    if package.record:
        return package.record.needed_names
    return package.required_names(unless="extra")


def _asked_of_conda(root: Path) -> set[str]:
    try:
        history = (root / "conda-meta" / "history").read_text(errors="replace")
    except OSError:
        return set()
    specs = re.findall(r"(?m)^# (?:update|install) specs: (.*)", history)
    return set(map(spec_name, re.findall(r"""['"]([^'"]+)['"]""", " ".join(specs))))


def _comes_along(package: InstalledPackage) -> bool:
    """Would a solve or an installer bring it by itself?"""
    family = package.family
    if family and (family.component or family.is_toolkit or family.role == "bindings"):
        return True
    is_plugin = re.fullmatch(r"jax-cuda[0-9]+-\w+", package.name)
    return bool(is_plugin) or package.name in _TOOLING


def _line(package: InstalledPackage, *, pinned: bool) -> str:
    origin = package.origin
    url = redact(str(origin.get("url", "")))
    if isinstance(repository := origin.get("vcs_info"), dict):
        folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        return f"{package.name} @ git+{url}@{repository.get('commit_id')}{folder}"
    if "dir_info" in origin:
        flag = "-e " if "editable" in str(origin["dir_info"]) else ""
        return f"{flag}{path_of_url(url)}"
    name = f"conda:{package.name}" if package.record else _general_name(package.name)
    if pinned:
        return f"{name}=={package.version.partition('+')[0]}"
    return f"{name}  # was {package.version}"


def _general_name(name: str) -> str:
    """Return the alias that lets a solve choose among builds, as `cupy` for `cupy-cuda12x`."""
    for alias in families_table().alias:
        if name in meanings(alias) and len(meanings(alias)) > 1:
            return alias
    return name
