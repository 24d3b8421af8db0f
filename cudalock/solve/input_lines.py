"""A line of the input, be it a wheel's or conda's. `--relax` and offered fixes treat both alike."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudalock.cuda.building import recipe_of
from cudalock.cuda.conda import conda_family_of
from cudalock.cuda.families import Family, family_of, meanings, stand_ins
from cudalock.request.conda_specs import matches_spec, pep_440
from cudalock.request.model import CondaSpec, Request, Wanted
from cudalock.solve.problem import Problem, applies
from cudalock.solve.solution import Solution

InputLine = Wanted | CondaSpec

NEEDS_OLDER = ("gpu-too-old", "driver-too-old", "ptx-too-new", "system-abi")
"""The causes for which an earlier release is the likelier cure."""


def all_lines(request: Request) -> list[InputLine]:
    """Return a request's requirements, its constraints and its conda specs."""
    return [*request.wanted, *request.constraints, *request.conda]


def with_lines(problem: Problem, changes: Mapping[InputLine, InputLine]) -> Problem:
    """Return the problem with some of its lines replaced by others."""
    request = problem.request
    return problem.with_request(
        wanted=tuple(changes.get(line, line) for line in request.wanted),
        constraints=tuple(changes.get(line, line) for line in request.constraints),
        conda=tuple(changes.get(line, line) for line in request.conda),
    )


def family_of_line(line: InputLine) -> Family | None:
    """Return the GPU family of the package that a line names, if it has one."""
    if isinstance(line, CondaSpec):
        return conda_family_of(line.name)
    return family_of(meanings(line.name)[0])


def is_framework_line(line: InputLine) -> bool:
    """Does a line name a framework, which sets the environment's CUDA release?"""
    family = family_of_line(line)
    return family is not None and family.role == "framework"


def is_gpu_package(line: InputLine) -> bool:
    """Does a table of GPU packages know the package that a line names?"""
    if isinstance(line, CondaSpec):
        return bool(conda_family_of(line.name))
    return bool(family_of_line(line) or recipe_of(line.name))


def public_bounds(line: InputLine) -> SpecifierSet:
    """Return its bounds without a variant such as +cu118, which is a wheel's build string."""
    with contextlib.suppress(InvalidSpecifier):
        if isinstance(line, CondaSpec):
            return SpecifierSet(pep_440(line.version))
        clauses = map(str, line.requirement.specifier)
        return SpecifierSet(",".join(map(_without_variant, clauses)))
    return SpecifierSet()


def _without_variant(clause: str) -> str:
    return clause if clause.endswith("+cpu") else clause.partition("+")[0]


def version_of(line: InputLine, solution: Solution) -> tuple[str | None, bool]:
    """Return the version that a solution has for a line, if any, and whether it meets the line."""
    if isinstance(line, CondaSpec):
        record = solution.conda.records.get(line.name) if solution.conda else None
        if record is None:
            return None, False
        return record.version, matches_spec(line, record.version, record.build)
    names = meanings(line.name)
    names = [*(row.package for row in stand_ins() if row.replaced in names), *names]
    in_wheels = (str(solution.choices[name].version) for name in names if name in solution.choices)
    builds = solution.combination.supplied.builds
    in_conda = (build.version for build in builds if set(build.python_names) & set(names))
    version = next(in_wheels, None) or next(in_conda, None)
    return version, version is not None and line.requirement.specifier.contains(version, True)


def broken_lines(request: Request, solution: Solution) -> list[tuple[InputLine, str | None]]:
    """Return the lines that a solution does not meet, each with its version there, if any."""
    target = solution.target
    broken: list[tuple[InputLine, str | None]] = []
    for line in (*request.wanted, *request.constraints):
        version, is_met = version_of(line, solution)
        is_idle = version is None and line in request.constraints
        if applies(line, target) and not (is_met or is_idle):
            broken.append((line, version))
    for spec in request.conda:
        version, is_met = version_of(spec, solution)
        if not is_met and (spec.platforms is None or target.platform in spec.platforms):
            if version and spec.build and solution.conda:
                version += f"={solution.conda.records[spec.name].build}"
            broken.append((spec, version))
    return broken
