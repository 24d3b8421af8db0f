"""Compilers for packages that compile at run time. A solution stands without them, too."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement

from cudalock.core.findings import Finding
from cudalock.cuda.compilers import could_serve, own_faults
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.libraries import components
from cudalock.cuda.toolkits import toolkits
from cudalock.request.model import Wanted
from cudalock.solve.completion import holding
from cudalock.solve.problem import Problem
from cudalock.solve.solution import Solution


def with_ptxas(solution: Solution) -> Problem | None:
    """Add the ptxas of the environment's CUDA line, where that serves and a package's own not."""
    problem, target, major = solution.problem, solution.target, solution.setting.line.major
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
