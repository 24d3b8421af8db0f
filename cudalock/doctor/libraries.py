"""Why a library is not found."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator

from cudalock.binary.loader import Loaded
from cudalock.core.findings import Finding, Severity
from cudalock.cuda.constraints import supplier
from cudalock.cuda.libraries import component_of, soname_version
from cudalock.cuda.tables import table
from cudalock.doctor.installation import Installation
from cudalock.doctor.remedies import for_this_torch, unshadow, with_own_rpath
from cudalock.doctor.replay import Load, Replay
from cudalock.doctor.symptoms import Symptom
from cudalock.evidence.names import cuda_of_sonames
from cudalock.installed.packages import TORCH_LIBRARY, Package

DRIVER = "libcuda.so.1"
GET_DRIVER = "install the NVIDIA driver, or use a GPU node; start a container with `--gpus all`"


def missing_library(
    replay: Replay, load: Load, user: Loaded | None, soname: str
) -> Iterator[Symptom]:
    installation, package = replay.installation, load.package
    how = f"{installation.short(user.path)} links it" if user else "the package opens it by name"
    severity: Severity = "error"
    code, fix = "library-missing", "install the system package that has it"
    headline, details = f"{package} cannot load {soname}", [how]
    if soname == DRIVER:
        if load.stage == "late":
            return
        code, fix = "libcuda-missing", GET_DRIVER
        headline = f"{package} cannot be imported without the driver's {DRIVER}"
        details += filter(None, [load.row.get("hides")])
        severity = "error" if load.stage == "imports" else "warning"
    elif owner := installation.lost(soname):
        code = "cuda-lib-missing" if component_of(soname) else code
        details, fix = [f"{how}; {owner}'s copy is gone or damaged"], installation.reinstall(owner)
    elif component_of(soname):
        yield _missing_cuda(replay, load, soname, how)
        return
    elif TORCH_LIBRARY.match(soname):
        code, detail, fix = missing_torch_library(installation, package, soname)
        details.append(detail)
    elif soname.startswith("libmkl"):
        code, fix = "mkl-symbol", installation.install(installation.named("mkl"), "mkl<2024.1")
    elif load.stage != "imports":
        if re.match(table("loading")["plug-ins"], soname):
            return
        severity = "warning"
    finding = Finding(code, severity, "\n".join([headline, *details]), fix)
    yield Symptom(finding, DRIVER if soname == DRIVER else package.name, (package.name,))


def missing_part(installation: Installation, load: Load) -> Iterator[Symptom]:
    assert load.by
    beside = os.path.join(os.path.dirname(os.path.realpath(load.by.path)), load.name)
    code = "nvrtc-builtins" if "builtins" in load.name else "cuda-lib-missing"
    message = f"{load.by.name} cannot load {load.name}, which it opens by name at first use"
    owner = installation.lost(load.name)
    if os.path.exists(beside):
        message += (
            f"\nit lies beside {installation.short(load.by.path)}, which does not search there"
        )
        fix = with_own_rpath(load.by.path)
    elif owner:
        message, fix = f"{message}\n{owner}'s copy is gone", installation.reinstall(owner)
    else:
        message += f"\nit is not beside {installation.short(load.by.path)}"
        fix = installation.relock()
    yield Symptom(Finding(code, "error", message, fix), load.by.name)


def _missing_cuda(replay: Replay, load: Load, soname: str, how: str) -> Symptom:
    installation, package, component = replay.installation, load.package, component_of(soname)
    cuda = cuda_of_sonames([soname]) or package.evidence.cuda
    torch = installation.torch.evidence.cuda if installation.torch else None
    optional = load.stage == "maybe" and component and component.feature
    severity: Severity = "warning" if optional else "error"
    lines, fixes = [f"{package} cannot load {soname}"], [installation.relock()]
    if copies := installation.copies(soname):
        every = (installation.copies(name) for name in installation.sonames if component_of(name))
        folders = sorted({os.path.dirname(path) for paths in every for path in paths[:1]})
        # NVIDIA's wheels have a folder each, and one export has to serve them all.
        own = os.path.dirname(copies[0])
        folder = shlex.quote(":".join(f for f in folders if f == own or "/nvidia/" in f))
        lines.append(f"{how}, and does not search {installation.short(os.path.dirname(copies[0]))}")
        rest = "${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        fixes.append(f"as a last resort: export LD_LIBRARY_PATH={folder}{rest}")
        if replay.with_torch and replay.with_torch.by_name(soname):
            lines.append("it works only where torch, which loads that copy, is imported first")
            severity = "warning"
        loader = load.row.get("loader", "")
        if loader and package.mentions(f"def {loader.partition('.')[2]}", "*/__init__.py"):
            severity, fixes = "warning", [f"call {loader}() before using the GPU", *fixes]
    elif cuda and torch and not cuda.overlaps(torch) and package.evidence.torch_link:
        lines.append(
            f"{how}: it was built for CUDA {cuda}, and {installation.torch} for CUDA {torch}"
        )
        fixes = [for_this_torch(installation, package)]
    else:
        lines.append(f"{how}, and neither the environment nor the system has it")
        wheel = supplier(soname, cuda) if cuda else None
        if wheel and package is installation.torch:  # which finds NVIDIA's wheels by itself
            fixes.insert(0, installation.pip("install", f"{package.name}=={package.version}"))
        elif wheel:
            lines.append(f"its wheel is {wheel[0]}")
    finding = Finding("cuda-lib-missing", severity, "\n".join(lines), "\n".join(fixes))
    return Symptom(finding, package.name)


def missing_torch_library(
    installation: Installation, package: Package, soname: str
) -> tuple[str, str, str]:
    """Return the code, the reason and the fix for a library of torch's that is not found."""
    torch = installation.torch
    if torch is None:
        return "library-missing", "torch is not installed", installation.pip("install", "torch")
    if torch.evidence.kind == "cpu" and re.search("cuda|gpu", soname):
        return "cpu-build", f"{torch} is built without CUDA", installation.relock()
    detail = f"it was built for another torch: {torch} has no such library"
    return "torch-abi-mismatch", detail, for_this_torch(installation, package)


def shadowed(installation: Installation, load: Load, library: Loaded) -> Iterator[Symptom]:
    """Report a CUDA library that is loaded in place of the environment's.

    A foreign copy often works, so this alone is a warning; an older cuDNN does not.
    """
    component = component_of(library.name)
    if not component or installation.environment.holds(library.path):
        return
    for hidden in installation.hidden_by(library, library.name)[:1]:
        found = _release(soname_version(os.path.basename(os.path.realpath(library.path))))
        own = _release(installation.owners(hidden)[0].version)
        if component.name == "cudnn" and len(found) == 2 and found < own:
            older, newer = (".".join(map(str, each)) for each in (found, own))
            headline = f"{load.package} gets cuDNN {older} in place of the environment's {newer}"
            yield hiding(installation, library, hidden, headline, "error")
        else:
            headline = f"{load.package} gets another {library.name} than the environment's"
            yield hiding(installation, library, hidden, headline, "warning")


def hiding(
    installation: Installation, winner: Loaded, hidden: str, headline: str, severity: Severity
) -> Symptom:
    is_cudnn = winner.name.startswith("libcudnn") and severity == "error"
    message = (
        f"{headline}\n{installation.short(winner.path)} wins, through {winner.route}\n"
        f"it hides {installation.short(hidden)}"
    )
    code = "cudnn-mismatch" if is_cudnn else "cuda-lib-shadowed"
    finding = Finding(code, severity, message, unshadow(installation, winner, hidden))
    return Symptom(finding, os.path.dirname(winner.path))


def mixed_parts(installation: Installation, load: Load) -> Iterator[Symptom]:
    assert load.by
    part, whole = load.group[0], load.by
    folder = os.path.dirname(os.path.realpath(whole.path))
    if os.path.dirname(os.path.realpath(part.path)) == folder:
        return
    own = os.path.join(folder, load.name)
    headline = f"{whole.name} gets its {load.name} from another place than itself"
    if "builtins" in load.name:
        # Where the name has no version, only the soname tells the release.
        releases = [soname_version(each.file.soname or "") for each in (part, whole)]
        if not soname_version(load.name) and releases[0] != releases[1]:
            message = f"{headline}\n{part.path} is of CUDA {releases[0]}, through {part.route}"
            finding = Finding("nvrtc-builtins", "error", message, unshadow(installation, part, own))
            yield Symptom(finding, whole.name)
    elif os.path.exists(own):
        same = os.path.getsize(own) == os.path.getsize(part.path)
        yield hiding(installation, part, own, headline, "warning" if same else "error")


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", version)[:2]))
