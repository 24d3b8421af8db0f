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
from cudalock.solve.repair.faults import Constraint, Fault, Repair, Review
from cudalock.solve.repair.release_dates import Ages
from cudalock.solve.solution import Choice, Solution
from cudalock.solve.tags import marker_holds
from cudalock.solve.wheels.releases import Release

_FIRST_NUMPY_2 = "2024-03-30"  # its first release candidate, which fixed the ABI
_EVERYTHING = {"all", "full", "complete"}
_BOUNDED = re.compile(r"\s*([\w.-]+)[^;<>=!~]*[<>=!~]")


def bound_faults(review: Review) -> Iterator[Fault]:
    """Find the bounds that a solution breaks, by the table, by files and by extras."""
    for _, choice in sorted(review.solution.choices.items()):
        yield from _of_table(review.solution, choice)
        if choice.origin is None or choice.file.is_wheel:
            yield from _of_numpy_abi(review, choice)
            yield from _of_old_protoc(review, choice)
        yield from _of_extras(review, choice)


def _fault(choice: Choice, why: str, bound: Constraint, code: str) -> Fault:
    reason = f"{choice} {why}, so it needs {bound}"
    return Fault(
        reason=reason, culprit=choice.name, neighbour=bound.name, repairs=[bound], code=code
    )


def _of_table(solution: Solution, choice: Choice) -> Iterator[Fault]:
    """Find the table's bounds that are broken. A release of this one that needs none may do too."""

    def locked(name: str) -> Choice | None:
        return next(filter(None, map(solution.choices.get, [name, *meanings(name)])), None)

    for row in known_bounds(choice.name, str(choice.version)):
        other = locked(row.requires.name)
        specifier = row.requires.specifier
        if other is None or specifier.contains(other.version, prereleases=True):
            continue
        if row.beside is None or locked(row.beside):
            fault = _fault(choice, row.why, Constraint(other.name, str(specifier)), row.code)
            if row.first_without and other is not choice:
                later = Constraint(choice.name, f">={row.first_without}")
                fault = replace(fault, repairs=[*fault.repairs, later])
            yield fault


def _of_numpy_abi(review: Review, choice: Choice) -> Iterator[Fault]:
    """Find an extension for NumPy 1 beside NumPy 2. Recent releases are not read."""
    numpy = review.solution.choices.get("numpy")
    if numpy is None or numpy is choice or numpy.version.major < 2:
        return
    ages = review.ages
    is_native = any(tag.platform != "any" for tag in choice.tags or ())
    declares_numpy = any(need.name == "numpy" for need in choice.needs)
    may_use_numpy = declares_numpy or (choice.name in ages.requested and not family_of(choice.name))
    if not (is_native and may_use_numpy) or ages.is_recent(choice.name):
        return
    code = review.session.code(review.session.file_of(review.solution, choice))
    if not isinstance(code, WheelCode):
        return
    is_for_numpy_1 = code.is_for_numpy_1()
    if is_for_numpy_1 is None:
        day = ages.day(choice.name)
        is_for_numpy_1 = declares_numpy and bool(day) and day < _FIRST_NUMPY_2
    if is_for_numpy_1:
        yield _fault(choice, "was built against NumPy 1", Constraint("numpy", "<2"), "numpy-abi")


def _of_old_protoc(review: Review, choice: Choice) -> Iterator[Fault]:
    """Find generated code that the locked protobuf refuses. Recent releases are not read."""
    protobuf = review.solution.choices.get("protobuf")
    if protobuf is None or protobuf.version not in OLD_PROTOC.lacking:
        return
    declares_protobuf = any(need.name == "protobuf" for need in choice.needs)
    if not declares_protobuf or review.ages.is_recent(choice.name):
        return
    code = review.session.code(review.session.file_of(review.solution, choice))
    generated = sorted(path for path in code.paths if path.endswith("_pb2.py"))
    if not generated:
        return
    # Some packages have a copy of their code for each major of protobuf, in folders side by side.
    for path in sorted({generated[0], generated[len(generated) // 2], generated[-1]}):
        if OLD_PROTOC.name not in {use.module for use in code.summary(path).uses}:
            return
    bound = Constraint("protobuf", f"<{OLD_PROTOC.since}")
    yield _fault(choice, f"has {OLD_PROTOC.name}", bound, "version-skew")


def _of_extras(review: Review, choice: Choice) -> Iterator[Fault]:
    """Find the bounds of extras that are broken. Where extras differ, meeting one is enough."""
    ages = review.ages
    for name, by_extra in _extra_bounds(review.solution, choice.metadata).items():
        other = review.solution.choices[name]
        if name == choice.name or is_timeless(name) or _extras_met(other.version, by_extra):
            continue
        # In a current release, an extra for everything tells only what was tested.
        if ages.is_recent(choice.name) and by_extra.keys() <= _EVERYTHING:
            continue
        if not _may_use_together(review, choice, name):
            continue
        versions = (release.version for release in ages.releases(name))
        best = next((version for version in versions if _extras_met(version, by_extra)), None)
        extra = min(_extras_met(best, by_extra)) if best else min(by_extra)
        repairs: list[Repair] = [Constraint(name, str(by_extra[extra]))]
        if best and best > other.version:
            is_plugin = choice.name in ages.dependencies(name)
            if choice.name not in ages.requested and not is_plugin:
                continue  # a newer release of what merely comes along seldom needs its floor
            if first := _first_to_exclude(ages, choice, other):
                repairs.append(Constraint(choice.name, f"<{first}"))
        reason = f"{choice} needs {repairs[0]}, which it declares only for its extra [{extra}]"
        yield Fault(reason=reason, culprit=choice.name, neighbour=name, repairs=repairs, code=None)


def keeps_declared_bounds(before: Solution, after: Solution) -> bool:
    """Does a changed solution still meet each bound of the input that the first one met?

    `--relax` turns the input's bounds into preferences, which an extra's bound must not outrank.
    """
    for name, bounds in before.problem.preferences.preferred.items():
        if name in before.choices and name in after.choices:
            was_met = bounds.contains(before.choices[name].version, prereleases=True)
            if was_met and not bounds.contains(after.choices[name].version, prereleases=True):
                return False
    return True


def _may_use_together(review: Review, choice: Choice, other: str) -> bool:
    """May an extra be in use? Not by packages that merely come along, as httpx and rich do."""
    is_asked = choice.name in review.ages.requested
    is_other_asked = other in review.ages.requested or is_framework(other)
    if review.ages.is_recent(choice.name):
        return is_asked and is_other_asked
    if is_asked or is_other_asked or choice.origin:
        return True
    code = review.session.code(review.session.file_of(review.solution, choice))
    uses = (use for main in code.main_modules() for use in code.summary(code.modules[main]).uses)
    return any(other in likely_providers(use.dotted) for use in uses if use.top)


def _extras_met(version: Version, by_extra: dict[str, SpecifierSet]) -> list[str]:
    return [extra for extra, bounds in by_extra.items() if bounds.contains(version, True)]


def _extra_bounds(solution: Solution, metadata: Metadata) -> dict[str, dict[str, SpecifierSet]]:
    """Return, for each locked package, the bounds that users' extras put on it."""
    found: dict[str, dict[str, SpecifierSet]] = defaultdict(dict)
    target = solution.target
    overridden = {line.name for line in solution.problem.request.overrides}
    of_developers = set()
    for text in metadata.requires:
        head = _BOUNDED.match(text)  # parsing the thousands of others would take too long
        name = canonicalize_name(head[1]) if head else ""
        if name not in solution.choices or name in overridden or not is_for_an_extra(text):
            continue
        needed = parse_declared(text)
        if not (needed and needed.marker):
            continue
        for extra in map(canonicalize_name, re.findall(r"""extra *== *['"]([^'"]+)""", text)):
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
    """Return the first release of a package whose extras rule out the other's chosen release."""
    releases = [
        release
        for release in reversed(ages.releases(choice.name))
        if release.version <= choice.version
        and release.has_wheel
        and not release.version.is_prerelease
    ]

    def excludes(release: Release) -> bool:
        by_extra = _extra_bounds(ages.solution, release.files[0].metadata()).get(other.name)
        return bool(by_extra and not _extras_met(other.version, by_extra))

    first = bisect_left(releases, True, key=excludes)
    return releases[first].version if 0 < first < len(releases) else None
