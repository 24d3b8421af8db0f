"""The nvcc and the gcc that a build in this environment would get.

Running needs neither, so nothing here is an error.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cudalock.core.findings import Finding, Severity
from cudalock.cuda.building import ADD_NVCC, gcc_for
from cudalock.cuda.target import is_linux
from cudalock.cuda.toolkits import first_toolkit, lowest_capability
from cudalock.cuda.values import CudaVersion
from cudalock.doctor.installation import Installation
from cudalock.doctor.symptoms import Symptom
from cudalock.host.probe import find_toolkits, gcc_major, nvcc_version
from cudalock.install.prefix import Prefix
from cudalock.system.layout import PROGRAM_SUFFIX

_USUAL_HOME = "/usr/local/cuda"
_HEADERS = ("cuda.h", "cuda_runtime.h", "crt/host_defines.h", "cublas_v2.h", "cusparse.h")


@dataclass(frozen=True, slots=True)
class Nvcc:
    path: Path
    cuda: CudaVersion | None
    """None if there is no working nvcc at the path."""
    route: str
    """Why builds take it; empty for those that they do not."""

    @property
    def home(self) -> Path:
        return self.path.parent.parent


def find_compilers(installation: Installation) -> list[Nvcc]:
    """The one that builds take comes first."""
    environment = installation.environment
    variables = environment.variables
    path = os.pathsep.join([str(environment.root / "bin"), variables.get("PATH", "")])
    on_path = [Path(each, f"nvcc{PROGRAM_SUFFIX}") for each in path.split(os.pathsep) if each]
    found = [("PATH", each) for each in on_path if each.is_file()]
    usual = []
    if is_linux(installation.target.platform) and os.path.isdir(_USUAL_HOME):
        usual.append((_USUAL_HOME, Path(_USUAL_HOME, "bin", "nvcc")))
    found = usual + found if _prefers_usual_home(installation) else found + usual
    homes = [(name, variables.get(name)) for name in ("CUDA_HOME", "CUDA_PATH")]
    if Prefix(environment.root).cuda_home.is_dir():
        homes.insert(0, ("the lock", str(Prefix(environment.root).cuda_home)))
    found = [(name, Path(home, "bin", "nvcc")) for name, home in homes if home] + found
    others = [nvcc for site in environment.sites for nvcc in site.glob("nvidia/*/bin/nvcc")]
    others += [Path(each.path, "bin", "nvcc") for each in find_toolkits()]
    if found and not environment.may_run(found[0][1]):
        return []  # the one that builds take cannot be asked, so nothing can be said of builds
    found = [(route, nvcc) for route, nvcc in found if environment.may_run(nvcc)]
    others = list(filter(environment.may_run, others))
    compilers = {nvcc.resolve(): Nvcc(nvcc, nvcc_version(nvcc), route) for route, nvcc in found[:1]}
    for nvcc in (*(nvcc for _, nvcc in found), *others):
        if nvcc.resolve() not in compilers and (cuda := nvcc_version(nvcc)):
            compilers[nvcc.resolve()] = Nvcc(nvcc, cuda, "")
    return list(compilers.values())


def compiler_symptoms(installation: Installation, compilers: list[Nvcc]) -> Iterator[Symptom]:
    wanted = installation.torch.evidence.cuda if installation.torch else None
    used = next((each for each in compilers if each.route), None)
    if wanted is None or (used is None and installation.environment.untrusted):
        return
    matching = next((each for each in compilers if each.cuda == wanted), None)
    fix = f"export CUDA_HOME={shlex.quote(str(matching.home))}" if matching else ADD_NVCC
    if used is None:
        message = f"no toolkit is found: extensions need nvcc {wanted}, and headers such as cuda.h"
        found = [
            Finding("cuda-home-unset" if matching else "missing-dev-files", "note", message, fix)
        ]
    elif used.cuda is None:
        message = f"builds look for nvcc in {used.path.parent}, through {used.route}, and find none"
        found = [*_headers(used), Finding("cuda-home-unset", "warning", message, fix)]
    else:
        found = [
            *_headers(used),
            *_gcc(installation, used, used.cuda),
            *_gpus(installation, used.cuda),
        ]
        if used.cuda != wanted:
            message = (
                f"builds would use nvcc {used.cuda}, and {installation.torch} is for CUDA {wanted}"
            )
            message += f"\n{used.path} is taken, through {used.route}"
            same_runtime = used.cuda.major == wanted.major > 10
            severity: Severity = "note" if same_runtime else "warning"
            found.insert(0, Finding("nvcc-torch-mismatch", severity, message, fix))
    yield from (Symptom(finding, "the toolchain") for finding in found)


def _prefers_usual_home(installation: Installation) -> bool:
    """Tell whether this torch looks in /usr/local/cuda before PATH, as early ones do."""
    with contextlib.suppress(OSError, ValueError):
        if installation.torch:
            source = Path(installation.torch.path("torch/utils/cpp_extension.py")).read_bytes()
            source = source[source.index(b"def _find_cuda_home") :]
            return source.index(_USUAL_HOME.encode()) < source.index(b"which")
    return False


def _include_folders(nvcc: Nvcc) -> list[Path]:
    homes = dict.fromkeys([nvcc.home, nvcc.path.resolve().parent.parent])
    return [f for home in homes for f in (home / "include", *home.glob("targets/*/include"))]


def _headers(nvcc: Nvcc) -> Iterator[Finding]:
    folders = _include_folders(nvcc)
    if lost := [name for name in _HEADERS if not any((f / name).exists() for f in folders)]:
        message = f"torch's headers include {', '.join(lost)}, which {nvcc.home} lacks"
        is_chosen = nvcc.route.startswith("CUDA_")
        yield Finding("missing-dev-files", "warning" if is_chosen else "note", message, ADD_NVCC)


def _gcc(installation: Installation, nvcc: Nvcc, cuda: CudaVersion) -> Iterator[Finding]:
    variables, newest = installation.environment.variables, gcc_for(cuda).newest
    for folder in _include_folders(nvcc):
        with contextlib.suppress(OSError):
            limit = re.search(rb"__GNUC__ > ([0-9]+)", (folder / "crt/host_config.h").read_bytes())
            newest = int(limit[1]) if limit else newest
    name = (
        str(nvcc.home / "bin" / "gcc") if nvcc.route == "the lock" else variables.get("CC", "gcc")
    )
    gcc = shutil.which(name, path=variables.get("PATH"))
    if (
        gcc
        and installation.environment.may_run(gcc)
        and (major := gcc_major(gcc))
        and major > newest
    ):
        message = f"nvcc {cuda} accepts gcc up to {newest}, and {gcc} is {major}"
        older = (
            n for n in range(newest, 4, -1) if shutil.which(f"g++-{n}", path=variables.get("PATH"))
        )
        fix = next((f"export CC=gcc-{n} CXX=g++-{n}" for n in older), ADD_NVCC)
        yield Finding("host-compiler-unsupported", "warning", message, fix)


def _gpus(installation: Installation, cuda: CudaVersion) -> Iterator[Finding]:
    for gpu in installation.target.gpus:
        first = first_toolkit(gpu.capability)
        if gpu.capability < lowest_capability(cuda) or (
            first and cuda.latest < first.cuda.earliest
        ):
            message = f"nvcc {cuda} cannot compile for the {gpu}"
            yield Finding("compiler-arch-unsupported", "warning", message, ADD_NVCC)
