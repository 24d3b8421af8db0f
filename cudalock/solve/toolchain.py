"""Choosing the nvcc, headers and gcc that an environment's builds use."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement

from cudalock.core.findings import Finding
from cudalock.cuda.building import building_table, gcc_for
from cudalock.cuda.conda import conda_row
from cudalock.cuda.families import is_framework
from cudalock.cuda.libraries import first_wheels, runtime_components
from cudalock.cuda.target import is_windows
from cudalock.cuda.values import CudaVersion, Glibc
from cudalock.cuda.vendors import vendors_table
from cudalock.evidence.conda import leading_numbers
from cudalock.index.http import FetchFailed, network_error
from cudalock.index.vendors import Vendors
from cudalock.lock.model import Toolchain, ToolkitArchive
from cudalock.request.model import CondaSpec, Request, Wanted
from cudalock.request.sources import vendors_root
from cudalock.solve.problem import Problem
from cudalock.solve.session import Session
from cudalock.solve.solution import Solution
from cudalock.solve.vendor_wheels import unreachable

_ORIGIN = "the toolchain"
_FIRST_WITHOUT_CRYPT = (3, 9)  # the Python.h of earlier ones includes crypt.h


def needs_compiler(solution: Solution) -> bool:
    problem = solution.problem
    compiled = any(each.evidence.compiles_cuda for each in solution.choices.values())
    asked = problem.request.nvcc or _asks_conda_for_nvcc(problem.request)
    return asked or (compiled and bool(problem.target.gpus))


def may_use_conda(request: Request) -> bool:
    options = request.options
    wheels_only = options.ecosystem == "wheels" or (options.no_index and not options.channels)
    return bool(request.conda) or not wheels_only


def for_toolchain(requirement: str) -> Wanted:
    return Wanted(Requirement(requirement), _ORIGIN, implied=True)


def with_toolchain(
    session: Session, solution: Solution, problem: Problem, cuda: CudaVersion
) -> Problem:
    """Add nvcc, headers, gcc and ninja for a solution's CUDA, and hold its frameworks."""
    request = problem.request
    if is_windows(problem.target.platform):  # no package has Visual Studio, which nvcc needs there
        wanted = (*request.wanted, for_toolchain("ninja"))
        return replace(problem, toolchain=Toolchain(cuda, "host")).with_request(wanted=wanted)
    in_conda = bool(solution.combination.supplied.libraries) or _asks_conda_for_nvcc(request)
    has_wheels = not in_conda and cuda.earliest >= first_wheels().earliest
    try:
        toolchain = _nvcc(session, solution, cuda, in_conda=in_conda, has_wheels=has_wheels)
    except FetchFailed as fault:
        toolchain, warning = Toolchain(cuda, "host"), unreachable(fault, f"NVIDIA's nvcc {cuda}")
        problem = replace(problem, vendor_faults=(*problem.vendor_faults, warning))

    wheels: list[str] = []
    conda: list[str] = []
    if toolchain.nvcc == "wheels":
        wheels += [f"{name}=={cuda}.*" for name in building_table().wheels]
    elif toolchain.nvcc == "conda":
        conda += _conda_nvcc(session, solution, toolchain.cuda)
    if has_wheels:
        wheels += filter(None, (each.wheel_name(cuda.major) for each in runtime_components()))
    # What only compiles at first use has the machine's gcc, as Triton does, and so no conda layer.
    if may_use_conda(request) and (conda or needs_compiler(solution)):
        conda += _conda_gcc(session, solution, toolchain)
    if solution.choices or wheels:
        wheels.append("ninja")
    else:
        conda.append("ninja")

    held = (f"{e.name}=={e.version}" for e in solution.choices.values() if is_framework(e.name))
    specs = (
        CondaSpec(n, v, origin=_ORIGIN, implied=True)
        for n, _, v in (e.partition(" ") for e in conda)
    )
    return replace(problem, toolchain=toolchain).with_request(
        wanted=(*request.wanted, *map(for_toolchain, wheels)),
        constraints=(*request.constraints, *map(for_toolchain, held)),
        conda=(*request.conda, *specs),
    )


def toolchain_of(solution: Solution) -> Toolchain | None:
    """Return a solution's toolchain. conda may have given an earlier release than was asked for."""
    toolchain = solution.problem.toolchain
    if toolchain and toolchain.nvcc == "conda" and not _is_old(toolchain.cuda):
        return replace(toolchain, cuda=solution.cuda or toolchain.cuda)
    return toolchain


def toolchain_findings(solution: Solution) -> Iterator[Finding]:
    """Warn of the parts that are not locked, and so have to be on each machine that builds."""
    toolchain, request = toolchain_of(solution), solution.problem.request
    if toolchain is None:
        return
    cuda = toolchain.cuda
    if is_windows(solution.target.platform):
        message = "on Windows no compiler is locked: builds use the machine's"
        fix = f"install the CUDA {cuda} toolkit and Visual Studio's C++ tools, or use WSL 2"
        yield Finding("cuda-home-unset", "warning", message, fix)
        return
    if toolchain.nvcc == "host":
        why, other_way = f"NVIDIA has no archive of nvcc {cuda}", "let --relax move to a later CUDA"
        if not _is_old(cuda):
            why, other_way = f"without conda there is no nvcc {cuda}", "let conda-forge be used"
        elif _archived_releases(cuda) and vendors_root(request.options) is None:
            why = f"nvcc {cuda} comes from NVIDIA's own host, which is not asked"
            other_way = "name a mirror of that host with --vendors URL"
        elif _archived_releases(cuda):
            why = f"NVIDIA's archive of nvcc {cuda} was not to be had"
        fix = f"install the CUDA {cuda} toolkit on each machine that builds, or {other_way}"
        yield Finding("cuda-home-unset", "warning", f"{why}, so none is locked", fix)
    has_gcc = any(spec.name.startswith("gxx_impl_") for spec in request.conda)
    if not may_use_conda(request) or (needs_compiler(solution) and not has_gcc):
        why = "the channel has none so old, so" if may_use_conda(request) else "without conda"
        message = f"{why} no gcc is locked: builds need the machine's, up to gcc "
        yield Finding("host-compiler-unsupported", "warning", f"{message}{gcc_for(cuda).newest}")


def _nvcc(
    session: Session, solution: Solution, cuda: CudaVersion, *, in_conda: bool, has_wheels: bool
) -> Toolchain:
    """Choose where nvcc comes from. Raises FetchFailed if NVIDIA's host is asked and fails."""
    problem = solution.problem
    if cuda.major >= building_table().wheels_from and not in_conda:
        return Toolchain(cuda, "wheels")
    if not _is_old(cuda):
        return Toolchain(cuda, "conda" if may_use_conda(problem.request) else "host")
    if solution.conda and (listed := solution.conda.records.get("cuda-nvcc")):
        version = leading_numbers(listed.version)
        if version.major == cuda.major:
            return Toolchain(CudaVersion(version.major, version.minor), "conda")
    root, previous = vendors_root(problem.request.options), problem.previous
    is_kept = bool(problem.preferences.pins or problem.preferences.conda_pins)
    kept = previous.toolchain if is_kept and previous and previous.cuda == cuda else None
    if kept and (kept.nvcc == "host" or (root and kept.archives)):
        return kept
    if root:
        for release in _archived_releases(cuda):
            vendors, platform = session.store.vendors(str(root)), problem.target.platform
            if archives := _archives(vendors, release, platform, with_libraries=not has_wheels):
                return Toolchain(
                    CudaVersion.parse(release.rpartition(".")[0]), "archives", archives
                )
    return Toolchain(cuda, "host")


def _archived_releases(cuda: CudaVersion) -> list[str]:
    """A CUDA's own release, then the later ones of its major, whose code runs on it too."""
    releases = vendors_table().nvcc.releases
    versions = {each: CudaVersion.parse(each.rpartition(".")[0]) for each in releases}
    same_major = (each for each in releases if versions[each].major == cuda.major)
    return [each for each in same_major if versions[each].earliest >= cuda.earliest]


def _archives(
    vendors: Vendors, release: str, platform: str, *, with_libraries: bool
) -> tuple[ToolkitArchive, ...]:
    """The parts that a release's manifest lists; none if it lacks the compiler."""
    rows = vendors_table().nvcc
    address = f"{rows.root}/redistrib_{release}.json"
    manifest, system = vendors.document(address) or {}, rows.platforms.get(platform)
    archives = []
    try:
        for name in [*rows.parts, *(rows.libraries if with_libraries else ())]:
            if entry := manifest.get(name, {}).get(system):
                archive = ToolkitArchive(
                    name=name,
                    url=vendors.located(f"{rows.root}/{entry['relative_path']}"),
                    sha256=bytes.fromhex(entry["sha256"]).hex(),
                    size=int(entry["size"]),
                    headers_only=name in rows.libraries,
                )
                archives.append(archive)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise network_error(vendors.located(address), "it is not a manifest") from None
    return tuple(archives) if archives and archives[0].name == rows.parts[0] else ()


def _conda_nvcc(session: Session, solution: Solution, cuda: CudaVersion) -> Iterator[str]:
    """The specs for conda's compiler, and for the headers of conda's libraries."""
    rows, platform = building_table(), solution.problem.target.platform
    releases = f">={cuda.major},<{cuda.major}.{cuda.earliest[1] + 1}.0a0"
    headers = (conda_row(each.name).headers for each in solution.combination.supplied.builds)
    if not _is_old(cuda):
        # The channel lacks some releases. An earlier compiler's code runs on a later runtime.
        yield from (f"{name.format(platform=platform)} {releases}" for name in rows.conda)
        yield from filter(None, headers)
        return
    # The user has listed NVIDIA's cuda-nvcc, which comes without any header.
    channels = session.conda(solution.problem).channels
    specs = [f"{name} {releases}" for name in rows.conda_headers]
    specs += [f"{name} <{limit}" for name, limit in rows.conda_library_headers.items()]
    yield from filter(channels.has, specs)


def _conda_gcc(session: Session, solution: Solution, toolchain: Toolchain) -> Iterator[str]:
    """The specs for a gcc that nvcc accepts. None where the channel's are all too new."""
    problem = solution.problem
    platform, specs = problem.target.platform, problem.request.conda
    has_own = any(spec.name.startswith(("gcc", "gxx")) and spec.version for spec in specs)
    majors = gcc_for(toolchain.cuda)
    newest = majors.newest if has_own else majors.locked
    gcc, channels = f"gxx_impl_{platform} <{newest + 1}", session.conda(problem).channels
    if toolchain.nvcc == "host" and not channels.has(gcc):
        return
    glibc = min(problem.target.glibc, Glibc.parse(building_table().newest_sysroot))
    yield from (gcc, f"sysroot_{platform} <={glibc}")
    if solution.combination.python.series < _FIRST_WITHOUT_CRYPT and channels.has("libxcrypt"):
        yield "libxcrypt"


def _is_old(cuda: CudaVersion) -> bool:
    """Is it from before conda-forge had nvcc?"""
    return cuda.major < building_table().conda_from


def _asks_conda_for_nvcc(request: Request) -> bool:
    return any(spec.name in building_table().conda_requests for spec in request.conda)
