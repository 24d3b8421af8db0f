"""An environment as an input file: what was asked for, as opposed to what came with it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from cudalock.core.redaction import redact
from cudalock.cuda.families import families_table, meanings
from cudalock.doctor.examination import Examination
from cudalock.doctor.installation import Installation
from cudalock.index.channels import spec_name
from cudalock.installed.packages import Package
from cudalock.system.files import path_of_url

_TOOLING = {"python", "pip", "setuptools", "wheel", "uv", "conda", "cudalock"}


def input_text(examination: Examination) -> str:
    """Return an environment as the text of an input file.

    Versions are kept, but for those of the packages that a fault may lie in.
    """
    installation = examination.installation
    faults = [each for each in examination.symptoms if each.finding.severity == "error"]
    blamed = {name for each in faults for name in each.packages}
    dropped = {n for s in faults if s.finding.code == "package-clobber" for n in s.packages}
    # GPU packages pin each other, so they can only move together.
    if any(
        package.uses_gpu for package in installation.packages if package.name in blamed - dropped
    ):
        blamed |= {package.name for package in installation.packages if package.uses_gpu}
    requested = (p for p in _requested(installation) if p.name not in dropped)
    lines = sorted({_line(package, pinned=package.name not in blamed) for package in requested})
    python = installation.environment.version
    return "".join(f"{line}\n" for line in (f"python=={python.major}.{python.minor}", *lines))


def _requested(installation: Installation) -> Iterator[Package]:
    needed = {name for package in installation.packages for name in _needs(package)}
    with contextlib.suppress(OSError):
        history = (installation.environment.root / "conda-meta" / "history").read_text(
            errors="replace"
        )
        specs = re.findall(r"(?m)^# (?:update|install) specs: (.*)", history)
        needed -= set(map(spec_name, re.findall(r"""['"]([^'"]+)['"]""", " ".join(specs))))
    for package in installation.packages:
        family = package.family
        comes_along = family and (
            family.component or family.is_toolkit or family.role == "bindings"
        )
        names = {package.name, *package.evidence.python_names}
        is_plugin = re.fullmatch(r"jax-cuda[0-9]+-\w+", package.name)
        is_leaf = needed.isdisjoint(names) or package is installation.torch
        if is_leaf and not (comes_along or is_plugin or package.name in _TOOLING):
            yield package


def _needs(package: Package) -> list[str]:
    if package.record:
        return package.record.needed_names
    return package.required_names(unless="extra")


def _line(package: Package, *, pinned: bool) -> str:
    origin = package.origin
    url = redact(str(origin.get("url", "")))
    if isinstance(repository := origin.get("vcs_info"), dict):
        folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        line = f"{package.name} @ git+{url}@{repository.get('commit_id')}{folder}"
    elif "dir_info" in origin:
        line = str(path_of_url(url))
        if "editable" in str(origin["dir_info"]):
            line = f"-e {line}"
    else:
        aliases = (
            name
            for name in families_table().alias
            if package.name in meanings(name) and len(meanings(name)) > 1
        )
        name = f"conda:{package.name}" if package.record else next(aliases, package.name)
        version = package.version.partition("+")[0]
        line = f"{name}=={version}" if pinned else f"{name}  # was {package.version}"
    return " ".join(line.splitlines())
