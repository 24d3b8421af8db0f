"""CUDA lines: which ones a target allows, and whether a build belongs on one."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from cudalock.core.findings import Finding
from cudalock.cuda import toolkits
from cudalock.cuda.constraints import cuda_line
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.gpus import first_toolkit_of_generation
from cudalock.cuda.target import Target
from cudalock.cuda.values import CudaVersion

_MOST_MINORS = 20


@dataclass(frozen=True, slots=True)
class CudaLine:
    """A CUDA major, and the toolkit release to prefer where nothing else decides."""

    major: int
    anchor: CudaVersion
    is_exact: bool = False
    """The environment has to be of the anchor's release, as before CUDA 11 or under a pin."""

    @property
    def cuda(self) -> CudaVersion:
        """The release if the line is exact, and else the bare major."""
        return self.anchor if self.is_exact else CudaVersion(self.major)


def cuda_lines(
    target: Target, pin: SpecifierSet | None, *, first: Collection[int | None], by_release: bool
) -> list[CudaLine]:
    """The lines to try, newest first after the majors in `first`. Empty if nothing matches the pin.

    Before CUDA 11 a name such as `cupy` is another package for each release. With `by_release`,
    each of those releases is a line.
    """
    driver = target.driver
    known = [row.cuda for row in toolkits.toolkits()]
    if driver and driver.cuda.earliest > known[-1].earliest:
        known.append(driver.cuda)
    if pin is not None:
        known = _matching(known, pin)
    usable = [cuda for cuda in known if is_usable(cuda, target)]
    # With no usable line there may still be packages that need none, or a refusal to explain.
    majors = sorted({cuda.major for cuda in usable or known[-1:]}, reverse=True)
    lines = []
    for major in sorted(majors, key=lambda major: major not in first):
        within = [cuda for cuda in known if cuda.major == major]
        served = [cuda for cuda in within if not driver or cuda.earliest <= driver.cuda.earliest]
        is_old = major < toolkits.FIRST_COMPATIBLE_MAJOR
        anchors = served[::-1] if is_old and by_release else served[-1:]
        for anchor in anchors or within[:1]:
            lines.append(CudaLine(major, anchor, is_exact=is_old or pin is not None))
    return lines


def is_usable(cuda: CudaVersion, target: Target) -> bool:
    """Can the target's driver and GPUs run anything that this toolkit builds?"""
    if target.driver and not toolkits.runs_machine_code(target.driver, cuda):
        return False
    for gpu in target.gpus:
        first = first_toolkit_of_generation(gpu)
        if gpu.capability < toolkits.lowest_capability(cuda):
            return False
        if first and cuda.major < first.cuda.major:
            return False
    return True


def line_mismatch(build: Evidence, major: int) -> Finding | None:
    """The finding for a build that belongs on another line."""
    if cuda_line(build) in (None, major):
        return None
    message = f"{build} is built for CUDA {build.cuda}, and the rest for {major}"
    return Finding("cuda-build-mismatch", "error", message)


def _matching(known: list[CudaVersion], pin: SpecifierSet) -> list[CudaVersion]:
    """Return the releases that a pin allows, which may be newer than the table."""
    last = known[-1]
    majors = (last.major, last.major + 1)
    ahead = [CudaVersion(major, minor) for major in majors for minor in range(_MOST_MINORS)]
    for releases in (known, [cuda for cuda in ahead if cuda.earliest > last.earliest]):
        if matching := [cuda for cuda in releases if pin.contains(str(cuda))]:
            return matching
    return []
