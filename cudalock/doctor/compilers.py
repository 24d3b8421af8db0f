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
    """A compiler that is found, or a place where builds would look for one."""

    path: Path
    cuda: CudaVersion | None
    """None if there is no working nvcc at the path."""
    route: str
    """Why builds take it; empty for those that they do not."""

    @property
    def home(self) -> Path:
        """Return the folder of its toolkit."""
        return self.path.parent.parent


def find_compilers(installation: Installation) -> list[Nvcc]:
    """Return the compilers that can be found. The one that builds take comes first."""
    environment = installation.environment
    searched = _searched_by_builds(installation)
    compilers: dict[Path, Nvcc] = {}
    if searched:
        route, taken = searched[0]
        if not environment.may_run(taken):
            return []  # the one that builds take cannot be asked, so nothing can be said of builds
        compilers[taken.resolve()] = Nvcc(taken, nvcc_version(taken), route)
    others = [nvcc for _, nvcc in searched]
    others += [nvcc for site in environment.sites for nvcc in site.glob("nvidia/*/bin/nvcc")]
    others += [Path(toolkit.path, "bin", "nvcc") for toolkit in find_toolkits()]
    for nvcc in filter(environment.may_run, others):
        if nvcc.resolve() not in compilers and (cuda := nvcc_version(nvcc)):
            compilers[nvcc.resolve()] = Nvcc(nvcc, cuda, "")
    return list(compilers.values())


def compiler_symptoms(installation: Installation, compilers: list[Nvcc]) -> Iterator[Symptom]:
    """Yield what would keep an extension from building against the installed torch."""
    wanted = installation.torch.evidence.cuda if installation.torch else None
    used = next((nvcc for nvcc in compilers if nvcc.route), None)
    if wanted is None or (used is None and installation.environment.untrusted):
        return
    matching = next((nvcc for nvcc in compilers if nvcc.cuda == wanted), None)
    fix = f"export CUDA_HOME={shlex.quote(str(matching.home))}" if matching else ADD_NVCC
    findings = []
    if used is None:
        message = f"no toolkit is found: extensions need nvcc {wanted}, and headers such as cuda.h"
        code = "cuda-home-unset" if matching else "missing-dev-files"
        findings.append(Finding(code, "note", message, fix))
    elif used.cuda is None:
        message = f"builds look for nvcc in {used.path.parent}, through {used.route}, and find none"
        findings += [*_headers(used), Finding("cuda-home-unset", "warning", message, fix)]
    else:
        if used.cuda != wanted:
            message = f"builds would use nvcc {used.cuda}, and {installation.torch}"
            message += f" is for CUDA {wanted}\n{used.path} is taken, through {used.route}"
            same_runtime = used.cuda.major == wanted.major > 10
            severity: Severity = "note" if same_runtime else "warning"
            findings.append(Finding("nvcc-torch-mismatch", severity, message, fix))
        findings += _headers(used)
        findings += _gcc(installation, used, used.cuda)
        findings += _gpus(installation, used.cuda)
    yield from (Symptom(finding, "the toolchain") for finding in findings)


def _searched_by_builds(installation: Installation) -> list[tuple[str, Path]]:
    """Return the compilers in the order that torch's builds look, each with its route."""
    environment = installation.environment
    variables = environment.variables
    homes = []
    if Prefix(environment.root).cuda_home.is_dir():
        homes.append(("the lock", Prefix(environment.root).cuda_home / "bin" / "nvcc"))
    for name in ("CUDA_HOME", "CUDA_PATH"):
        if variables.get(name):
            homes.append((name, Path(variables[name], "bin", "nvcc")))
    folders = [str(environment.root / "bin"), *variables.get("PATH", "").split(os.pathsep)]
    programs = [Path(folder, f"nvcc{PROGRAM_SUFFIX}") for folder in folders if folder]
    on_path = [("PATH", program) for program in programs if program.is_file()]
    usual = []
    if is_linux(installation.target.platform) and os.path.isdir(_USUAL_HOME):
        usual.append((_USUAL_HOME, Path(_USUAL_HOME, "bin", "nvcc")))
    if _prefers_usual_home(installation):
        return homes + usual + on_path
    return homes + on_path + usual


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
    folders = []
    for home in homes:
        folders += [home / "include", *home.glob("targets/*/include")]
    return folders


def _headers(nvcc: Nvcc) -> Iterator[Finding]:
    folders = _include_folders(nvcc)
    lost = [name for name in _HEADERS if not any((folder / name).exists() for folder in folders)]
    if lost:
        message = f"torch's headers include {', '.join(lost)}, which {nvcc.home} lacks"
        is_chosen = nvcc.route.startswith("CUDA_")
        yield Finding("missing-dev-files", "warning" if is_chosen else "note", message, ADD_NVCC)


def _gcc(installation: Installation, nvcc: Nvcc, cuda: CudaVersion) -> Iterator[Finding]:
    variables = installation.environment.variables
    newest = _newest_gcc(nvcc, cuda)
    name = variables.get("CC", "gcc")
    if nvcc.route == "the lock":
        name = str(nvcc.home / "bin" / "gcc")
    gcc = shutil.which(name, path=variables.get("PATH"))
    major = gcc_major(gcc) if gcc and installation.environment.may_run(gcc) else None
    if not major or major <= newest:
        return
    fix = ADD_NVCC
    for older in range(newest, 4, -1):
        if shutil.which(f"g++-{older}", path=variables.get("PATH")):
            fix = f"export CC=gcc-{older} CXX=g++-{older}"
            break
    message = f"nvcc {cuda} accepts gcc up to {newest}, and {gcc} is {major}"
    yield Finding("host-compiler-unsupported", "warning", message, fix)


def _newest_gcc(nvcc: Nvcc, cuda: CudaVersion) -> int:
    """Return the newest gcc that a toolkit accepts, by its own header or else by the table."""
    newest = gcc_for(cuda).newest
    for folder in _include_folders(nvcc):
        with contextlib.suppress(OSError):
            header = (folder / "crt/host_config.h").read_bytes()
            if limit := re.search(rb"__GNUC__ > ([0-9]+)", header):
                newest = int(limit[1])
    return newest


def _gpus(installation: Installation, cuda: CudaVersion) -> Iterator[Finding]:
    for gpu in installation.target.gpus:
        first = first_toolkit(gpu.capability)
        is_too_new = first and cuda.latest < first.cuda.earliest
        if is_too_new or gpu.capability < lowest_capability(cuda):
            message = f"nvcc {cuda} cannot compile for the {gpu}"
            yield Finding("compiler-arch-unsupported", "warning", message, ADD_NVCC)
