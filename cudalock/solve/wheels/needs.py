"""What has to be in the environment for a source package to be built there."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.cuda.building import building_table, recipe_of
from cudalock.cuda.constraints import Demand
from cudalock.cuda.target import Target
from cudalock.evidence.distribution import Distribution
from cudalock.index.metadata import parse_declared
from cudalock.solve.solution import Need
from cudalock.solve.tags import marker_holds

_ALWAYS = ("setuptools", "wheel", "ninja")


def build_needs(file: Distribution, target: Target, *, is_trusted: bool) -> Iterator[Need]:
    """A package that builds against torch cannot be built in isolation from it."""
    if not file.evidence().torch_link:
        return
    metadata, recipe = file.metadata(), recipe_of(file.name)
    bounded = not is_trusted
    for text in (*_ALWAYS, *metadata.build_requires, *(recipe.build_requires if recipe else ())):
        needed = parse_declared(text)
        marker = needed and needed.marker
        if needed and (not marker or marker_holds(marker, target.python, target.platform)):
            name = canonicalize_name(needed.name)
            yield _need(
                name, needed.specifier if bounded else SpecifierSet(), f"is built with {name}"
            )
    releases = building_table().cxx_standards.get(str(metadata.cxx_standard))
    if releases and bounded:
        why = f"is compiled as C++{metadata.cxx_standard}, which later torch headers reject"
        yield _need("torch", SpecifierSet(releases), why)


def _need(name: str, specifier: SpecifierSet, why: str) -> Need:
    demand = Demand(name=name, specifier=specifier, code="build-tooling", why=why)
    return Need(name, specifier, demand=demand)
