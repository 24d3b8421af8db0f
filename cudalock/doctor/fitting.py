"""The fit rules, applied to what is installed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from cudalock.core.findings import Finding
from cudalock.cuda.audit import as_loaded
from cudalock.cuda.constraints import constraints
from cudalock.cuda.evidence import UNKNOWN_STABLE_ABI, UNKNOWN_TORCH, Evidence
from cudalock.cuda.fit import fit
from cudalock.doctor.installation import Installation
from cudalock.doctor.remedies import for_this_torch
from cudalock.doctor.replay import Replay
from cudalock.doctor.symptoms import Symptom
from cudalock.installed.packages import Package
from cudalock.installed.records import normalise

_MISFITS = ("gpu-too-new", "gpu-too-old", "driver-too-old", "ptx-too-new", "cpu-build")


def fit_symptoms(replay: Replay, packages: Sequence[Package]) -> Iterator[Symptom]:
    """A library that nothing loads, as one left from an earlier install, is not judged."""
    installation = replay.installation
    loaded = {
        owner for load in replay.loads for e in load.group for owner in installation.owners(e.path)
    }
    judged = [p for p in packages if p in loaded or not (p.family and p.family.component)]
    judged.sort(key=lambda each: not (each.family and each.family.role == "framework"))
    builds = [package.evidence for package in judged]
    for package in judged:
        build = as_loaded(package.evidence, builds)
        # The replay has seen which torch an extension needs, where metadata could not tell.
        if build.gap in (UNKNOWN_TORCH, UNKNOWN_STABLE_ABI):
            build = replace(build, gap=None)
        for symptom in misfits(installation, build):
            # Beside GPU builds, a CPU build of a lesser package is most likely meant.
            if symptom.finding.code == "cpu-build" and package is not installation.torch:
                symptom = replace(symptom, finding=replace(symptom.finding, severity="warning"))
            yield symptom
        yield from _unmet_demands(installation, package)
        yield from _old_cudnn(installation, package)
    yield from _missing_plugins(installation, packages)


def misfits(installation: Installation, build: Evidence) -> Iterator[Symptom]:
    if installation.target.gpus:
        for finding in fit(build, installation.target).findings:
            if finding.code in _MISFITS:
                finding = replace(finding, fix=installation.relock())
            elif finding.code == "unknown-fit":
                finding = replace(finding, fix="run one of its kernels to find out")
            yield Symptom(finding, "the target", (build.name,))


def _unmet_demands(installation: Installation, package: Package) -> Iterator[Symptom]:
    """Yield what a package needs of other packages, and does not get.

    Libraries are left to the replay, since the system may supply them.
    """
    for demand in constraints(package.evidence, installation.target):
        other = installation.torch if demand.name == "torch" else installation.named(demand.name)
        by_symbols = demand.code == "torch-abi-mismatch"
        if demand.library or by_symbols or other is None:
            continue
        if objection := demand.objection(other.evidence):
            message = f"{package} {demand.why}, but {other} {objection}"
            fix = installation.install(other, f"{demand.name}{demand.specifier}")
            code = "cpu-build" if other.evidence.kind == "cpu" else demand.code
            if demand.cuda:
                fix = (
                    installation.relock()
                    if code == "cpu-build"
                    else for_this_torch(installation, package)
                )
            only_builds = code == "build-tooling"
            finding = Finding(code, "warning" if only_builds else "error", message, fix)
            yield Symptom(
                finding,
                demand.name if demand.name != "torch" else package.name,
                (package.name, other.name),
            )


def _old_cudnn(installation: Installation, package: Package) -> Iterator[Symptom]:
    """Report a cuDNN that is too old for a package.

    Frameworks refuse a cuDNN older than the one that they name, if only in an extra.
    """
    if package.metadata and package.family:
        for line in package.metadata.requires:
            try:
                needed = Requirement(line) if re.match(r"nvidia[-_]cudnn", line) else None
                cudnn = installation.named(normalise(needed.name)) if needed else None
                floors = (
                    [s.version for s in needed.specifier if s.operator in ("==", ">=")]
                    if needed
                    else []
                )
                if (
                    cudnn
                    and floors
                    and Version(cudnn.version).release[:2] < Version(floors[0]).release[:2]
                ):
                    assert needed
                    message = f"{package} needs cuDNN {floors[0]} or newer, not {cudnn}"
                    fix = installation.install(cudnn, f"{cudnn.name}{needed.specifier}")
                    yield Symptom(
                        Finding("cudnn-mismatch", "error", message, fix),
                        cudnn.name,
                        (package.name,),
                    )
            except (InvalidRequirement, InvalidVersion):
                continue


def _missing_plugins(installation: Installation, packages: Sequence[Package]) -> Iterator[Symptom]:
    with_gpu = [
        p.name for p in packages if p.evidence.kind == "gpu" and p.family and not p.family.component
    ]
    if installation.target.gpus:
        for package in packages:
            plugin = package.family.plugin if package.family else None
            library = installation.named(f"{package.name}lib")
            if not plugin or (library and library.evidence.kind == "gpu"):
                continue
            if not any(re.fullmatch(plugin.format(major="[0-9]+"), p.name) for p in packages):
                message = f"{package} has no CUDA plugin, and runs on the CPU"
                finding = Finding(
                    "cpu-build", "warning" if with_gpu else "error", message, installation.relock()
                )
                yield Symptom(finding, package.name, (package.name,))
