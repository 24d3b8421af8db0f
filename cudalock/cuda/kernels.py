"""Which GPU code runs on which GPU."""

from __future__ import annotations

from collections.abc import Sequence

from cudalock.cuda.gpus import gpus_table
from cudalock.cuda.values import Arch, Capability, CudaVersion


def _chip(capability: Capability) -> Capability:
    renamed = gpus_table().renamed.get(str(capability))
    return Capability.parse(renamed) if renamed else capability


def is_integrated(capability: Capability) -> bool:
    """Tell whether a chip is a Jetson's, which needs machine code of its own."""
    return str(capability) in gpus_table().integrated


def sass_runs(arch: Arch, gpu: Capability, cuda: CudaVersion | None) -> bool:
    """Tell whether machine code that this CUDA release compiled runs on a GPU."""
    built = _chip(arch.capability)
    gpu = _chip(gpu)
    if built == gpu:
        return True
    if arch.suffix == "a" or is_integrated(built):
        return False
    if is_integrated(gpu):
        joins = gpus_table().integrated_joins.get(str(gpu))
        if not (joins and cuda and cuda.earliest >= CudaVersion.parse(joins).earliest):
            return False
    return built.major == gpu.major and built.minor <= gpu.minor


def ptx_runs(arch: Arch, gpu: Capability) -> bool:
    """Can the driver compile this PTX for the GPU, given that it knows the PTX version?"""
    return sass_runs(arch, gpu, None) if arch.suffix else _chip(arch.capability) <= _chip(gpu)


def describe_code(sass: Sequence[Arch], ptx: Sequence[Arch]) -> str:
    """Return words such as `sm_50, 60, 70 with no PTX`."""
    portable = f"PTX for compute_{', '.join(map(str, ptx))}" if ptx else "no PTX"
    if not sass:
        return f"compute_{', '.join(map(str, ptx))}, as PTX alone"
    return f"sm_{', '.join(map(str, sass))} with {portable}"
