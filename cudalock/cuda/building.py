"""Compilers and source packages, from data/building.toml, and the variables that a build gets."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cache

from msgspec import field
from packaging.specifiers import SpecifierSet

from cudalock.cuda.gpus import is_integrated
from cudalock.cuda.tables import CapabilityText, Row, VersionText, load_table
from cudalock.cuda.target import Gpu
from cudalock.cuda.toolkits import first_toolkit
from cudalock.cuda.values import Capability, CudaVersion

ADD_NVCC = "add `nvcc` to cudalock's input, and build under `cudalock run`"
TOOLS = ("ptxas", "nvlink", "fatbinary", "cuobjdump", "nvdisasm", "bin2c")
NVCC_SCRIPT = """#!/bin/sh
case " $* " in *" -ccbin"* | *" --compiler-bindir"*) ;; *) set -- -ccbin {home}/bin/g++ "$@" ;; esac
exec {nvcc} "$@" -I{home}/include -L{home}/lib64
"""
# What is linked has to find the libraries again when it is loaded, also once this generation is
# gone. The prefix's own link then leads to those of the current one.
# The environment's headers come last: the Python.h of conda's Pythons before 3.9 needs its crypt.h.
GCC_SCRIPT = """#!/bin/sh
case " $* " in
*" -c "* | *" -E "* | *" -S "*) ;;
*" -o"*)
    set -- "$@" -L{home}/lib64 -L{home}/lib64/stubs
    set -- "$@" -Xlinker -rpath -Xlinker {home}/lib64 -Xlinker -rpath -Xlinker {lasting}/lib64 ;;
esac
exec {gcc} -isystem {home}/include -idirafter {root}/include "$@"
"""


class Recipe(Row, frozen=True):
    """What some source packages need in order to build. The defaults serve all others."""

    names: str = ""
    torch: bool = False
    lowest: CapabilityText | None = None
    usual: SpecifierSet = field(default_factory=SpecifierSet)
    build_requires: tuple[str, ...] = ()
    switches: Mapping[str, str] = {}
    gpu_switches: Mapping[str, str] = {}
    job_memory: int = 3


class GccMajors(Row, frozen=True):
    """The newest gcc that a CUDA release accepts, and the one to lock for it."""

    newest: int
    locked: int


class BuildingTable(Row, frozen=True):
    """data/building.toml."""

    wheels_from: int
    conda_from: int
    wheels: tuple[str, ...]
    conda: tuple[str, ...]
    conda_headers: tuple[str, ...]
    conda_library_headers: dict[str, VersionText]
    conda_requests: tuple[str, ...]
    newest_sysroot: VersionText
    gcc: dict[VersionText, GccMajors]
    backends_add: dict[str, tuple[str, ...]]
    cxx_standards: dict[str, str]
    headers: dict[str, str]
    source: tuple[Recipe, ...]


@cache
def building_table() -> BuildingTable:
    """Load data/building.toml."""
    return load_table("building", BuildingTable)


@cache
def recipe_of(name: str) -> Recipe | None:
    """Return the row for a normalised package name."""
    return next((row for row in building_table().source if re.fullmatch(row.names, name)), None)


def gcc_for(cuda: CudaVersion) -> GccMajors:
    """Return the gcc majors for a release. One older than the table has those of its first row."""
    rows = building_table().gcc
    for since, majors in reversed(rows.items()):
        if CudaVersion.parse(since).earliest <= cuda.earliest:
            return majors
    return next(iter(rows.values()))


def compiled_for(gpus: Sequence[Gpu], cuda: CudaVersion) -> list[Capability]:
    """Return each GPU's architecture, or an earlier one that runs on it if this nvcc lacks it."""
    return sorted({_nearest_known(gpu.capability, cuda) for gpu in gpus})


def _nearest_known(chip: Capability, cuda: CudaVersion) -> Capability:
    for minor in range(chip.minor, -1, -1):
        earlier = Capability(chip.major, minor)
        if earlier != chip and is_integrated(earlier):
            continue
        toolkit = first_toolkit(earlier)
        if toolkit and toolkit.cuda.earliest <= cuda.earliest:
            return earlier
    return chip


def toolchain_variables(home: str, gpus: Sequence[Gpu], cuda: CudaVersion) -> dict[str, str]:
    """Return the variables that lead a build to the toolchain in the folder `home`."""
    variables = {
        **dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDAToolkit_ROOT"), home),
        **dict.fromkeys(("CXX", "CUDAHOSTCXX"), f"{home}/bin/g++"),
        "CC": f"{home}/bin/gcc",
        "CUDACXX": f"{home}/bin/nvcc",
    }
    return variables | gpu_variables(gpus, cuda)


def gpu_variables(gpus: Sequence[Gpu], cuda: CudaVersion) -> dict[str, str]:
    """Return the variables that tell a build which GPUs to compile for."""
    variables = {}
    if chips := compiled_for(gpus, cuda):
        variables["TORCH_CUDA_ARCH_LIST"] = ";".join(map(str, chips))
        variables["CUDAARCHS"] = ";".join(f"{chip.major}{chip.minor}" for chip in chips)
        variables["FORCE_CUDA"] = "1"  # or a build on a machine with no GPU leaves its kernels out
    return variables


def build_switches(name: str, gpus: Sequence[Gpu], cuda: CudaVersion | None) -> dict[str, str]:
    """The variables for one package's build. `cuda` is that of the toolchain, if there is one."""
    recipe = recipe_of(name) or Recipe()
    switches = dict(recipe.switches)
    if cuda and gpus:
        majors = ";".join(dict.fromkeys(f"{chip.major}0" for chip in compiled_for(gpus, cuda)))
        for variable, text in recipe.gpu_switches.items():
            switches[variable] = text.replace("{majors}", majors)
    return switches
