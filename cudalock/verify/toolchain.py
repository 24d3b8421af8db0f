"""What Triton needs from the machine at run time, where it compiles a C launcher."""

from __future__ import annotations

import shutil
from pathlib import Path

from cudalock.core.findings import Finding
from cudalock.cuda.families import family_of
from cudalock.cuda.target import Gpu
from cudalock.cuda.values import Capability
from cudalock.verify.subject import Subject

_TRITON = ("triton", "pytorch-triton")


def triton_obstacle(subject: Subject, gpu: Gpu) -> str | None:
    """A reason, which the user has been told, why Triton cannot compile here."""
    family = family_of("triton")
    if family and family.lowest and gpu.capability < Capability.parse(family.lowest):
        return f"needs {Capability.parse(family.lowest).sm} or newer"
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
