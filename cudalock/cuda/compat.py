"""cuda-compat: a newer user-mode driver that runs over an older kernel module."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from cudalock.cuda import toolkits
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.gpus import gpus_table, newest_driver
from cudalock.cuda.target import Driver, Gpu, Target
from cudalock.cuda.values import Capability, CudaVersion

LINE = "cuda-compat"
PACKAGE = "cuda-compat-impl"
LICENCE = "the NVIDIA Driver License Agreement"


@dataclass(frozen=True, slots=True)
class CompatRelease:
    """A release of cuda-compat."""

    branch: int
    """That of its own library, with which its package's version begins."""
    cuda: CudaVersion
    hosts: tuple[int, ...]
    """The older branches that it runs over. This is a list, and no floor."""

    def lifts(self, driver: Driver) -> bool:
        """Tell whether it runs over a driver."""
        return driver.version.branch in self.hosts and not driver.version.is_windows


@cache
def releases() -> tuple[CompatRelease, ...]:
    """Return the releases of cuda-compat, newest first."""
    rows = reversed(toolkits.toolkits_table().compat)
    return tuple(CompatRelease(row.branch, CudaVersion.parse(row.cuda), row.hosts) for row in rows)


def is_excluded(gpu: Gpu) -> bool:
    """Is it a GeForce or a Titan, on which the library refuses to start?"""
    return re.search(gpus_table().without_compat, gpu.name, re.IGNORECASE) is not None


def usable_releases(gpus: Sequence[Gpu], driver: Driver | None) -> list[CompatRelease]:
    """Return those that would raise the driver's CUDA, and whose branch still drives every GPU."""
    if driver is None or any(map(is_excluded, gpus)):
        return []
    last = min((newest_driver(gpu.capability).branch for gpu in gpus), default=0)
    later = (release for release in releases() if release.cuda.earliest > driver.cuda.earliest)
    return [release for release in later if release.lifts(driver) and release.branch <= last]


def lowest_gpu(branch: int) -> Capability:
    """The oldest GPU that a driver branch drives."""
    chips = (chip for row in toolkits.toolkits() for chip in row.adds)
    return min(chip for chip in chips if newest_driver(chip).branch >= branch)


def could_lift(gpus: Sequence[Gpu], driver: Driver, cuda: CudaVersion) -> bool:
    """Tell whether some release would raise a driver to this CUDA version."""
    return any(release.cuda.earliest >= cuda.earliest for release in usable_releases(gpus, driver))


def release_in(builds: Sequence[Evidence]) -> CompatRelease | None:
    """Return the release that is among an environment's builds."""
    versions = (build.version for build in builds if build.name == PACKAGE and build.conda)
    branches = {version.partition(".")[0] for version in versions}
    return next((release for release in releases() if str(release.branch) in branches), None)


def with_release(target: Target, release: CompatRelease | None) -> Target:
    """The target as programs see it under a release, if that may be used there."""
    if target.driver and release and release in usable_releases(target.gpus, target.driver):
        return replace(target, driver=Driver(target.driver.version, release.cuda))
    return target


def lifted(target: Target, builds: Sequence[Evidence]) -> Target:
    """Return the target as programs see it in an environment that may have cuda-compat."""
    return with_release(target, release_in(builds))


def believed(driver: Driver, gpus: Sequence[Gpu]) -> Driver:
    """The driver without the CUDA version of a container's cuda-compat that cannot start."""
    reported = next((row for row in toolkits.toolkits() if row.cuda == driver.cuda), None)
    if reported and reported.driver.branch > driver.version.branch and any(map(is_excluded, gpus)):
        return toolkits.driver_of(driver.version)
    return driver
