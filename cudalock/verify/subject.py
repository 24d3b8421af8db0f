"""The environment under test, as its own Python describes it."""

from __future__ import annotations

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from cudalock.core.findings import Finding
from cudalock.cuda.families import family_of
from cudalock.cuda.target import Gpu
from cudalock.lock.graph import packages_of
from cudalock.lock.model import LockedTarget
from cudalock.verify.contents import Distribution, read_conda_packages, read_distributions
from cudalock.verify.failures import diagnose
from cudalock.verify.frameworks import FRAMEWORKS, Framework
from cudalock.verify.process import Runner
from cudalock.verify.report import Report
from cudalock.verify.subject import Subject

# A system toolkit lives under these too, so lying under one of them proves nothing.
_SYSTEM_PREFIXES = (Path("/"), Path("/usr"), Path("/usr/local"))


@dataclass(frozen=True, slots=True, kw_only=True)
class Subject:
    prefix: Path
    target: LockedTarget | None
    runner: Runner
    python_version: str
    folders: tuple[Path, ...]
    include: Path
    installed: dict[str, Distribution]
    frameworks: tuple[Framework, ...]
    cuda_libraries: tuple[Path, ...]


def read_subject(
    prefix: Path, target: LockedTarget | None, runner: Runner, report: Report
) -> Subject | None:
    """None, with a failed check, if its Python does not start."""
    results = runner.run(
        ["python"], {"modules": [each.marker or each.module for each in FRAMEWORKS]}
    )
    if failure := next((result for result in results if result.status != "passed"), None):
        report.add(failure.name, "failed", failure.detail)
        report.findings.append(diagnose(failure, "the environment's Python"))
        return None
    (facts,) = results[0].facts
    installed = read_distributions(facts["path"]) | read_conda_packages(prefix)
    locked = target.packages if target else ()
    names = {*installed, *(name for package in locked for name in package.evidence.python_names)}
    with_cuda = _asked_with_cuda(target) if target else set()
    own = [] if prefix.resolve() in _SYSTEM_PREFIXES else [prefix]
    return Subject(
        prefix=prefix,
        target=target,
        runner=runner,
        python_version=results[0].detail,
        folders=(*own, *map(Path, facts["path"])),
        include=Path(facts["include"]),
        installed=installed,
        frameworks=tuple(
            each
            for each in FRAMEWORKS
            if (each.marker or each.module) in facts["modules"]
            or any(map(each.comes_from, names))
            or each.asked_with in with_cuda
        ),
        cuda_libraries=tuple(
            path for each in installed.values() for path in each.cuda_libraries if path.exists()
        ),
    )


def _asked_with_cuda(target: LockedTarget) -> set[str]:
    """The requested packages that are GPU builds, or beside which a toolkit was asked for."""
    asked = [each for line in target.requested for each in packages_of(target, line)]
    has_toolkit = any(
        re.match(r"(conda:)?cuda(toolkit|-nvcc)?\b(?!-)", e) for e in target.requested
    )
    is_conda_toolkit = has_toolkit and bool(target.solved_for.gpus)
    return {e.name for e in asked if e.evidence.kind == "gpu" or (e.conda and is_conda_toolkit)}


_TRITON = ("triton", "pytorch-triton")


def triton_obstacle(subject: Subject, gpu: Gpu) -> str | None:
    """A reason, which the user has been told, why Triton cannot compile here."""
    family = family_of("triton")
    if family and family.lowest and gpu.capability < family.lowest:
        return f"needs {family.lowest.sm} or newer"
    missing = find_missing_tools(subject)
    return missing[0].message.splitlines()[1] if missing else None


def find_missing_tools(subject: Subject) -> list[Finding]:
    """A warning only: everything but compiling works without them."""
    if not any(name in subject.installed for name in _TRITON):
        return []
    env = subject.runner.env
    # Triton takes CC as the name of one program, and otherwise looks for these two.
    compilers = [env["CC"]] if "CC" in env else ["gcc", "clang"]
    missing, fixes = [], []
    if not any(shutil.which(name, path=env.get("PATH", "")) for name in compilers):
        missing.append(f"no C compiler: {' or '.join(compilers)} was not found")
        fixes.append("install gcc, or name a compiler in CC")
    # Debian's Python names an include folder under /usr/local, and Triton corrects for that.
    folders = {subject.include, Path(str(subject.include).replace("/usr/local/", "/usr/", 1))}
    if not any((folder / "Python.h").exists() for folder in folders):
        missing.append(f"no Python headers: Python.h is not in {subject.include}")
        fixes.append("install this Python's headers (python3-dev, or python3-devel)")
    if not missing:
        return []
    message = "\n".join(["torch.compile and other Triton kernels will not build here", *missing])
    return [Finding("missing-dev-files", "warning", message, "\n".join(fixes))]
