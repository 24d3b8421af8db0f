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
    """`movable` names conda packages whose version is taken to follow the wheels' needs."""

    def __init__(
        self, builds: Sequence[Evidence] = (), movable: frozenset[str] = frozenset()
    ) -> None:
        self.builds = builds
        self.movable = movable
        # Of cupy and cupy-core, or pytorch and its wrappers, the first stands for the name.
        self._by_name = {name: build for build in reversed(builds) for name in build.pypi_names}
        self.libraries = {each: build for build in builds for each in components_in(build.name)}
        # The compiler brings a runtime to link with. That alone does not begin a CUDA stack.
        has_compiler = any(build.name == building_table().conda[0] for build in builds)
        if has_compiler and {each.name for each in self.libraries} == {"cudart"}:
            self.libraries = {}

    @cached_property
    def cuda(self) -> CudaVersion | None:
        """The layer's toolkit release, or else its line."""
        tied = on_a_line(self.builds)
        toolkits = (each.cuda for each in tied if each.family and each.family.is_toolkit)
        return next(toolkits, tied[0].cuda if tied else None)

    @property
    def line(self) -> CudaLine | None:
        """The line that the layer leaves to the wheels, if it has one."""
        cuda = self.cuda
        return CudaLine(cuda.major, cuda, is_exact=cuda.minor is not None) if cuda else None

    def supplier(self, name: str) -> Evidence | None:
        """The conda package that a wheel of this name would replace or double."""
        library = component_of_wheel(name)
        return self._by_name.get(name) or (self.libraries.get(library) if library else None)

    def objection(self, name: str, specifier: SpecifierSet, demand: Demand | None) -> str | None:
        """How the supplier falls short, as the rest of a sentence about it."""
        build, library = self.supplier(name), component_of_wheel(name)
        assert build is not None
        if library and name not in self._by_name:
            return (
                None
                if _serves(build, library, name, specifier)
                else f"is not enough for {name}{specifier}"
            )
        if demand and demand.needs_evidence:
            return demand.objection(build)
        if lacks_cuda(build, name) and build.name not in self.movable:
            return f"is a CPU build, and cannot serve as {name}"
        fits = build.name in self.movable or allows(public(specifier), build.version)
        return None if fits else f"is not {specifier}"


def lacks_cuda(build: Evidence, wheel_name: str) -> bool:
    return build.kind == "cpu" and re.search("gpu|cuda", wheel_name) is not None


def public(specifier: SpecifierSet) -> SpecifierSet:
    """Without labels such as +cu118, which conda's versions do not have."""
    clauses = (f"{each.operator[:2]}{each.version.partition('+')[0]}" for each in specifier)
    return SpecifierSet(",".join(clauses))


def floor_of(specifier: SpecifierSet) -> Version | None:
    floors = [each.version.removesuffix(".*") for each in specifier if each.operator[0] in "=>~"]
    return max(map(Version, floors), default=None)


def _serves(build: Evidence, library: Component, name: str, specifier: SpecifierSet) -> bool:
    """A wheel pins the library that it was tested with; a later one of that line serves as well."""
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
    if floor is None or not library.suffixed:
        return not library.suffixed or specifier.contains(own, prereleases=True)
    return own.major == floor.major and own >= floor
