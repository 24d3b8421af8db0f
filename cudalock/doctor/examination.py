"""The order of an audit."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cudalock.core.findings import Finding, bad_input
from cudalock.cuda.target import Target, is_windows
from cudalock.diagnosis.commands import toolchain_at_hand, with_nvcc_advice
from cudalock.doctor.compilers import Nvcc, compiler_symptoms, find_compilers
from cudalock.doctor.dlls import dll_symptoms
from cudalock.doctor.driver import driver_symptoms, host_symptoms
from cudalock.doctor.fitting import fit_symptoms
from cudalock.doctor.imports import import_symptoms
from cudalock.doctor.installation import Installation
from cudalock.doctor.integrity import damage_symptoms, lost_file_symptoms, overlap_symptoms
from cudalock.doctor.loading import cache_symptoms, extension_symptoms, loading_symptoms
from cudalock.doctor.replay import Replay
from cudalock.doctor.symbols import numpy_symptoms, system_symptoms
from cudalock.doctor.symptoms import Symptom, merge
from cudalock.host.model import Host
from cudalock.installed.environment import InstalledEnvironment
from cudalock.installed.packages import Package
from cudalock.installed.records import RecordedFile


@dataclass(frozen=True, slots=True)
class Examination:
    installation: Installation
    symptoms: Sequence[Symptom]
    compilers: Sequence[Nvcc] = ()

    @property
    def findings(self) -> list[Finding]:
        toolchain = toolchain_at_hand(self.installation.environment.root)
        return with_nvcc_advice(merge(self.symptoms), toolchain, was_used=False)


def examine(
    environment: InstalledEnvironment, target: Target, host: Host | None, file: Path | None = None
) -> Examination:
    """With no `host`, the target is another machine, whose driver cannot be looked at."""
    replay = Replay(installation := Installation(environment, target))
    compilers = find_compilers(installation)
    on_windows = is_windows(target.platform)
    if file and on_windows:
        symptoms = list(dll_symptoms(installation, [_loose_dll(installation, file)]))
    elif file:
        library = installation.machine.read(str(file.absolute()))
        if library is None:
            problem = "is not a 64-bit shared library" if file.exists() else "does not exist"
            raise bad_input(f"{file} {problem}", "name an environment with --prefix")
        replay.run(filter(None, [installation.torch]))
        symptoms = list(extension_symptoms(replay, library))
    else:
        symptoms = list(_package_symptoms(replay))
        if host and any(each.evidence.kind == "gpu" for each in installation.packages):
            symptoms += host_symptoms(installation, host)
            if not on_windows:
                symptoms += driver_symptoms(replay, host)
        symptoms += cache_symptoms(replay)
        symptoms += import_symptoms(installation)
        if not any(package.uses_gpu for package in installation.packages):
            message = "the environment has no package that uses a GPU"
            symptoms.append(
                Symptom(Finding("no-framework", "note", message, "name another with --prefix"), "")
            )
    symptoms += compiler_symptoms(installation, compilers)
    if environment.untrusted:
        message = f"nothing in {environment.prefix} was run, since it may have come with a clone"
        fix = "if it is yours, name it with --prefix to have its Python and compilers checked too"
        symptoms.append(Symptom(Finding("foreign-prefix", "note", message, fix), "the prefix"))
    if host is None:
        symptoms = [_elsewhere(each) for each in symptoms]
    elif not target.gpus:
        message = "no GPU is visible here, so nothing was checked against one"
        fix = "name the GPU that it is for: cudalock doctor --gpu A100 --driver 535"
        symptoms.append(Symptom(Finding("no-gpu", "note", message, fix), "the target"))
    return Examination(installation, symptoms, compilers)


def examine_packages(installation: Installation, trusted: Collection[str]) -> list[Finding]:
    """Without the driver, the compilers and the imports."""
    symptoms = _package_symptoms(Replay(installation))
    held = (each for each in symptoms if not any(name in trusted for name in each.packages))
    return merge(each for each in held if each.finding.code != "libcuda-missing")


def _package_symptoms(replay: Replay) -> Iterator[Symptom]:
    installation = replay.installation
    with_gpu = [package for package in installation.packages if package.uses_gpu]
    if is_windows(installation.target.platform):
        failures = dll_symptoms(installation, installation.packages)
    else:
        replay.run(with_gpu)
        failures = loading_symptoms(replay)
    flaws = list(damage_symptoms(installation, with_gpu))
    broken = {each.cause for each in flaws if each.finding.severity == "error"}
    yield from flaws
    if not (
        installation.torch and installation.torch.name in broken
    ):  # or all that uses it would be blamed
        yield from (each for each in failures if each.cause not in broken)
    yield from lost_file_symptoms(installation, {each.cause for each in flaws if each.packages})
    yield from overlap_symptoms(installation)
    yield from fit_symptoms(replay, with_gpu)
    yield from numpy_symptoms(installation, installation.packages)
    yield from system_symptoms(replay, (p for p in installation.packages if not p.uses_gpu))


def _loose_dll(installation: Installation, file: Path) -> Package:
    site, files = str(file.absolute().parent), {file.name: RecordedFile()}
    package = Package(
        name=file.name, version="", site=site, files=files, read=installation.machine.read
    )
    if not package.dlls:
        problem = "is not a 64-bit DLL" if file.exists() else "does not exist"
        raise bad_input(f"{file} {problem}", "name an environment with --prefix")
    return package


def _elsewhere(symptom: Symptom) -> Symptom:
    if symptom.finding.code != "libcuda-missing":
        return symptom
    return replace(symptom, finding=replace(symptom.finding, severity="warning"))
