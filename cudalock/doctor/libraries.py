"""Libraries that the loader does not find, and copies that win over the environment's own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from cudalock.binary.loader import LIBRARY_PATH, Loaded
from cudalock.core.findings import Severity
from cudalock.cuda.libraries import component_of, soname_version
from cudalock.diagnosis.libraries import (
    LibraryKind,
    cause_of_library,
    is_plug_in,
    kind_of_library,
)
from cudalock.diagnosis.remedies import Advice, Diagnosis, Reinstall, Relock, Remedy, SetVariable
from cudalock.doctor.installation import Installation
from cudalock.doctor.replay import Load, Replay
from cudalock.doctor.symptoms import (
    Symptom,
    known_about,
    known_package,
    patched,
    symptom_of,
    unshadow,
)
from cudalock.installed.packages import InstalledPackage

DRIVER = "libcuda.so.1"


def diagnose_library(
    installation: Installation, package: InstalledPackage, name: str, wanted_by: str
) -> Diagnosis:
    """Return why a package cannot load a library or a DLL, given the environment's files."""
    lost_from = installation.lost(name)
    copies = installation.copies(name)
    return cause_of_library(
        name,
        known_about(installation, package),
        wanted_by=wanted_by,
        lost_from=known_package(lost_from) if lost_from else None,
        lies_in=installation.short(os.path.dirname(copies[0])) if copies else "",
    )


def missing_library(
    replay: Replay, load: Load, user: Loaded | None, soname: str
) -> Iterator[Symptom]:
    """Yield the symptom of a library that `user` links, or else that the package opens by name."""
    installation = replay.installation
    package = load.package
    severity = _severity(installation, load, soname)
    if severity is None:
        return
    how = f"{installation.short(user.path)} links it" if user else "the package opens it by name"
    cause = diagnose_library(installation, package, soname, how)
    if soname == DRIVER:
        cause = cause._replace(message=f"{cause.message}\n{load.row.hides}".strip())
        yield symptom_of(installation, cause, DRIVER, package.name, severity=severity)
    elif installation.lost(soname) or not component_of(soname):
        yield symptom_of(installation, cause, package.name, package.name, severity=severity)
    elif installation.copies(soname):
        yield _of_unsearched_copy(replay, load, soname, cause, severity)
    else:
        yield symptom_of(installation, cause, package.name, severity=severity)


def missing_part(installation: Installation, load: Load) -> Iterator[Symptom]:
    """Yield the symptom of a part that NVRTC or cuDNN opens by name, and does not find."""
    whole = load.by
    assert whole
    remedy: Remedy
    if os.path.exists(os.path.join(_real_folder(whole), load.name)):
        why = f"it lies beside {installation.short(whole.path)}, which does not search there"
        remedy = Advice(patched(whole.path, "--force-rpath --set-rpath '$ORIGIN'"))
    elif owner := installation.lost(load.name):
        why = f"{owner}'s copy is gone"
        remedy = Reinstall(known_package(owner))
    else:
        why = f"it is not beside {installation.short(whole.path)}"
        remedy = Relock()
    message = f"{whole.name} cannot load {load.name}, which it opens by name at first use\n{why}"
    code = "nvrtc-builtins" if "builtins" in load.name else "cuda-lib-missing"
    yield symptom_of(installation, Diagnosis(code, message, [remedy]), whole.name)


def shadowed(installation: Installation, load: Load, library: Loaded) -> Iterator[Symptom]:
    """Report a CUDA library that is loaded in place of the environment's.

    A foreign copy often works, so this alone is a warning; an older cuDNN does not.
    """
    component = component_of(library.name)
    if not component or installation.environment.holds(library.path):
        return
    hidden = next(iter(installation.hidden_by(library, library.name)), None)
    if hidden is None:
        return
    found = _release(soname_version(os.path.basename(os.path.realpath(library.path))))
    own = _release(installation.owners(hidden)[0].version)
    if component.name == "cudnn" and len(found) == 2 and found < own:
        headline = f"{load.package} gets cuDNN {_dotted(found)}"
        headline += f" in place of the environment's {_dotted(own)}"
        yield hiding(installation, library, hidden, headline, "error")
    else:
        headline = f"{load.package} gets another {library.name} than the environment's"
        yield hiding(installation, library, hidden, headline, "warning")


def hiding(
    installation: Installation, winner: Loaded, hidden: str, headline: str, severity: Severity
) -> Symptom:
    """Return the symptom of a copy of a library that hides a better one."""
    is_cudnn = winner.name.startswith("libcudnn") and severity == "error"
    message = (
        f"{headline}\n{installation.short(winner.path)} wins, through {winner.route}\n"
        f"it hides {installation.short(hidden)}"
    )
    code = "cudnn-mismatch" if is_cudnn else "cuda-lib-shadowed"
    cause = Diagnosis(code, message, unshadow(installation, winner, hidden))
    return symptom_of(installation, cause, os.path.dirname(winner.path), severity=severity)


def mixed_parts(installation: Installation, load: Load) -> Iterator[Symptom]:
    """Report a library that gets one of its parts from another folder than its own."""
    part = load.group[0]
    whole = load.by
    assert whole
    if _real_folder(part) == _real_folder(whole):
        return
    own = os.path.join(_real_folder(whole), load.name)
    headline = f"{whole.name} gets its {load.name} from another place than itself"
    if "builtins" in load.name:
        # Where the name has no version, only the soname tells the release.
        release = soname_version(part.file.soname or "")
        if not soname_version(load.name) and release != soname_version(whole.file.soname or ""):
            message = f"{headline}\n{part.path} is of CUDA {release}, through {part.route}"
            cause = Diagnosis("nvrtc-builtins", message, unshadow(installation, part, own))
            yield symptom_of(installation, cause, whole.name)
    elif os.path.exists(own):
        same = os.path.getsize(own) == os.path.getsize(part.path)
        yield hiding(installation, part, own, headline, "warning" if same else "error")


def _severity(installation: Installation, load: Load, soname: str) -> Severity | None:
    """Return how much the absence of a library matters at a load's stage; None for not at all."""
    if load.stage == "imports":
        return "error"
    if soname == DRIVER:
        return None if load.stage == "late" else "warning"
    if installation.lost(soname):
        return "error"
    if component := component_of(soname):
        return "warning" if load.stage == "maybe" and component.feature else "error"
    if kind_of_library(soname) in (LibraryKind.TORCH, LibraryKind.MKL):
        return "error"
    return None if is_plug_in(soname) else "warning"


def _of_unsearched_copy(
    replay: Replay, load: Load, soname: str, cause: Diagnosis, severity: Severity
) -> Symptom:
    """Add the ways in which a package may still come by a copy that it does not search for."""
    installation = replay.installation
    package = load.package
    folders = _cuda_folders(installation, soname)
    search = SetVariable(LIBRARY_PATH, ":".join(folders), prepend=True, lead="as a last resort: ")
    message = cause.message
    remedies = [*cause.remedies, search]
    if replay.with_torch and replay.with_torch.by_name(soname):
        message += "\nit works only where torch, which loads that copy, is imported first"
        severity = "warning"
    loader = load.row.loader
    if loader and package.mentions(f"def {loader.partition('.')[2]}", "*/__init__.py"):
        remedies.insert(0, Advice(f"call {loader}() before using the GPU"))
        severity = "warning"
    cause = Diagnosis(cause.code, message, remedies)
    return symptom_of(installation, cause, package.name, severity=severity)


def _cuda_folders(installation: Installation, soname: str) -> list[str]:
    """Return a library's folder and those of NVIDIA's wheels, so that one export serves all."""
    folders = {os.path.dirname(installation.copies(soname)[0])}
    for name in filter(component_of, installation.sonames):
        copies = installation.copies(name)
        if copies and "/nvidia/" in os.path.dirname(copies[0]):
            folders.add(os.path.dirname(copies[0]))
    return sorted(folders)


def _real_folder(library: Loaded) -> str:
    return os.path.dirname(os.path.realpath(library.path))


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", version)[:2]))


def _dotted(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))
