"""What the wheels need of the conda layer below them, in conda's terms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from packaging.specifiers import SpecifierSet

from cudalock.cuda.conda import allows, companions_of, conda_row, is_split, package_of
from cudalock.cuda.libraries import component_of_wheel
from cudalock.solve.solution import CondaLayer, Need
from cudalock.solve.supplied import Supplied, floor_of, lacks_cuda, public


def absent_companions(layer: CondaLayer) -> list[str]:
    """Return the companions of conda's torch that the layer lacks.

    Their wheels are built for PyPI's torch, so they are asked of conda first.
    """
    return [name for name in companions_of(layer.records) if name not in layer.records]


def lacking_cuda(needs: Sequence[Need], supplied: Supplied) -> list[str]:
    """Conda's CPU builds that a GPU wheel, such as onnxruntime-gpu, would be met with."""
    names = set()
    for need in needs:
        build = supplied.supplier(need.name)
        if build and lacks_cuda(build, need.name) and build.name in supplied.movable:
            names.add(build.name)
    return sorted(names)


def needed_versions(needs: Sequence[Need], supplied: Supplied, layer: CondaLayer) -> dict[str, str]:
    """For each conda package that the wheels cannot use as it is, the versions that they can."""
    bounds: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
    for need in needs:
        if (build := supplied.supplier(need.name)) and need.name in build.pypi_names:
            bounds[build.name] &= public(need.specifier)
    return {
        name: f"{name} {bounds[name]}"
        for name in sorted(bounds)
        if name in supplied.movable and not allows(bounds[name], layer.records[name].version)
    }


def missing_libraries(needs: Sequence[Need], supplied: Supplied, layer: CondaLayer) -> list[str]:
    """Return specs for the CUDA libraries that wheels need, if conda has begun a CUDA stack."""
    if not (supplied.libraries and supplied.cuda):
        return []
    specs = set()
    for need in needs:
        library = component_of_wheel(need.name)
        name = package_of(library, supplied.cuda.major) if library else None
        if not (library and name):
            continue
        if library not in supplied.libraries:
            floor = floor_of(need.specifier) if library.suffixed else None
            specs.add(f"{name} >={floor},<{floor.major + 1}" if floor else name)
        # A runtime that is only loaded by name is wanted for its headers, which conda keeps apart.
        if need.demand and library.name == "cudart" and is_split(layer.major):
            headers = conda_row(name).headers
            if headers and headers not in layer.records:
                specs.add(headers)
    return sorted(specs)
