"""Bounds that a package has and does not declare, or declares only under an extra."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.cuda.families import family_of, is_framework, meanings
from cudalock.imports.archives import WheelCode
from cudalock.imports.table import (
    OLD_PROTOC,
    is_for_developers,
    is_timeless,
    known_bounds,
    likely_providers,
)
from cudalock.index.metadata import Metadata, is_for_an_extra, parse_declared
from cudalock.solve.repair.faults import Constraint, Fault, Repair
from cudalock.solve.repair.release_dates import Ages
from cudalock.solve.session import Session
from cudalock.solve.solution import Choice, Solution
from cudalock.solve.tags import marker_holds
from cudalock.solve.wheels.releases import Release

_FIRST_NUMPY_2 = "2024-03-30"  # its first release candidate, which fixed the ABI
_EVERYTHING = {"all", "full", "complete"}
_BOUNDED = re.compile(r"\s*([\w.-]+)[^;<>=!~]*[<>=!~]")


def bound_faults(session: Session, ages: Ages) -> Iterator[Fault]:
    solution = ages.solution
    for _, choice in sorted(solution.choices.items()):
        yield from _of_table(solution, choice)
        if choice.origin is None or choice.file.is_wheel:
            yield from _of_bytes(session, ages, choice)
        yield from _of_extras(session, ages, choice)


def _fault(choice: Choice, why: str, bound: Constraint, code: str) -> Fault:
    reason = f"{choice} {why}, so it needs {bound}"
    return Fault(
        reason=reason, culprit=choice.name, neighbour=bound.name, repairs=[bound], code=code
    )


def _of_table(solution: Solution, choice: Choice) -> Iterator[Fault]:
    """Where the other package cannot move, the release of this one that needs no bound may do."""

    def locked(name: str) -> Choice | None:
        return next(filter(None, map(solution.choices.get, [name, *meanings(name)])), None)

    for row in known_bounds(choice.name, str(choice.version)):
        other, specifier = locked(row.requires.name), row.requires.specifier
        if other is None or specifier.contains(other.version, prereleases=True):
            continue
        if row.beside is None or locked(row.beside):
            fault = _fault(choice, row.why, Constraint(other.name, str(specifier)), row.code)
            if row.first_without and other is not choice:
                later = Constraint(choice.name, f">={row.first_without}")
                fault = replace(fault, repairs=[*fault.repairs, later])
            yield fault


def _of_bytes(session: Session, ages: Ages, choice: Choice) -> Iterator[Fault]:
    """The bounds on NumPy and protobuf that its files show. Recent releases are not read."""
    solution = ages.solution
    numpy, protobuf = solution.choices.get("numpy"), solution.choices.get("protobuf")
    declared = {need.name for need in choice.needs}
    is_native = any(tag.platform != "any" for tag in choice.tags or ())
    may_use_numpy = "numpy" in declared or (
        choice.name in ages.requested and not family_of(choice.name)
    )
    asks_numpy = (
        numpy and numpy is not choice and numpy.version.major >= 2 and is_native and may_use_numpy
    )
    asks_protobuf = protobuf and protobuf.version in OLD_PROTOC.lacking and "protobuf" in declared
    if not (asks_numpy or asks_protobuf) or ages.is_recent(choice.name):
        return
    code = session.code(session.file_of(solution, choice))
    if asks_numpy and isinstance(code, WheelCode):
        verdict = code.is_for_numpy_1()
        is_early = "numpy" in declared and "" < ages.day(choice.name) < _FIRST_NUMPY_2
        if verdict or (verdict is None and is_early):
            yield _fault(
                choice, "was built against NumPy 1", Constraint("numpy", "<2"), "numpy-abi"
            )
    generated = sorted(p for p in code.paths if p.endswith("_pb2.py")) if asks_protobuf else []
    # Some packages have a copy of their code for each major of protobuf, in folders side by side.
    samples = {generated[n] for n in (0, len(generated) // 2, -1) if generated}
    uses = ({use.module for use in code.summary(path).uses} for path in sorted(samples))
    if samples and all(OLD_PROTOC.name in each for each in uses):
        bound = Constraint("protobuf", f"<{OLD_PROTOC.since}")
        yield _fault(choice, f"has {OLD_PROTOC.name}", bound, "version-skew")


def _of_extras(session: Session, ages: Ages, choice: Choice) -> Iterator[Fault]:
    """Where extras differ about a package, meeting one of them is enough."""
    solution = ages.solution
    for name, by_extra in _extra_bounds(solution, choice.metadata).items():
        other = solution.choices[name]
        if name == choice.name or is_timeless(name) or _meets_one(other.version, by_extra):
            continue
        # In a current release, an extra for everything tells only what was tested.
        if ages.is_recent(choice.name) and by_extra.keys() <= _EVERYTHING:
            continue
        if not _may_use_together(session, ages, choice, name):
            continue
        versions = [each.version for each in ages.releases(name)]
        best = next((v for v in versions if _meets_one(v, by_extra)), None)
        extra = min(by_extra, key=lambda e: (not (best and by_extra[e].contains(best, True)), e))
        repairs: list[Repair] = [Constraint(name, str(by_extra[extra]))]
        is_floor = best is not None and best > other.version
        if is_floor and choice.name not in ages.requested:
            continue  # a newer release of what merely comes along seldom needs its floor
        if is_floor and (first := _first_to_exclude(ages, choice, other)):
            repairs.append(Constraint(choice.name, f"<{first}"))
        reason = f"{choice} needs {repairs[0]}, which it declares only for its extra [{extra}]"
        yield Fault(reason=reason, culprit=choice.name, neighbour=name, repairs=repairs, code=None)


def _may_use_together(session: Session, ages: Ages, choice: Choice, other: str) -> bool:
    """Packages that merely come along side by side, as httpx and rich do, use no extra."""
    is_asked = choice.name in ages.requested
    is_other_asked = other in ages.requested or is_framework(other)
    if ages.is_recent(choice.name):
        return is_asked and is_other_asked
    if is_asked or is_other_asked or choice.origin:
        return True
    code = session.code(session.file_of(ages.solution, choice))
    uses = (use for main in code.main_modules() for use in code.summary(code.modules[main]).uses)
    return any(other in likely_providers(use.dotted) for use in uses if use.top)


def _meets_one(version: Version, by_extra: dict[str, SpecifierSet]) -> bool:
    return any(each.contains(version, prereleases=True) for each in by_extra.values())


def _extra_bounds(solution: Solution, metadata: Metadata) -> dict[str, dict[str, SpecifierSet]]:
    """For each locked package, the bounds that users' extras put on it."""
    found: dict[str, dict[str, SpecifierSet]] = defaultdict(dict)
    target, request = solution.target, solution.problem.request
    overridden = {each.name for each in request.overrides}
    of_developers = set()
    for text in metadata.requires:
        head = _BOUNDED.match(text)  # parsing the thousands of others would take too long
        name = canonicalize_name(head[1]) if head else ""
        if name not in solution.choices or name in overridden or not is_for_an_extra(text):
            continue
        needed = parse_declared(text)
        for extra in map(canonicalize_name, re.findall(r"""extra *== *['"]([^'"]+)""", text)):
            if not (needed and needed.marker):
                continue
            if is_for_developers(extra):
                of_developers.add(name)
            elif marker_holds(needed.marker, target.python, target.platform, extra):
                found[name][extra] = found[name].get(extra, SpecifierSet()) & needed.specifier
    # An extra for everything repeats the developers' bounds too.
    return {
        name: by_extra
        for name, by_extra in found.items()
        if not (name in of_developers and by_extra.keys() <= _EVERYTHING)
    }


def _first_to_exclude(ages: Ages, choice: Choice, other: Choice) -> Version | None:
    """The first release of a package whose extras rule out the other's chosen release."""
    releases = [r for r in reversed(ages.releases(choice.name)) if r.version <= choice.version]
    releases = [each for each in releases if each.has_wheel and not each.version.is_prerelease]

    def excludes(release: Release) -> bool:
        by_extra = _extra_bounds(ages.solution, release.files[0].metadata()).get(other.name)
        return bool(by_extra and not _meets_one(other.version, by_extra))

    first = bisect_left(releases, True, key=excludes)
    return releases[first].version if 0 < first < len(releases) else None
