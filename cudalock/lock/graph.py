"""Who needs whom in a locked environment."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Sequence

from cudalock.cuda import compat
from cudalock.cuda.conda import components_in
from cudalock.cuda.families import meanings, stand_ins
from cudalock.cuda.libraries import component_of_wheel, runtime_components
from cudalock.lock.model import LockedPackage, LockedTarget


def find_packages(target: LockedTarget, written: str) -> list[LockedPackage]:
    """The locked packages that a name means, be it `cupy`, `cuda` or one with a stand-in."""
    names = meanings(written)
    if names in (["cuda"], ["cudatoolkit"]):
        return [package for package in target.packages if _is_runtime(package)]
    in_conda = [p for p in target.conda_layer if p.name == written.lower()]
    if names == [compat.LINE]:
        in_conda += [p for p in target.conda_layer if p.name == compat.PACKAGE]
    in_conda = in_conda or [p for p in target.conda_layer if set(names) & {*p.evidence.pypi_names}]
    spares = [row.package for row in stand_ins() if row.replaced in names]
    found = in_conda + [package for package in target.wheel_layer if package.name in names]
    return found or [package for package in target.packages if package.name in spares]


def packages_of(target: LockedTarget, line: str) -> list[LockedPackage]:
    """Return the packages that one of the target's requested lines became."""
    return find_packages(target, name_in(line))


def requested_packages(target: LockedTarget) -> list[LockedPackage]:
    """Return the packages that all of the target's requested lines became."""
    return [package for line in target.requested for package in packages_of(target, line)]


def name_in(line: str) -> str:
    return re.split(r"[^\w.-]", line.removeprefix("conda:").rpartition("::")[2])[0]


def with_dependencies(target: LockedTarget, roots: Iterable[LockedPackage]) -> set[str]:
    """The names of some packages, and of all that they need."""
    needs = {package.name: package.dependencies for package in target.packages}
    found, waiting = set(), [package.name for package in roots]
    while waiting:
        if (name := waiting.pop()) in needs and name not in found:
            found.add(name)
            waiting += needs[name]
    return found


def _is_runtime(package: LockedPackage) -> bool:
    libraries = components_in(package.name) if package.conda else [component_of_wheel(package.name)]
    return any(each in runtime_components() for each in libraries)


def chains_to(target: LockedTarget, name: str) -> list[tuple[str, list[LockedPackage]]]:
    """For each requested line that leads to a package, the shortest way there."""
    by_name = {package.name: package for package in target.packages}
    chains = []
    for line in target.requested:
        starts = packages_of(target, line)
        queue, seen = deque([start] for start in starts), {start.name for start in starts}
        while queue and queue[0][-1].name != name:
            chain = queue.popleft()
            further = [n for n in chain[-1].dependencies if n in by_name and n not in seen]
            seen.update(further)
            queue += ([*chain, by_name[each]] for each in further)
        if queue:
            chains.append((line, queue[0]))
    return sorted(chains, key=lambda pair: len(pair[1]))


def in_dependency_order(packages: Sequence[LockedPackage]) -> list[LockedPackage]:
    """Each package after those that it needs, as far as cycles allow. Python comes before pip."""
    by_name = {package.name: package for package in packages}
    ordered: dict[str, LockedPackage] = {}
    entered: set[str] = set()
    stack = sorted(by_name, key=lambda name: (name != "python", name), reverse=True)
    while stack:
        name = stack[-1]
        if name in entered:
            ordered.setdefault(stack.pop(), by_name[name])
            continue
        entered.add(name)
        needed = (each for each in reversed(by_name[name].dependencies) if each in by_name)
        stack += [e for e in needed if e not in entered and (name, e) != ("python", "pip")]
    return list(ordered.values())
