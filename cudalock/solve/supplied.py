"""What a conda layer supplies to the wheels on top of it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from cudalock.cuda.building import building_table
from cudalock.cuda.conda import allows, components_in
from cudalock.cuda.constraints import Demand, on_a_line
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.libraries import Component, component_of_wheel
from cudalock.cuda.lines import CudaLine
from cudalock.cuda.values import CudaVersion


class Supplied:
    """The builds of a conda layer, as the wheels' resolver sees them.

    `movable` names conda packages whose version is taken to follow the wheels' needs.
    """

    def __init__(
        self, builds: Sequence[Evidence] = (), movable: frozenset[str] = frozenset()
    ) -> None:
        self.builds = builds
        self.movable = movable
        # Of cupy and cupy-core, or pytorch and its wrappers, the first stands for the name.
        self._by_name = {name: build for build in reversed(builds) for name in build.pypi_names}
        self.libraries = {
            library: build for build in builds for library in components_in(build.name)
        }
        # The compiler brings a runtime to link with. That alone does not begin a CUDA stack.
        has_compiler = any(build.name == building_table().conda[0] for build in builds)
        if has_compiler and {library.name for library in self.libraries} == {"cudart"}:
            self.libraries = {}

    @cached_property
    def cuda(self) -> CudaVersion | None:
        """The layer's toolkit release, or else its line."""
        tied = on_a_line(self.builds)
        toolkits = (build.cuda for build in tied if build.family and build.family.is_toolkit)
        return next(toolkits, tied[0].cuda if tied else None)

    @property
    def line(self) -> CudaLine | None:
        """The line that the layer leaves to the wheels, if it has one."""
        cuda = self.cuda
        return CudaLine(cuda.major, cuda, is_exact=cuda.minor is not None) if cuda else None

    def supplier(self, name: str) -> Evidence | None:
        """Return the conda package that a wheel of this name would replace or double."""
        library = component_of_wheel(name)
        return self._by_name.get(name) or (self.libraries.get(library) if library else None)

    def objection(self, name: str, specifier: SpecifierSet, demand: Demand | None) -> str | None:
        """Say how the supplier falls short, as the rest of a sentence about it, if it does."""
        build = self.supplier(name)
        assert build is not None
        library = component_of_wheel(name)
        if library and name not in self._by_name:
            if _serves(build, library, name, specifier):
                return None
            return f"is not enough for {name}{specifier}"
        if demand and demand.needs_evidence:
            return demand.objection(build)
        if build.name in self.movable:
            return None
        if lacks_cuda(build, name):
            return f"is a CPU build, and cannot serve as {name}"
        return None if allows(public(specifier), build.version) else f"is not {specifier}"


def lacks_cuda(build: Evidence, wheel_name: str) -> bool:
    """Is a build for the CPU, while the wheel that it stands for names the GPU?"""
    return build.kind == "cpu" and re.search("gpu|cuda", wheel_name) is not None


def public(specifier: SpecifierSet) -> SpecifierSet:
    """Return a specifier without labels such as +cu118, which conda's versions do not have."""
    clauses = (f"{clause.operator[:2]}{clause.version.partition('+')[0]}" for clause in specifier)
    return SpecifierSet(",".join(clauses))


def floor_of(specifier: SpecifierSet) -> Version | None:
    """Return the lowest version that a specifier allows, if it names one."""
    floors = [
        clause.version.removesuffix(".*") for clause in specifier if clause.operator[0] in "=>~"
    ]
    return max(map(Version, floors), default=None)


def _serves(build: Evidence, library: Component, name: str, specifier: SpecifierSet) -> bool:
    """Does conda's library serve for a wheel's? A later one of the pinned line does."""
    floor = floor_of(specifier)
    wanted = library.cuda_of_wheel(name, floor or Version("0"))
    if build.cuda and (floor or "-cu1" in name) and wanted.major != build.cuda.major:
        return False
    if library.in_toolkit:
        return floor is None or build.cuda is None or wanted.earliest <= build.cuda.latest
    try:
        own = Version(build.version)
    except InvalidVersion:
        return True
    if not library.suffixed:
        return True
    if floor is None:
        return specifier.contains(own, prereleases=True)
    return own.major == floor.major and own >= floor
