"""What a first solution shows to be missing: requirements, an old CUDA's libraries, a compiler."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement

from cudalock.core.findings import Finding
from cudalock.cuda.building import recipe_of
from cudalock.cuda.compilers import could_serve, own_faults
from cudalock.cuda.constraints import supplier
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.libraries import (
    component_of,
    components,
    first_wheels,
    soname_version,
)
from cudalock.cuda.toolkits import FIRST_COMPATIBLE_MAJOR, toolkits
from cudalock.cuda.values import PythonVersion
from cudalock.request.model import CondaSpec, Request, Wanted
from cudalock.solve.compat import with_compat
from cudalock.solve.problem import Problem
from cudalock.solve.session import Session
from cudalock.solve.solution import Solution
from cudalock.solve.toolchain import for_toolchain, may_use_conda, needs_compiler, with_toolchain
from cudalock.solve.wheels.direct import learn_requirements, place_direct


def prepare(session: Session, problem: Problem) -> Problem:
    """Add what is known to be needed before any search."""
    problem = with_compat(session, place_direct(session.store, problem))
    return replace(problem, request=_with_old_toolkit(problem.request))


def complete(session: Session, solution: Solution) -> Problem | None:
    """The problem to solve next, or None if the solution lacks nothing."""
    problem = solution.problem
    if _learn_requirements(session, solution):
        return problem
    if problem.toolchain:
        return None
    if not problem.has_runtime and (request := _with_runtime(solution)):
        return replace(holding(solution), request=request, has_runtime=True)
    if solution.cuda and (needs_compiler(solution) or problem.compiles_late):
        return with_toolchain(session, solution, holding(solution), solution.cuda)
    return None


def _learn_requirements(session: Session, solution: Solution) -> bool:
    """An sdist's code is run only once it has been chosen. False if none needed that."""
    unknown = [each for each in solution.choices.values() if not each.metadata.certain]
    unknown = [each for each in unknown if not recipe_of(each.name)]
    problem = solution.problem.with_target(python=solution.combination.python)
    files = [session.file_of(solution, choice) for choice in unknown]
    learned = [file for file in files if learn_requirements(session.store, problem, file)]
    if learned:
        session.forget_needs()
    return bool(learned)


def holding(solution: Solution) -> Problem:
    """Only additions are wanted, so Python's series and the conda packages stay."""
    problem, series = solution.problem, solution.combination.python.series
    python = problem.target.python
    problem = problem.with_pythons([python if python.series == series else PythonVersion(*series)])
    records = solution.conda.records.values() if solution.conda else ()
    kept = {record.name: record.filename for record in records}
    return problem.with_preferences(conda_pins={**kept, **problem.preferences.conda_pins})


def _with_old_toolkit(request: Request) -> Request:
    """A `cuda` line for a release from before NVIDIA's wheels means conda's cudatoolkit."""
    pin = request.cuda
    if pin is None or not may_use_conda(request):
        return request
    allowed = [row.cuda for row in toolkits() if str(row.cuda) in pin.requirement.specifier]
    if not allowed or allowed[-1].earliest >= first_wheels().earliest:
        return request
    versions = "|".join(f"{each}.*" for each in allowed)
    spec = CondaSpec("cudatoolkit", versions, origin=pin.origin, implied=True)
    return replace(request, conda=(*request.conda, spec))


def _with_runtime(solution: Solution) -> Request | None:
    """A compiler needs a CUDA release to match; an old wheel needs libraries that no wheel has."""
    problem = solution.problem
    request, release = problem.request, solution.cuda
    if (
        (needs_compiler(solution) or problem.compiles_late)
        and not (release and release.minor is not None)
        and not request.cuda
    ):
        return replace(request, cuda=for_toolchain("cuda"))
    present = {spec.name for spec in request.conda}
    specs = [spec for spec in _old_libraries(solution) if spec.name not in present]
    if specs and problem.target.gpus and may_use_conda(request):
        return replace(request, conda=(*request.conda, *dict.fromkeys(specs)))
    return None


def _old_libraries(solution: Solution) -> Iterator[CondaSpec]:
    for build in (each.evidence for each in solution.choices.values()):
        cuda = build.cuda
        if (
            cuda is None
            or cuda.major > FIRST_COMPATIBLE_MAJOR
            or (build.family and build.family.is_optional)
        ):
            continue
        for soname in build.needs:
            library, number = component_of(soname), soname_version(soname)
            if library is None or supplier(soname, cuda):
                continue
            if library.in_toolkit:
                yield CondaSpec("cudatoolkit", f"{cuda}.*", origin=str(build), implied=True)
            elif library.suffixed and number:
                yield CondaSpec(library.name, f"{number}.*", origin=str(build), implied=True)


def with_ptxas(solution: Solution) -> Problem | None:
    """Add the ptxas of the environment's CUDA line, where that serves and a package's own not."""
    problem, target, major = solution.problem, solution.target, solution.combination.line.major
    wheel = components()["nvcc"].wheel_name(major)
    releases = [row.cuda for row in toolkits() if row.cuda.major == major]
    for build in (each for each in solution.builds if any(own_faults(each, target))):
        serving = [each for each in releases if could_serve(build, each, target)]
        if wheel and serving and build.name not in problem.rules.trusted:
            line = Wanted(Requirement(f"{wheel}>={serving[0]}"), str(build), implied=True)
            return holding(solution).with_request(wanted=(*problem.request.wanted, line))
    return None


def with_late_toolchain(solution: Solution) -> Problem | None:
    """Ask for a toolchain. A lock that has done without one keeps its packages, and is warned."""
    problem, names = solution.problem, [each.name for each in _late_compilers(solution)]
    previous = problem.previous
    did_without = previous and not previous.toolchain and all(map(solution.keeps_pin, names))
    if problem.toolchain or did_without or not names:
        return None
    return replace(holding(solution), compiles_late=True)


def late_compiler_findings(solution: Solution) -> Iterator[Finding]:
    if solution.problem.toolchain is None:
        for build in _late_compilers(solution):
            message = f"{build} compiles its kernels at first use, and no nvcc is locked"
            yield Finding("cuda-home-unset", "warning", message, "add the line `nvcc`")


def _late_compilers(solution: Solution) -> list[Evidence]:
    builds = (each for each in solution.builds if each.family and each.family.compiles_late)
    trusted = solution.problem.rules.trusted
    return [each for each in builds if solution.target.gpus and each.name not in trusted]
