"""Does a set of builds run together on a target?"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from cudalock.core.findings import Finding, by_severity
from cudalock.cuda.compat import lifted
from cudalock.cuda.conda import components_in
from cudalock.cuda.constraints import (
    Demand,
    constraints,
    cuda_line,
    named_for,
    on_a_line,
    supplier,
    variant_for,
)
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.fit import compiler_findings, fit
from cudalock.cuda.libraries import component_of, plain_soname
from cudalock.cuda.target import Target

_LIBRARY = 2  # the lowest prominence


@dataclass(frozen=True, slots=True)
class Problem:
    """A finding, with the names of the packages that it is about."""

    packages: tuple[str, ...]
    finding: Finding
    lacks: Demand | None = None
    """Set where a package that is needed is not among the builds at all."""


def audit(
    builds: Sequence[Evidence], target: Target, trusted: Collection[str] = ()
) -> list[Finding]:
    """Apply every rule to a whole environment. Nothing is held against a trusted package."""
    problems = fold_libraries(find_problems(builds, target, trusted), builds)
    return by_severity(problem.finding for problem in problems)


def fold_libraries(problems: Sequence[Problem], builds: Sequence[Evidence]) -> list[Problem]:
    """Shorten a report in which a framework's dozen libraries all fail as it does.

    A library that does not fit the GPU or the driver gets no error of its own. It is named
    under the first error that has the same code.
    """
    libraries = {build.name for build in builds if _prominence(build) == _LIBRARY}
    kept = list(problems)
    for code in ("driver-too-old", "gpu-too-old", "gpu-too-new"):
        alike = [p for p in problems if (p.finding.code, p.finding.severity) == (code, "error")]
        if folded := [each for each in alike[1:] if libraries.issuperset(each.packages)]:
            names = list(dict.fromkeys(each.packages[0] for each in folded))
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            first = alike[0].finding
            message = f"{first.message}\nthe same goes for {', '.join(names[:3])}{more}"
            kept[kept.index(alike[0])] = replace(alike[0], finding=replace(first, message=message))
            kept = [each for each in kept if each not in folded]
    return kept


def find_problems(
    builds: Sequence[Evidence], target: Target, trusted: Collection[str] = ()
) -> list[Problem]:
    target = lifted(target, builds)
    judged = [build for build in builds if build.name not in trusted]
    loaded = [as_loaded(build, builds) for build in sorted(judged, key=_prominence)]
    misfits = [Problem((b.name,), finding) for b in loaded for finding in fit(b, target).findings]
    return [
        *misfits,
        *(
            Problem((b.name,), each)
            for b in judged
            for each in compiler_findings(b, builds, target)
        ),
        *_unmet_demands(judged, builds, target, trusted),
        *_mixed_lines(judged),
        *_unsupplied_libraries(judged, builds, target),
        *_clashes(judged),
    ]


def as_loaded(build: Evidence, builds: Sequence[Evidence]) -> Evidence:
    """Return a build as it will be loaded among some others.

    Beside a known torch, a build with variants is just the one that it will load.
    """
    torch = next((b.cuda for b in builds if build.variants and "torch" in b.python_names), None)
    variant = variant_for(build, torch) if torch else None
    return build.as_variant(variant) if variant else build


def _unmet_demands(
    judged: Sequence[Evidence], builds: Sequence[Evidence], target: Target, trusted: Collection[str]
) -> Iterator[Problem]:
    by_name = {name: build for build in builds for name in build.python_names}
    from_conda = {each for build in builds if build.conda for each in components_in(build.name)}
    for build in judged:
        for demand in constraints(build, target):
            other = by_name.get(demand.name)
            if other is None and demand.library in from_conda:
                continue
            if other is None:
                message = f"{build} {demand.why}, but {demand.name} is missing"
                fix = f"add {demand.name}{demand.specifier}"
                yield Problem((build.name,), Finding(demand.code, "error", message, fix), demand)
            elif demand.name not in trusted and (objection := demand.objection(other)):
                message = f"{build} {demand.why}, but {other} {objection}"
                yield Problem((build.name, other.name), Finding(demand.code, "error", message))


def _prominence(build: Evidence) -> int:
    """A framework's fault says more than the same fault in each of its libraries."""
    family = build.family
    if family and family.is_toolkit:
        return _LIBRARY
    return {"framework": 0, "companion": 1}.get(family.role, _LIBRARY) if family else 1


def _mixed_lines(builds: Sequence[Evidence]) -> Iterator[Problem]:
    leaders: dict[int, Evidence] = {}
    for build in sorted(on_a_line(builds), key=_prominence):
        if line := cuda_line(build):
            leaders.setdefault(line, build)
    for one, other in itertools.pairwise(leaders.values()):
        message = (
            f"{one} is built for CUDA {one.cuda}, but {other} for CUDA {other.cuda}\n"
            "the libraries of two CUDA majors overwrite and shadow each other"
        )
        yield Problem((one.name, other.name), Finding("cuda-build-mismatch", "error", message))


def _unsupplied_libraries(
    judged: Sequence[Evidence], builds: Sequence[Evidence], target: Target
) -> Iterator[Problem]:
    """Libraries that no wheel can supply; those that one can are demands."""
    carried = {soname for build in builds for soname in build.provides}
    carried |= set(map(plain_soname, carried))
    # Some of the libraries in cudatoolkit have a soname that no table gives.
    unversioned = {
        c
        for b in builds
        if b.conda
        for c in components_in(b.name)
        if c.in_toolkit and not c.sonames
    }
    if target.gpus:
        for build in judged:
            family = build.family
            if family and family.is_optional:
                continue
            missing = [
                soname
                for soname in build.needs
                if soname not in carried
                and component_of(soname) not in unversioned
                and (build.conda or not (build.cuda and supplier(soname, build.cuda)))
            ]
            if missing:
                source = "the lock lacks" if build.conda else "no wheel supplies"
                names = ", ".join(named_for(soname, target) for soname in missing)
                message = f"{build} loads libraries that {source}\n{names}"
                toolkit = f"CUDA {build.cuda}" if build.cuda else "the matching CUDA toolkit"
                fix = f"install {toolkit} on every machine that uses this environment"
                yield Problem((build.name,), Finding("cuda-lib-missing", "warning", message, fix))


def _clashes(builds: Sequence[Evidence]) -> Iterator[Problem]:
    owners: dict[str, list[tuple[Evidence, int]]] = defaultdict(list)
    for build in builds:
        for path, crc in build.paths:
            owners[path].append((build, crc))
    shared: dict[tuple[Evidence, Evidence], list[str]] = defaultdict(list)
    for path, copies in owners.items():
        for (one, crc), (other, other_crc) in itertools.combinations(copies, 2):
            if crc != other_crc:
                shared[one, other].append(path)
    for (one, other), paths in shared.items():
        gpu_files = [path for path in paths if component_of(path.rpartition("/")[2])]
        optional = any(each.family and each.family.is_optional for each in (one, other))
        fatal = bool(gpu_files) or (one.kind == other.kind == "gpu" and not optional)
        message = f"{one} and {other} both install {(gpu_files or paths)[0]}, with different bytes"
        fix = "keep only one of them, unless another package needs both"
        finding = Finding("package-clobber", "error" if fatal else "warning", message, fix)
        yield Problem((one.name, other.name), finding)
