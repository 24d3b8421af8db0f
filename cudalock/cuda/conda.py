"""Conda's packages and their names on PyPI, from data/conda.toml and data/conda-names.toml."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from cudalock.cuda.families import Family, FamilyRole, library_family
from cudalock.cuda.libraries import Component, components
from cudalock.cuda.tables import Row, load_table


class CondaRow(Family, frozen=True, kw_only=True):
    """A family of conda's packages. One that holds a library has its role from that."""

    role: FamilyRole = "library"
    carries: tuple[str, ...] = ()
    headers: str | None = None
    cpu_group: str | None = None
    cpu_is_usual: bool = False
    makes_ptx: bool = False
    one_build: SpecifierSet | None = None
    any_line: bool = False
    read: bool = True
    read_unless: str | None = None
    sass: Mapping[str, str] = {}


class CondaBound(Row, frozen=True):
    """A limit that some builds put on another package, and that their records lack."""

    package: Requirement
    requires: Requirement
    code: str
    builds: str = ".*"


class OldChannels(Row, frozen=True):
    """The channels that most old projects name, and what their packages mean without them."""

    names: str
    builds: str
    left_out: str
    renamed: dict[str, str]
    sass: dict[str, str]


class CondaTable(Row, frozen=True):
    """data/conda.toml."""

    default_channel: str
    parts: dict[str, tuple[str, ...]]
    defaults: list[str]
    cuda_markers: tuple[str, ...]
    split_from: int
    toolkit_parts: dict[str, tuple[str, ...]]
    own_channel: dict[str, tuple[str, ...]]
    old_abi_builds: str
    companions: tuple[str, ...]
    cxx11_wheels: SpecifierSet
    old_channels: OldChannels
    cpu_names: dict[str, str]
    family: tuple[CondaRow, ...]
    bound: tuple[CondaBound, ...]


class CondaNamesTable(Row, frozen=True):
    """data/conda-names.toml."""

    native: str
    pypi: dict[str, tuple[str, ...]]
    conda: dict[str, str]


_NO_ROW = CondaRow(names="")


@cache
def conda_table() -> CondaTable:
    """Load data/conda.toml."""
    return load_table("conda", CondaTable)


@cache
def conda_names_table() -> CondaNamesTable:
    """Load data/conda-names.toml."""
    return load_table("conda-names", CondaNamesTable)


@cache
def conda_row(name: str) -> CondaRow:
    """Return a package's row of the table, or a row of defaults if it has none."""
    return next((row for row in conda_table().family if re.fullmatch(row.names, name)), _NO_ROW)


@cache
def conda_family_of(name: str) -> Family | None:
    """Return the family of a conda package, or None if it has no row."""
    row = conda_row(name)
    if row is _NO_ROW:
        return None
    return library_family(row.component) if row.component else row


def components_in(name: str) -> list[Component]:
    """Return the libraries of NVIDIA's that a package holds."""
    row = conda_row(name)
    if row.component:
        return [row.component]
    return [components()[library] for library in row.carries]


def package_of(component: Component, major: int) -> str | None:
    """Return the package that has a library on a CUDA line."""
    in_cudatoolkit = component.in_toolkit and not is_split(major)
    for row in conda_table().family:
        held = row.carries if in_cudatoolkit else [row.component_name]
        if component.name in held:
            return row.names.partition("|")[0]
    return None


def conda_bounds(name: str, version: str, build: str) -> list[tuple[Requirement, str]]:
    """Return what a build needs and does not declare, each with the code of its finding."""
    return [
        (row.requires, row.code)
        for row in conda_table().bound
        if row.package.name == name
        and allows(row.package.specifier, version)
        and re.fullmatch(row.builds, build)
    ]


def allows(specifier: SpecifierSet, version: str) -> bool:
    """Tell whether a version is in a range. One that only conda can read counts as in it."""
    try:
        return specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return True


def pypi_names(name: str) -> list[str]:
    """What a conda package of Python code is called on PyPI."""
    usual = re.sub(r"[-_.]+", "-", name).removesuffix("-base")
    return list(conda_names_table().pypi.get(name, [usual]))


def abi_flag_of(python_build: str) -> str:
    """`t` for a free-threaded Python, from conda's build string."""
    return "t" if re.search(r"cp3[0-9]+t$", python_build) else ""


def is_native(name: str) -> bool:
    """Is it known to hold no Python package?"""
    return name in _natives()


@cache
def _natives() -> frozenset[str]:
    return frozenset(conda_names_table().native.split())


def conda_name(pypi_name: str) -> str:
    """The conda package that people mean by a normalised PyPI name."""
    if chosen := conda_names_table().conda.get(pypi_name):
        return chosen
    return re.sub(r"^cupy-cuda[0-9]+x?$", "cupy", pypi_name)


def is_split(major: int | None) -> bool:
    """Does conda have this CUDA's toolkit in parts, and not as the one package cudatoolkit?"""
    return major is not None and major >= conda_table().split_from


def cuda_markers() -> list[str]:
    """The packages that tie a build to a CUDA release."""
    return list(conda_table().cuda_markers)


def may_stray(name: str, present: Collection[str]) -> bool:
    """May a package be of another CUDA major than the rest, among the `present` names?

    pytorch-cuda pins what torch loads by major. The nvidia channel gives the newest of all else.
    """
    row = conda_row(name)
    is_loose = row.any_line or (row.role == "bindings" and name != "pytorch-cuda")
    return is_loose and "pytorch-cuda" in present


def is_old_channel(channel: str) -> bool:
    """Is it `pytorch`, `nvidia` or `defaults`, by name or by address?"""
    return re.fullmatch(conda_table().old_channels.names, channel) is not None


def is_plumbing(name: str) -> bool:
    """Tell whether a package is one whose newest release nobody wants for its own sake."""
    return name == "python" or name in cuda_markers()


def companions_of(names: Collection[str]) -> list[str]:
    """The packages that have to come from conda if their framework, among `names`, does."""
    return list(conda_table().companions) if "pytorch" in names else []


def with_parts(names: Iterable[str]) -> list[str]:
    """Some packages, each with those that hold its code."""
    parts = conda_table().parts
    return [part for name in names for part in (name, *parts.get(name, ()))]
