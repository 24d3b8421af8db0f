"""The order in which a project's releases are tried."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from packaging.version import Version

from cudalock.cuda.families import family_of, meanings, torch_index_leader, torch_index_packages
from cudalock.cuda.lines import CudaLine
from cudalock.cuda.values import CudaVersion
from cudalock.evidence.names import cuda_of_name
from cudalock.imports.table import is_timeless
from cudalock.solve.problem import Problem
from cudalock.solve.tags import marker_holds
from cudalock.solve.wheels.releases import Release


def in_order(name: str, releases: list[Release], problem: Problem, line: CudaLine) -> list[Release]:
    """`releases` come newest first, which is the order unless there is a reason for another."""
    if not problem.rules.strictness:
        return releases
    series = preferred_series(name, releases, problem)
    releases = _by_version(name, releases, problem, line)
    is_cutoff = not problem.request.options.as_of and name not in problem.preferences.nearest
    if series:
        releases = series_first(releases, series, problem)
    elif is_cutoff and (day := problem.preferences.as_of):
        later = [r for r in releases if r.files and (r.files[0].file.uploaded or "")[:10] > day]
        releases = [each for each in releases if each not in later] + later[::-1]
    if bounds := problem.preferences.preferred.get(name):
        inside = [r for r in releases if bounds.contains(public_version(r), prereleases=True)]
        inside.sort(key=public_version, reverse=True)
        releases = inside + [each for each in releases if each not in inside]
    return releases


def _by_version(
    name: str, releases: list[Release], problem: Problem, line: CudaLine
) -> list[Release]:
    if name in torch_index_packages():
        led = _leading_variant(problem)
        releases = sorted(releases, key=lambda r: _variant_rank(name, r.version, problem, led))
        releases.sort(key=public_version, reverse=True)
    if name in problem.preferences.nearest:
        origin, upward = problem.preferences.nearest[name]
        above = sorted((r for r in releases if public_version(r) >= origin), key=public_version)
        below = [release for release in releases if public_version(release) < origin]
        # Another variant of the same release is nearer than any other release.
        variants = [r for r in above if r.version.local and public_version(r) == origin]
        others = [release for release in above if release not in variants]
        return above + below if upward else variants + below + others
    if family_of(name) is None:
        return releases
    return sorted(releases, key=lambda each: _distance(toolkit_of(name, each.version), line.anchor))


def public_version(release: Release) -> Version:
    return Version(release.version.public) if release.version.local else release.version


def toolkit_of(name: str, version: Version) -> CudaVersion | None:
    family = family_of(name)
    if family and family.is_toolkit:
        return CudaVersion(version.major, version.minor)
    library = family.component if family else None
    return library.cuda_of_wheel(name, version) if library and library.in_toolkit else None


def _distance(cuda: CudaVersion | None, anchor: CudaVersion) -> tuple[int, int]:
    """The anchor's release and older ones come first; then newer ones, nearest first."""
    return cuda.latest if cuda and cuda.latest > anchor.latest else (0, 0)


def variant_of(version: str) -> str | None:
    """The index of PyTorch's that a version is from: cu118 for 2.4.1+cu118."""
    match = re.search(r"\+(cu[0-9]+|cpu)$", version.lower())
    return match[1] if match else None


def requested_variants(problem: Problem) -> Iterator[tuple[str, str]]:
    """The names and versions in lines such as torch==2.4.1+cu118."""
    request, target = problem.request, problem.target
    for requirement in (each.requirement for each in (*request.wanted, *request.constraints)):
        marker = requirement.marker
        if marker is None or marker_holds(marker, target.python, target.platform):
            yield from (
                (name, clause.version)
                for clause in requirement.specifier
                if clause.operator == "==" and variant_of(clause.version)
                for name in meanings(requirement.name)
                if name in torch_index_packages()
            )


def _leading_variant(problem: Problem) -> str | None:
    """The variant that the rest should follow: the request's, else that of the lock's torch."""
    versions = [version for _, version in sorted(requested_variants(problem))]
    if pin := problem.preferences.kept_pin(torch_index_leader()):
        versions.append(pin.version)
    return variant_of(versions[0]) if versions else None


def _variant_rank(
    name: str, version: Version, problem: Problem, leading: str | None
) -> tuple[object, ...]:
    """The main index's build, then the newest CUDA that the driver fully supports."""
    driver, cuda = problem.target.driver, cuda_of_name(name, version)
    if version.local is None:
        return (2,)
    if version.local == leading:
        return (0,)
    if version.local == "cpu":
        wanted = name in problem.rules.on_cpu or not (problem.target.gpus or problem.request.cuda)
        return (1,) if wanted else (4,)
    if cuda is None:
        return (5,)
    return (3, _distance(cuda, driver.cuda if driver else cuda), [-n for n in cuda.earliest])


Series = tuple[int, int, int]


def series_of(version: Version, problem: Problem) -> Series:
    """The major, and for 0.x the minor. Under --as-of the minor always counts."""
    by_minor = version.major == 0 or problem.request.options.as_of is not None
    return version.epoch, version.major, version.minor if by_minor else 0


def current_on(releases: Iterable[Release], day: str) -> Release | None:
    """The highest final release that was out by a day. `releases` come newest first."""
    finals = (each for each in releases if not each.version.is_prerelease)
    return next((each for each in finals if "" < each.day <= day), None)


def can_be_dated(name: str) -> bool:
    """Data stays fresh, and NVIDIA's libraries follow their framework."""
    family = family_of(name)
    return not (
        is_timeless(name) or (family and (family.follows_framework or family.role == "bindings"))
    )


def preferred_series(name: str, releases: Iterable[Release], problem: Problem) -> Series | None:
    preferences, as_of = problem.preferences, problem.request.options.as_of
    day = preferences.days.get(name) or (as_of and str(as_of))
    if not day or name in preferences.nearest or not can_be_dated(name):
        return None
    then = current_on(releases, day)
    return series_of(then.version, problem) if then else None


def series_first(releases: list[Release], series: Series, problem: Problem) -> list[Release]:
    """That series, then each later one, then the earlier ones. A later wheel beats an sdist."""

    def place(release: Release) -> tuple[int, Series]:
        own = series_of(release.version, problem)
        if own < series:
            return 2, series
        return 0 if release.has_whole_wheel else 1, own

    return sorted(releases, key=place)
