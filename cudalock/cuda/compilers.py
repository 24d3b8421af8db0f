"""Whether the compilers that a package carries can serve a target."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cudalock.core.findings import Finding
from cudalock.cuda import toolkits
from cudalock.cuda.evidence import Compiler, Evidence
from cudalock.cuda.fit import fit
from cudalock.cuda.libraries import components
from cudalock.cuda.target import Gpu, Target
from cudalock.cuda.values import Capability, CudaVersion

_BLACKWELL = Capability(10, 0)


def compiler_findings(build: Evidence, builds: Sequence[Evidence], target: Target) -> list[Finding]:
    """The feature that a build's compilers cost it, unless a locked ptxas takes their place."""
    faults = list(own_faults(build, target))
    if not faults or spare_ptxas(build, builds, target):
        return []
    family = build.family
    feature = family.feature if family and family.feature else f"compiling by {build.name}"
    return [Finding("feature-lost", "note", f"no {feature}: {faults[0]}")]


def own_faults(build: Evidence, target: Target) -> Iterator[str]:
    """Why its compilers cannot serve the target's GPUs, where the rest of it could."""
    if not build.compilers or any(e.code == "feature-lost" for e in fit(build, target).findings):
        return
    for gpu in target.gpus:
        for compiler in _used_for(build, gpu):
            if fault := _fault(compiler.cuda, gpu, target):
                yield f"the {compiler.name} of {build} is from CUDA {compiler.cuda}, {fault}"


def could_serve(build: Evidence, cuda: CudaVersion, target: Target) -> bool:
    """Could a ptxas of this release take the place of the build's own?"""
    family = build.family
    if not (family and family.ptxas_variable):
        return False
    if cuda.major < 12 and not (family.ptxas_11_serves and build.version in family.ptxas_11_serves):
        return False
    return not any(_fault(cuda, gpu, target) for gpu in target.gpus)


def spare_ptxas(build: Evidence, builds: Sequence[Evidence], target: Target) -> Evidence | None:
    """The wheel whose ptxas a build is to use, if its own does not serve."""
    if not any(own_faults(build, target)):
        return None
    wheels = (each for each in builds if not each.conda and each.family and each.cuda)
    nvcc = (
        each for each in wheels if each.family and each.family.component == components()["nvcc"]
    )
    return next(
        (each for each in nvcc if each.cuda and could_serve(build, each.cuda, target)), None
    )


def _used_for(build: Evidence, gpu: Gpu) -> list[Compiler]:
    special = [each for each in build.compilers if each.name.endswith("blackwell")]
    if special and gpu.capability >= _BLACKWELL:
        return special
    general = [each for each in build.compilers if each not in special]
    # With several releases of one compiler, it picks among them.
    return general if len({each.name for each in general}) == len(general) else []


def _fault(cuda: CudaVersion, gpu: Gpu, target: Target) -> str | None:
    if target.driver and not toolkits.runs_machine_code(target.driver, cuda):
        return f"whose code {target.driver} cannot load"
    first = toolkits.first_toolkit(gpu.capability)
    is_too_new = first is not None and cuda.latest < first.cuda.earliest
    if is_too_new or gpu.capability < toolkits.lowest_capability(cuda):
        return f"which does not know the {gpu}"
    return None
