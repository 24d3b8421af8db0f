"""What a set of builds runs on, which may be more than the target that it was chosen for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from cudalock.cuda import toolkits
from cudalock.cuda.audit import as_loaded
from cudalock.cuda.conda import conda_row
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.fit import fit, lowest_gpu, relies_on_ptx
from cudalock.cuda.gpus import is_integrated, is_listed
from cudalock.cuda.target import Gpu, Target, is_windows
from cudalock.cuda.values import Capability, CudaVersion, DriverVersion


def lowest_driver(
    builds: Sequence[Evidence], target: Target, toolkit: CudaVersion | None
) -> DriverVersion | None:
    """The oldest driver for these builds. `toolkit` is the conda layer's CUDA, if there is one."""
    if target.driver is None:
        return None
    minimums = []
    for build in builds:
        if (family := build.family) and family.is_optional:
            continue
        if build.cuda:
            floor = toolkits.minimum_driver(build.cuda, windows=is_windows(target.platform))
            minimums.append(floor or target.driver.version)
        if build.conda and conda_row(build.name).makes_ptx and toolkit:
            minimums.append(toolkits.paired_driver(toolkit) or target.driver.version)
        writer = build.ptx_cuda or build.cuda
        if writer and any(relies_on_ptx(build, gpu) for gpu in target.gpus):
            minimums.append(toolkits.paired_driver(writer) or target.driver.version)
    return max(minimums, default=None)


def architectures(builds: Sequence[Evidence], target: Target) -> tuple[Capability, ...]:
    """The target's GPUs, and every other chip that all builds fit without a warning."""
    builds = [
        build
        for build in builds
        if build.kind == "gpu" or build.sass or build.gap or lowest_gpu(build)
    ]
    if not target.gpus or all(build.family and build.family.is_optional for build in builds):
        return ()
    chips = {chip for row in toolkits.toolkits() for chip in row.adds if is_listed(chip)}
    if target.platform != "linux-aarch64":
        chips = {chip for chip in chips if not is_integrated(chip)}

    def fits(chip: Capability) -> bool:
        there = replace(target, gpus=(Gpu(chip.sm, chip),))
        verdicts = (fit(as_loaded(build, builds), there) for build in builds)
        return all(
            finding.severity == "note" for verdict in verdicts for finding in verdict.findings
        )

    return tuple(sorted({*filter(fits, chips), *(gpu.capability for gpu in target.gpus)}))
