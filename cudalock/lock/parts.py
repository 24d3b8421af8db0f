"""Choosing among the groups and extras that a target holds."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from cudalock.core.findings import bad_input
from cudalock.lock.graph import find_packages, name_in, packages_of, with_dependencies
from cudalock.lock.integrity import flaws, packages_hash
from cudalock.lock.model import LockedPackage, LockedTarget


@dataclass(frozen=True, slots=True)
class Selection:
    """The groups and extras that a command was asked for."""

    groups: Collection[str] = ()
    extras: Collection[str] = ()
    with_default_groups: bool = True


USUAL = Selection()


def selected(
    target: LockedTarget, selection: Selection = USUAL, present: Collection[str] = ()
) -> LockedTarget:
    """Return the target without what only other parts need. The `present` packages stay."""
    chosen = _chosen_parts(target, selection)
    parts = dict(target.parts)
    if not parts or any(flaws(target)):  # a damaged target has to look so to whoever installs it
        return target

    def packages(names: Iterable[str]) -> list[LockedPackage]:
        return [package for name in names for package in find_packages(target, name)]

    in_parts = {name for names in parts.values() for name in names}
    unwanted = in_parts - {name for part in chosen for name in parts.get(part, ())}
    requested = tuple(line for line in target.requested if name_in(line) not in unwanted)
    optional = with_dependencies(target, packages(unwanted)).difference(present)
    roots = [package for line in requested for package in packages_of(target, line)]
    # What no line leads to was added by a rule, as a compiler is.
    roots += [other for other in target.packages if other.conda or other.name not in optional]
    names = with_dependencies(target, roots)
    kept = tuple(package for package in target.packages if package.name in names)
    return replace(target, requested=requested, packages=kept, packages_hash=packages_hash(kept))


def _chosen_parts(target: LockedTarget, selection: Selection) -> set[str]:
    named = {f"group:{canonicalize_name(name)}" for name in selection.groups}
    named |= {f"extra:{canonicalize_name(name)}" for name in selection.extras}
    known = [part for part, _ in target.parts]
    for part in sorted(named.difference(known)):
        if f"--{part.replace(':', '=')}" not in target.flags:
            fix = "lock all groups and extras with `cudalock solve --project`"
            if known:
                fix = f"it has {', '.join(map(as_flag, known))}"
            raise bad_input(f"{as_flag(part)} is not in the lock's target {target.name}", fix)
    if selection.with_default_groups:
        return named.union(target.default_parts)
    return named | {part for part in target.default_parts if part.startswith("extra:")}


def as_flag(part: str) -> str:
    """Return the flag that selects a part: `--group dev` for `group:dev`."""
    return f"--{part.replace(':', ' ')}"
